//! What kernel profiles make of real patches.
//!
//! A profile has 19 samples for each busy second, and the rollout's four guests are mostly idle so
//! that their latency is steady. Here two guests have a core each, and keep it busy.

use std::path::PathBuf;

use patchwatch_tests::eventually;

use crate::guest::Level;
use crate::lab::Lab;

/// Reports on each side of a patch.
const STAGE: u64 = 70;

/// Each guest in turn takes its patch, while the other is the control.
pub(crate) fn compare(images: PathBuf, unpatched: Level, patches: [Level; 2]) {
    let mut lab = Lab::start(images, patches.len(), unpatched, "LAB_PAUSE=0");
    lab.run_for(STAGE);
    for (guest, level) in patches.into_iter().enumerate() {
        lab.reboot(&[guest], level);
        lab.run_for(STAGE);
        let rollout = eventually("the patch has a rollout", || {
            let events = lab.items(guest, "events");
            events.iter().find_map(|event| Some(event["rollout"].as_str()?.to_owned()))
        });
        let costs =
            &lab.collector.get(&format!("rollouts/{rollout}"))["explanations"][0]["functions"];
        let report = lab.collector.cli(&["report", &rollout, "--full"]);
        let of_note = |block: &&str| {
            ["instance type", "why", "kernel functions"]
                .iter()
                .any(|title| block.starts_with(title))
        };
        let blocks = Vec::from_iter(report.ok().split("\n\n").filter(of_note));
        println!("\n$ patchwatch report {rollout}\n{}\n", blocks.join("\n\n"));
        let total = &costs["total"];
        let [after, added, low, high] = [
            &total["after_us"],
            &total["added_us"],
            &total["interval_us"][0],
            &total["interval_us"][1],
        ]
        .map(|us| us.as_f64().expect("the profiles were not compared"));
        lab.say(&format!(
            "by the profiles, a request takes {after:.0} us of CPU: {added:+.0} us ({low:+.0} to {high:+.0})"
        ));
    }
}
