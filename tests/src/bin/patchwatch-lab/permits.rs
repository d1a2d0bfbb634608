//! Guests reboot into a new kernel on their own permits.

use std::path::PathBuf;

use patchwatch_tests::until;

use crate::guest::Level;
use crate::lab::Lab;

/// At the `asking` level, `tests/lab/init` powers a guest off once it has its permit.
pub(crate) fn roll_out(images: PathBuf, [asking, new]: [Level; 2]) {
    let release = std::fs::read_to_string(images.join(new.series).join("release")).unwrap();
    let mut lab = Lab::start(images, 3, asking, "LAB_BURST=2");
    lab.run_for(40);
    // Emulated guests are far noisier than real ones.
    let flags = ["--standalone", "--at-once", "1", "--max-change", "500"];
    println!("{}", lab.collector.cli(&[&["start", release.trim()], &flags[..]].concat()).ok());
    for _ in 0..lab.guests.len() {
        until("a guest has powered off", || lab.guests.iter_mut().any(|guest| guest.is_off()));
        let off = Vec::from_iter((0..lab.guests.len()).filter(|at| lab.guests[*at].is_off()));
        let [at] = off[..] else { panic!("guests {off:?} went together") };
        lab.guests[at].level = new;
        lab.guests[at].boot();
        lab.say(&format!("{} reboots on its permit", lab.guests[at].name));
    }
    until("the rollout is done", || lab.collector.cli(&["next", release.trim()]).code == 4);
    assert!((0..lab.guests.len()).all(|at| lab.host(at)["kernel"] == release.trim()));
    lab.say("every guest runs the new kernel");
}
