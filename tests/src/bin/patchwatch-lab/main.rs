//! A real rollout: emulated guests reboot into other kernels, and the collector is told nothing.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a check that does not hold stops the lab")]

mod checks;
mod guest;
mod lab;
mod permits;
mod profiles;
mod signals;
mod verdicts;

use std::path::PathBuf;

use clap::Parser;
use guest::Level;
use lab::Lab;

/// Takes four QEMU guests, each with the agent beside a busy Redis, through a rollout
#[derive(Parser)]
struct Options {
    /// Check only flags, canary and delivery, which hold on a busy machine too
    #[arg(long)]
    short: bool,
    /// The agent for the guests [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// Where the downloaded kernels are kept
    #[arg(long, value_name = "DIR", default_value = "target/lab")]
    images: PathBuf,
    /// Run only the part that compares kernel profiles
    #[arg(long, conflicts_with = "short")]
    profiles: bool,
    /// Run only the part with a hung task and a leak
    #[arg(long, conflicts_with_all = ["short", "profiles"])]
    signals: bool,
    /// Run only the part in which guests reboot on their own permits
    #[arg(long, conflicts_with_all = ["short", "profiles", "signals"])]
    permits: bool,
}

const UNPATCHED: Level = Level { series: "6.1", option: "nopti" };
const PTI: Level = Level { series: "6.1", option: "pti=on" };
const NEW_KERNEL: Level = Level { series: "6.12", option: "nopti" };
const ASKING: Level = Level { series: "6.1", option: "nopti LAB_PERMIT=1" };
const HARMFUL: Level = Level { series: "6.12", option: "nopti LAB_HARM=1" };

/// These take PTI, one in each wave. The fourth guest is the control, and never reboots.
const PATCHED: [usize; 2] = [0, 1];
const UPGRADED: usize = 2;

fn main() {
    let Options { short, agent, images, profiles, signals, permits } = Options::parse();
    let images = std::path::absolute(images).unwrap();
    guest::build_images(&images, agent);
    let all = !(short || profiles || signals || permits);
    if all || short {
        roll_out(images.clone(), short);
    }
    if all || profiles {
        profiles::compare(images.clone(), UNPATCHED, [PTI, NEW_KERNEL]);
    }
    if all || signals {
        signals::reach_the_gate(images.clone(), [UNPATCHED, HARMFUL]);
    }
    if all || permits {
        permits::roll_out(images, [ASKING, NEW_KERNEL]);
    }
}

fn roll_out(images: PathBuf, short: bool) {
    let (stage, variables) = if short {
        (10, "LAB_BURST=2")
    } else {
        // Emulated hooks cost so much that, within the budget, too few requests would be timed.
        (70, "PATCHWATCH_AGENT_OVERHEAD_BUDGET=off")
    };
    let mut lab = Lab::start(images, 4, UNPATCHED, variables);
    lab.run_for(3);
    checks::flags(&lab);
    let before = lab.run_for(stage);

    if !short {
        lab.reboot(&PATCHED, UNPATCHED);
        lab.run_for(stage);
        verdicts::nothing_found(&lab, &PATCHED);
    }

    let (mut after, mut floor) = (0..0, None);
    for guest in PATCHED {
        lab.reboot(&[guest], PTI);
        after = lab.run_for(stage);
        floor.get_or_insert_with(|| verdicts::floor(&lab, PATCHED));
    }
    checks::rollouts(&lab, &[(PTI.option, &PATCHED)]);
    checks::canary(&lab, &before, &after);
    if !short {
        verdicts::regression_found(&lab, PTI.option, &PATCHED);
    }
    verdicts::beside_the_floor(&lab, PTI.option, floor.flatten());

    lab.reboot(&[UPGRADED], NEW_KERNEL);
    lab.run_for(5);
    checks::flags(&lab);
    let release = lab.host(UPGRADED)["kernel"].as_str().unwrap().to_owned();
    checks::rollouts(&lab, &[(PTI.option, &PATCHED), (&release, &[UPGRADED])]);
    checks::delivery(&mut lab);
    lab.say("every check held");
}
