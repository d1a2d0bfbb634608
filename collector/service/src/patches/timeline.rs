//! One host's patch events, from its descriptions in time order.

use patchwatch_analysis::{EventKind, LevelChange, PatchLog};
use patchwatch_proto::Fingerprint;
use patchwatch_store::{NewEvent, NewRollout, StateRow};

use super::changes::{self, BOOT_OPTIONS, Change, KERNEL, KERNEL_BUILD, normalised};
use super::level;

/// `joined` is how the host differed from its peers when it first appeared, if it already had a rollout's patch.
pub(super) fn events(
    states: &[StateRow],
    joined: Option<Vec<Change>>,
) -> serde_json::Result<Vec<NewEvent>> {
    let (mut log, mut events) = (PatchLog::default(), Vec::new());
    let mut record = |time, kind, rollout, changes: &[Change]| {
        serde_json::to_value(changes)
            .map(|changes| events.push(NewEvent { time, kind, rollout, changes }))
    };
    if let (Some(first), Some(changes)) = (states.first(), joined) {
        for (_, rollout) in outcomes(&mut log, &changes) {
            record(first.time, EventKind::Joined, Some(rollout), &changes)?;
        }
    }
    let (mut known, mut boot, mut labels) = (Fingerprint::default(), None, Default::default());
    let (mut agent, mut was_scraped) = (None, false);
    for StateRow { time, description, .. } in states {
        let print = description.fingerprint.clone().unwrap_or_default();
        let mut changes = changes::between(&known, &print);
        known = changes::carried_forward(&known, &print);
        // An agent and node_exporter use different ids for one boot, and may use different words for one role.
        let is_scraped =
            description.fingerprint.as_ref().map_or(was_scraped, |print| print.scraped);
        if std::mem::replace(&mut was_scraped, is_scraped) != is_scraped {
            (boot, labels) = Default::default();
        }
        let rebooted = boot
            .replace(&description.boot_id)
            .is_some_and(|id| *id != description.boot_id && !(is_scraped && id.is_empty()));
        // Another agent may know more boot options than the last, but only a reboot changes them.
        if agent.replace(&description.agent_version) != Some(&description.agent_version)
            && !rebooted
        {
            changes.retain(|change| change.setting != BOOT_OPTIONS);
        }
        if let Some((kind, changes)) = super::labels::update(&mut labels, &description.labels) {
            record(*time, kind, None, &changes)?;
        }
        if changes.is_empty() && rebooted {
            record(*time, EventKind::Restarted, None, &changes)?;
        }
        for (kind, rollout) in outcomes(&mut log, &changes) {
            record(*time, kind, Some(rollout), &changes)?;
        }
    }
    Ok(events)
}

/// The events that one moment's changes amount to.
fn outcomes(log: &mut PatchLog<NewRollout>, changes: &[Change]) -> Vec<(EventKind, NewRollout)> {
    let comparable = |change: &Change| LevelChange {
        setting: change.setting.clone(),
        before: change.before.as_deref().map(normalised),
        after: change.after.as_deref().map(normalised),
        resets_others: [KERNEL, KERNEL_BUILD].contains(&&*change.setting),
    };
    let Some(rollout) = level::reached_by(changes) else { return Vec::new() };
    log.record(&changes.iter().map(comparable).collect::<Vec<_>>(), rollout, |_| false)
}

#[cfg(test)]
mod tests {
    use patchwatch_store::time_of;
    use serde_json::{Value, json};

    use super::*;

    /// Each state is a boot id and a fingerprint.
    fn story(states: &[(&str, Value)]) -> Vec<String> {
        let states = (0..).zip(states).map(|(time, (boot, print))| StateRow {
            host: 1,
            time: time_of(time),
            description: serde_json::from_value(json!({"boot_id": boot, "fingerprint": print}))
                .unwrap(),
        });
        let events = events(&states.collect::<Vec<_>>(), None).unwrap().into_iter();
        events
            .map(|e| format!("{} {}", e.kind.as_str(), e.rollout.map(|r| r.id).unwrap_or_default()))
            .collect()
    }

    #[test]
    fn patches_reboots_and_rollbacks_are_told_apart() {
        let boots = [("a", "1"), ("b", "1"), ("c", "2"), ("d", "3"), ("e", "1"), ("f", "2")];
        assert_eq!(
            story(&boots.map(|(boot, kernel)| (boot, json!({"kernel": kernel})))),
            ["restarted ", "patched 2", "patched 3", "rolled_back 2", "rolled_back 3", "patched 2"]
        );
    }

    #[test]
    fn a_stopped_database_changes_nothing_and_a_restarted_one_can() {
        let flag = |value: &str| json!({"kernel": "1", "database_flags": {"redis.ib": value}});
        let stopped = json!({"kernel": "1"});
        let states =
            [stopped.clone(), flag("on"), stopped.clone(), flag("on"), stopped, flag("off")];
        assert_eq!(story(&states.map(|print| ("a", print))), ["patched redis.ib=off"]);
    }

    #[test]
    fn rewording_and_unreadable_files_are_no_patch() {
        let text =
            |text: &str| json!({"kernel": "1", "pti": true, "mitigations": {"spectre_v2": text}});
        let states = [
            text("Mitigation: Enhanced IBRS, IBPB: conditional"),
            json!({}),
            text("Mitigation: Enhanced / Automatic IBRS; IBPB: conditional"),
        ];
        assert!(story(&states.map(|print| ("a", print))).is_empty());
    }

    #[test]
    fn a_costlier_mitigation_in_the_same_state_is_a_patch() {
        let text = |text: &str| ("a", json!({"kernel": "1", "mitigations": {"spectre_v2": text}}));
        let states = [text("Mitigation: Retpolines"), text("Mitigation: IBRS")];
        assert_eq!(story(&states), ["patched spectre_v2-mitigated"]);
    }

    #[test]
    fn a_rebuilt_kernel_is_a_patch_and_an_agent_that_starts_to_report_builds_is_none() {
        let built = |version: &str| {
            let build = format!("#1 SMP PREEMPT_DYNAMIC Debian {version} (2023-07-14)");
            json!({"kernel": "6.1.0-10-amd64", "kernel_build": build, "live_patches": ""})
        };
        let old_agent = ("a", json!({"kernel": "6.1.0-10-amd64"}));
        let states = [
            old_agent,
            ("a", built("6.1.38-1")),
            ("b", built("6.1.38-2")),
            ("c", built("6.1.38-1")),
        ];
        let id = "6.1.0-10-amd64+6.1.38-2";
        assert_eq!(story(&states), [format!("patched {id}"), format!("rolled_back {id}")]);
    }

    #[test]
    fn a_live_patch_is_a_patch_that_outlasts_a_reboot_and_can_be_taken_back() {
        let with = |names: Option<&str>| json!({"kernel": "1", "live_patches": names});
        let states = [
            ("a", with(Some(""))),
            ("a", with(Some("kpatch_1"))),
            ("b", with(None)),
            ("b", with(Some("kpatch_1"))),
            ("b", with(Some("kpatch_2"))),
            ("b", with(Some("kpatch_1"))),
        ];
        let expected =
            ["patched kpatch_1", "restarted ", "patched kpatch_2", "rolled_back kpatch_2"];
        assert_eq!(story(&states), expected);
    }

    #[test]
    fn starting_a_guest_is_no_patch() {
        let l1tf = "Mitigation: PTE Inversion";
        let texts = |itlb: &str, l1tf: &str| {
            ("a", json!({"kernel": "1", "mitigations": {"itlb_multihit": itlb, "l1tf": l1tf}}))
        };
        let idle = || texts("KVM: Mitigation: VMX disabled", l1tf);
        let busy =
            texts("KVM: Mitigation: Split huge pages", &format!("{l1tf}; VMX: cache flushes"));
        assert!(story(&[idle(), busy, idle()]).is_empty());
    }

    #[test]
    fn an_agent_that_takes_over_from_prometheus_makes_no_event() {
        let scraped = json!({"kernel": "1", "scraped": true, "mitigations": {"mds": "Mitigation"}});
        let own = |kernel: &str| json!({"kernel": kernel, "boot_options": ["pti=on"], "mitigations": {"mds": "Mitigation: VERW"}});
        assert!(
            story(&[("1700000000", scraped.clone()), ("a", own("1")), ("a", own("1"))]).is_empty()
        );
        assert_eq!(story(&[("1700000000", scraped), ("a", own("2"))]), ["patched 2"]);
    }
}
