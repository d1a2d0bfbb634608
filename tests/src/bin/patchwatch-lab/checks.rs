//! What must hold on any machine, however busy: flags, rollouts, the canary and delivery.

use std::ops::Range;

use patchwatch_tests::{eventually, until};
use serde_json::json;

use crate::lab::Lab;

/// Emulated page-table isolation makes a syscall over ten times slower. Load on the host makes it
/// less than twice as slow, so this threshold separates the two.
const CANARY_STEP: f64 = 4.0;

/// Each guest shows the level that it booted, and its hooks work with the package's capabilities.
pub(crate) fn flags(lab: &Lab) {
    for (at, guest) in lab.guests.iter().enumerate() {
        let pti = guest.level.option == "pti=on";
        let host = eventually(&format!("{} shows its level", guest.name), || {
            let host = lab.host(at);
            let booted = host["kernel"].as_str()?.starts_with(&format!("{}.", guest.level.series));
            (booted && host["boot_options"] == json!([guest.level.option])).then_some(host)
        });
        let meltdown = &host["mitigations"]["meltdown"];
        assert_eq!(host["pti"], pti, "{host:#}");
        assert_eq!(meltdown["state"], if pti { "mitigated" } else { "vulnerable" }, "{host:#}");
        for sampler in ["syscalls", "syscall_classes", "server_latency", "canaries", "profile"] {
            assert!(host["unavailable"][sampler].is_null(), "{host:#}");
        }
        until(&format!("the kernel of {} times Redis", guest.name), || {
            lab.items(at, "latency").iter().any(|stream| stream["name"] == "redis")
        });
        let [kernel, text] =
            [&host["kernel"], &meltdown["text"]].map(|text| text.as_str().unwrap());
        lab.say(&format!("{}  {kernel}  meltdown: {text}", guest.name));
    }
}

/// The collector knows exactly these rollouts, each with the guests that took it.
pub(crate) fn rollouts(lab: &Lab, expected: &[(&str, &[usize])]) {
    for &(id, guests) in expected {
        let took = |at: &usize| lab.items(*at, "events").iter().any(|event| event["rollout"] == id);
        until(&format!("rollout {id} has its hosts"), || {
            (0..lab.guests.len()).filter(took).eq(guests.iter().copied())
        });
        let names = Vec::from_iter(guests.iter().map(|&at| &*lab.guests[at].name));
        lab.say(&format!("rollout {id}: {}", names.join(", ")));
    }
    let known = lab.collector.items("rollouts");
    assert_eq!(known.len(), expected.len(), "{known:#?}");
}

/// The syscall canary steps up on the patched guests, and on no other.
pub(crate) fn canary(lab: &Lab, before: &Range<i64>, after: &Range<i64>) {
    for (at, guest) in lab.guests.iter().enumerate() {
        let [before, after] = [before, after].map(|time| lab.median(at, "canary_syscall", time));
        lab.say(&format!("{}  syscall canary {before:.0} -> {after:.0} ns", guest.name));
        assert_eq!(after > CANARY_STEP * before, guest.level.option == "pti=on");
    }
}

/// Halts the guests. The collector must hold exactly as many reports as their agents made.
pub(crate) fn delivery(lab: &mut Lab) {
    for at in 0..lab.guests.len() {
        lab.guests[at].shut_down("halt");
        // An agent that stops has two seconds to send its spool. On a busy host that may be too
        // little, so the guest is booted again to send the rest.
        for _ in 0..5 {
            if lab.guests[at].spooled > 0 {
                lab.guests[at].boot();
                let made = lab.guests[at].made;
                until("the guest is back", || lab.stored(at) > made + 3);
                lab.guests[at].shut_down("halt");
            }
        }
        let (guest, stored) = (&lab.guests[at], lab.stored(at));
        lab.say(&format!(
            "{}  made {} reports; the collector has {stored}",
            guest.name, guest.made
        ));
        assert_eq!(stored, guest.made);
    }
}
