//! Says in words what was compared, and what was left out and why.

use std::collections::{BTreeMap, BTreeSet};

use super::before_after::FEWEST_BASELINE_BLOCKS;
use super::estimate::{Design, Estimate, FEWEST_BLOCKS};
use super::hosts::HostChange;
use super::measure::Measurement;
use super::panel::Panel;
use crate::history::PatchHistory;
use crate::stats::percent;
use crate::time::{in_words, span_in_words};
use crate::words::{count, list};
use crate::{EventKind, label};

/// A longer list of names ends in "and N more".
const MOST_NAMES: usize = 4;

/// A smaller difference in load is allowed for without being mentioned.
const NOTABLE_LOAD_SHIFT_PCT: f64 = 3.0;

/// Warm-up is mentioned when it accounts for more than this share of the interval's width.
const NOTABLE_WARM_UP_SHARE: f64 = 0.5;

/// Hosts' weights are about the same while the largest is under this many times the smallest.
const EVEN_WEIGHTS: f64 = 1.5;

/// The comparison in a few words, for a table.
pub(super) fn compared_with(found: &Measurement) -> Option<String> {
    let (estimate, grid) = (found.estimate.as_ref()?, found.panel.as_ref()?.grid);
    let controls = estimate.controls.len();
    Some(match estimate.design {
        Design::Controlled if controls == 0 => "unpatched series, at the same time".to_owned(),
        // In waves, a host is a control until its own turn.
        Design::Controlled
            if estimate
                .hosts
                .iter()
                .filter_map(|one| one.host)
                .any(|host| estimate.controls.contains(host)) =>
        {
            format!("{} while unpatched", count(controls, "host"))
        }
        Design::Controlled => format!("{}, at the same time", count(controls, "unpatched host")),
        Design::BeforeAfter => {
            format!("the {} before, no controls", span_in_words(grid.arrival - grid.span.0))
        }
        Design::Replaced => count(controls, "unpatched host") + ", other machines",
    })
}

pub(super) fn sentences(found: &Measurement, history: &PatchHistory) -> Vec<String> {
    let mut lines = Vec::new();
    match (&found.panel, &found.estimate) {
        (Some(panel), Some(estimate)) => {
            lines.extend(comparison(panel, estimate));
            lines.extend(weights(estimate));
            lines.extend(left_out(found, panel, estimate));
            lines.extend(caveats(found, panel, estimate));
        }
        _ => lines.extend([shortage(found)].into_iter().chain(date_outside(found, history))),
    }
    lines.extend(events(found, history));
    lines
}

fn shortage(found: &Measurement) -> String {
    let Some(panel) = &found.panel else {
        return "There are too few measurements around the patch.".to_owned();
    };
    let block = panel.grid.block;
    if found.lacks_baseline() {
        let needed = span_in_words(FEWEST_BASELINE_BLOCKS as i64 * block);
        return format!(
            "Too little history: a verdict needs {needed} of the same workload and version from \
             before the patch, and waiting will not bring that."
        );
    }
    let needed = span_in_words(panel.grid.fewest_patched() as i64 * block);
    let patched_in_place =
        panel.units.iter().any(|unit| unit.side(false).count() > 0 && unit.side(true).count() > 0);
    let replaced = !patched_in_place && panel.units.iter().any(|unit| unit.side(true).count() > 0);
    let hosts =
        if replaced { ", and four hosts in all, since new machines have no past" } else { "" };
    format!("A verdict needs {needed} of patched measurements after warm-up{hosts}.")
}

/// A declared date with all of the data on one side of it may be mistyped.
fn date_outside(found: &Measurement, history: &PatchHistory) -> Option<String> {
    let dates = found.series.iter().filter_map(|series| history.arrival(series));
    let date =
        dates.filter(|event| event.kind == EventKind::Declared).map(|event| event.time).min()?;
    let times = || found.series.iter().flat_map(|series| &series.points).map(|point| point.time);
    let (first, last) = (times().min()?, times().max()?);
    (date <= first || date > last).then(|| {
        format!(
            "The patch is dated {}, but the data run from {} to {}.",
            in_words(date),
            in_words(first),
            in_words(last)
        )
    })
}

fn comparison(panel: &Panel, estimate: &Estimate) -> Vec<String> {
    let grid = panel.grid;
    let hosts: BTreeSet<_> = estimate.hosts.iter().filter_map(|host| host.host).collect();
    let patched = match hosts.len() {
        0 => "patched measurements".to_owned(),
        number => format!("{} ({})", count(number, "patched host"), listed(&hosts)),
    };
    let controls = match estimate.controls.len() {
        0 => "the series that were".to_owned(),
        number => format!("{} ({})", count(number, "host"), listed(&estimate.controls)),
    };
    let from =
        in_words((grid.middle_of(estimate.blocks.0) - grid.block / 2).max(grid.first_patched));
    let until = (grid.middle_of(estimate.blocks.1) + grid.block / 2).min(grid.span.1);
    let (to, past) = (in_words(until), span_in_words(grid.arrival - grid.span.0));
    let judged = format!("Compared {patched} from {from} to {to} with");
    let mut lines = vec![match estimate.design {
        Design::Controlled => {
            format!("{judged} {controls} while unpatched, and with the {past} before.")
        }
        Design::BeforeAfter => format!(
            "{judged} the {past} before, allowing for trend and for daily and weekly cycles. This \
             is weaker evidence than controls give: anything else that changed then counts too."
        ),
        Design::Replaced => format!(
            "{judged} {controls} without the patch. They are different machines, so the interval \
             includes how much machines differ."
        ),
    }];
    if estimate.design == Design::Controlled && estimate.blocks.1 + FEWEST_BLOCKS < grid.blocks() {
        lines.push(format!("Patched and unpatched hosts last ran side by side at {to}; the verdict is the one they gave."));
    }
    lines
}

/// Which patched hosts the estimate mostly rests on.
fn weights(estimate: &Estimate) -> Option<String> {
    let mut shares = BTreeMap::<&str, f64>::new();
    for host in estimate.hosts.iter().filter(|_| estimate.design == Design::Controlled) {
        *shares.entry(host.host?).or_default() += host.weight;
    }
    let mut shares = Vec::from_iter(shares);
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    let ([(_, most), .., (_, least)], all) = (&shares[..], shares.len()) else { return None };
    if *most < EVEN_WEIGHTS * least {
        return Some("The patched hosts carry about the same weight.".to_owned());
    }
    let named: Vec<_> =
        shares.iter().map(|(host, share)| format!("{host} {:.0}%", 100.0 * share)).collect();
    Some(format!(
        "Calm hosts, and those patched for longer, carry more of the weight: {}.",
        list(&named, MOST_NAMES, all)
    ))
}

fn left_out(found: &Measurement, panel: &Panel, estimate: &Estimate) -> Vec<String> {
    let mut parts = Vec::new();
    let mut cells = panel.units.iter().flat_map(|unit| &unit.cells);
    if cells.any(|cell| !estimate.warm_up.is_over(cell)) {
        let cut = span_in_words(estimate.warm_up.cut);
        parts.push(format!("the first {cut} after each patch or restart, as warm-up"));
    }
    if panel.spikes > 0 {
        parts.push(count(panel.spikes, "spike"));
    }
    if let Some(window) = panel.grid.window {
        parts.push(format!("anything more than {} from the patch", span_in_words(window)));
    }
    let mut lines =
        Vec::from_iter((!parts.is_empty()).then(|| format!("Left out {}.", parts.join("; "))));
    if !estimate.outliers.is_empty() {
        let name = |outlier: &HostChange| {
            format!(
                "{} {:+.1}%",
                outlier.host.unwrap_or_default(),
                found.change_pct(outlier.change)
            )
        };
        let names = listed(&estimate.outliers.iter().map(name).collect());
        lines.push(format!(
            "Left out for moving far more than any peer, which is worth a look: {names}."
        ));
    }
    let workloads: BTreeSet<_> =
        found.series.iter().filter_map(|s| s.label(label::WORKLOAD)).collect();
    if workloads.len() > 1 {
        lines.push(
            "Workloads are combined by geometric mean, each compared only with itself.".to_owned(),
        );
    }
    lines
}

fn caveats(found: &Measurement, panel: &Panel, estimate: &Estimate) -> Vec<String> {
    let mut lines = Vec::new();
    let load = percent(estimate.load_shift[0]);
    if panel.closed_loop {
        lines.push("Load follows this metric, as with clients that wait for each reply, so it is not allowed for.".to_owned());
    } else if panel.load.is_some() && load.abs() >= NOTABLE_LOAD_SHIFT_PCT {
        lines.push(format!(
            "Load differed by {load:+.0}% on the patched side, which is allowed for."
        ));
    }
    if estimate.warm_up.uncertainty + estimate.warm_up.left
        > estimate.width() * NOTABLE_WARM_UP_SHARE
    {
        lines.push("Caches may still be warming, so the cost may yet fall.".to_owned());
    }
    let heirs: BTreeSet<_> = panel
        .units
        .iter()
        .filter(|unit| unit.donor.is_some())
        .filter_map(|unit| unit.host)
        .collect();
    if !heirs.is_empty() {
        lines.push(format!(
            "Compared with the machine that had their place in the cluster before them: {}.",
            listed(&heirs)
        ));
    }
    if let Some(lead) = estimate.pre_trend {
        lines.push(format!(
            "The patched hosts had already moved {:+.1}% against the others before their patch; the \
             interval is wider for it.",
            found.change_pct(lead)
        ));
    }
    if let Some(change) = estimate.restless {
        lines.push(format!(
            "The restless hosts moved {:+.1}%, clearly more than the calm ones; the interval reaches that far.",
            found.change_pct(change)
        ));
    }
    if estimate.warm_up.late_change != 0.0 {
        lines.push(
            "The level moved again well after the patch; the interval covers both levels."
                .to_owned(),
        );
    }
    let patched = panel.units.iter().filter(|unit| unit.side(true).next().is_some());
    if let [host] = Vec::from_iter(patched.map(|unit| unit.host).collect::<BTreeSet<_>>())[..]
        && host.is_some()
    {
        lines.push(
            "Only one host is patched, and one host cannot show how others will fare.".to_owned(),
        );
    }
    lines
}

/// Days left out, rollbacks, and other rollouts.
fn events(found: &Measurement, history: &PatchHistory) -> Vec<String> {
    let Some(grid) = found.panel.as_ref().map(|panel| panel.grid) else { return Vec::new() };
    let (mut lines, mut rolled_back) = (BTreeSet::new(), BTreeSet::new());
    for series in &found.series {
        let Some(arrival) = history.arrival(series) else { continue };
        if arrival.whole_day {
            lines.insert(
                "The day of the patch is left out, since its hour is not known.".to_owned(),
            );
        }
        if history.is_rolled_back(series) {
            rolled_back.extend(series.label(label::HOST));
        }
        for event in history.events(series) {
            let (other, inside) =
                (&event.rollout, (grid.span.0..=grid.span.1).contains(&event.time));
            if history.is_ours(event) || !event.kind.applies_patch() {
                continue;
            } else if PatchHistory::coincide(event, arrival, grid.spacing) {
                lines.insert(format!(
                    "Rollout {other} came at the same time, and the two cannot be told apart."
                ));
            } else if inside {
                lines.insert(format!(
                    "Rollout {other} is judged apart: no host is compared across it."
                ));
            }
        }
    }
    if !rolled_back.is_empty() {
        lines.insert(format!("Rolled back, and unpatched from then on: {}.", listed(&rolled_back)));
    }
    lines.into_iter().collect()
}

fn listed(names: &BTreeSet<impl AsRef<str>>) -> String {
    list(&Vec::from_iter(names), MOST_NAMES, names.len())
}
