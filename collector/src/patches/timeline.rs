//! One host's patch events, from its descriptions in time order.

use patchwatch_proto::Fingerprint;
use patchwatch_store::{HostState, NewEvent, NewRollout, Time};

use super::changes::{self, Change, KERNEL, normalised};
use super::level;

/// `joined` is how the host differed at birth from its peers, if it was born into a rollout.
pub(super) fn events(
    states: &[HostState],
    joined: Option<Vec<Change>>,
) -> serde_json::Result<Vec<NewEvent>> {
    let mut timeline = Timeline::default();
    if let (Some(first), Some(changes)) = (states.first(), joined) {
        timeline.apply(first.time, "joined", &changes)?;
    }
    let (mut known, mut boot) = (Fingerprint::default(), None);
    for HostState { time, description, .. } in states {
        let print = description.fingerprint.clone().unwrap_or_default();
        let changes = changes::between(&known, &print);
        known = changes::carried_forward(&known, &print);
        let rebooted =
            boot.replace(&description.boot_id).is_some_and(|id| *id != description.boot_id);
        if changes.is_empty() {
            if rebooted {
                timeline.record(*time, "restarted", None, &changes)?;
            }
        } else if !timeline.roll_back(*time, &changes)? {
            timeline.apply(*time, "patched", &changes)?;
        }
    }
    Ok(timeline.events)
}

#[derive(Default)]
struct Timeline {
    events: Vec<NewEvent>,
    /// The patches in force, oldest first, each with the change that names it.
    applied: Vec<(NewRollout, Change)>,
}

impl Timeline {
    fn apply(
        &mut self,
        time: Time,
        kind: &'static str,
        changes: &[Change],
    ) -> serde_json::Result<()> {
        let rollout = level::reached_by(changes);
        self.applied.extend(rollout.clone().zip(changes.first().cloned()));
        self.record(time, kind, rollout, changes)
    }

    /// Undoes the patches whose settings are back at an earlier value, and says if that explains
    /// the change. Going back past one kernel undoes the later kernels too.
    fn roll_back(&mut self, time: Time, changes: &[Change]) -> serde_json::Result<bool> {
        let mut explained = false;
        for (rank, change) in changes.iter().enumerate() {
            let undoes = |(_, made): &(NewRollout, Change)| {
                made.setting == change.setting
                    && made.before.as_deref().map(normalised)
                        == change.after.as_deref().map(normalised)
            };
            // A new kernel may reword or reset lesser settings without anyone undoing a patch.
            let counts = rank == 0 || explained || changes[0].setting != KERNEL;
            let Some(first) = self.applied.iter().rposition(undoes).filter(|_| counts) else {
                continue;
            };
            explained |= rank == 0;
            let same_setting =
                |(_, made): &mut (NewRollout, Change)| made.setting == change.setting;
            for (rollout, _) in self.applied.extract_if(first.., same_setting).collect::<Vec<_>>() {
                self.record(time, "rolled_back", Some(rollout), changes)?;
            }
        }
        Ok(explained)
    }

    fn record(
        &mut self,
        time: Time,
        kind: &'static str,
        rollout: Option<NewRollout>,
        changes: &[Change],
    ) -> serde_json::Result<()> {
        self.events.push(NewEvent { time, kind, rollout, changes: serde_json::to_value(changes)? });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_store::time_of;
    use serde_json::{Value, json};

    use super::*;

    /// Each state is a boot id and a fingerprint.
    fn story(states: &[(&str, Value)]) -> Vec<String> {
        let states = (0..).zip(states).map(|(time, (boot, print))| HostState {
            host: 1,
            time: time_of(time),
            description: serde_json::from_value(json!({"boot_id": boot, "fingerprint": print}))
                .unwrap(),
            examined: false,
        });
        let events = events(&states.collect::<Vec<_>>(), None).unwrap().into_iter();
        events
            .map(|e| format!("{} {}", e.kind, e.rollout.map(|r| r.id).unwrap_or_default()))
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
}
