//! Which patch a step belongs to. Files and live hosts share this rule.

use patchwatch_summary::{EventKind, HOUR};

use crate::PatchEvent;

/// When a step began, and how far from then its cause may lie. All in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Onset {
    /// The step began somewhere between these times.
    between: (i64, i64),
    /// How long before that its cause may have come. A declared date may also be off by this much
    /// the other way, since a person typed it.
    lead: i64,
    /// How long after the step an event that the host reported may have come, since noise can place a step too early.
    trail: i64,
}

/// Noise makes a step's position uncertain by up to this many points.
const BLUR_POINTS: i64 = 6;
/// A database can take this many reports to come up after its host.
pub const START_UP_POINTS: i64 = 90;

impl Onset {
    /// A live step is never attributed to an event that came more than this long before it.
    pub const LONGEST_LEAD: i64 = 6 * HOUR;

    /// For a step between two points of a file's series, which are usually `spacing` apart.
    pub fn in_file(between: (i64, i64), spacing: i64) -> Self {
        Self { between, lead: Self::blur(spacing), trail: Self::blur(spacing) }
    }

    /// For a step on a live host whose points are `point_ms` apart. The step had certainly begun by `begun_by`.
    pub fn live(time: i64, begun_by: i64, point_ms: i64) -> Self {
        let lead = point_ms.saturating_mul(START_UP_POINTS).min(Self::LONGEST_LEAD);
        Self { between: (time, time), lead, trail: begun_by - time }
    }

    /// How far apart two steps in a file's series may be, and still be the same change.
    pub(super) fn blur(spacing: i64) -> i64 {
        spacing.saturating_mul(BLUR_POINTS)
    }

    /// Whether the host changed its role close enough to the step to explain it.
    pub fn follows_role_change<'a>(
        &self,
        mut events: impl Iterator<Item = &'a PatchEvent>,
    ) -> bool {
        events.any(|event| {
            event.kind == EventKind::RoleChanged
                && (self.between.0 - self.lead..=self.between.1 + self.trail).contains(&event.time)
        })
    }

    /// The nearest of the `events` that are close enough to be the cause, with whatever the caller attached to it. An
    /// event that a host reported is preferred to a declared date.
    pub fn cause<'a, T>(
        &self,
        events: impl Iterator<Item = (&'a PatchEvent, T)>,
    ) -> Option<(&'a PatchEvent, T)> {
        let gaps = |event: &PatchEvent| (self.between.0 - event.end(), event.time - self.between.1);
        let is_declared = |event: &PatchEvent| event.kind == EventKind::Declared;
        let in_reach = events.filter(|(event, _)| {
            let ((early, late), trail) =
                (gaps(event), if is_declared(event) { self.lead } else { self.trail });
            !event.rollout.is_empty() && early <= self.lead && late <= trail
        });
        in_reach.min_by_key(|(event, _)| {
            let (early, late) = gaps(event);
            (is_declared(event), early.max(late).max(0), &event.rollout)
        })
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_summary::{DAY, MINUTE};

    use super::*;

    /// For a step at time 0 in 10-second reports. Each event is a rollout, a kind and a minute.
    fn cause(events: &[(&str, EventKind, i64)]) -> Option<String> {
        let event = |&(rollout, kind, minute): &(&str, _, i64)| PatchEvent {
            rollout: rollout.into(),
            kind,
            time: minute * MINUTE,
            whole_day: rollout == "day",
            ..PatchEvent::default()
        };
        let events: Vec<_> = events.iter().map(event).collect();
        Onset::live(0, 2 * MINUTE, 10_000)
            .cause(events.iter().zip(0..))
            .map(|(event, _)| event.rollout.clone())
    }

    #[test]
    fn a_hosts_own_event_wins_over_a_nearer_mark_and_a_reboot_is_no_cause() {
        use EventKind::{Declared, Patched, Restarted};
        assert_eq!(
            cause(&[("mark", Declared, 0), ("far", Patched, -14), ("near", Patched, -9)]).unwrap(),
            "near"
        );
        assert_eq!(cause(&[("old", Patched, -16), ("late", Patched, 3), ("", Restarted, 0)]), None);
        assert_eq!(cause(&[("typed late", Declared, 10)]).unwrap(), "typed late");
        assert_eq!(cause(&[("day", Declared, -DAY / MINUTE / 2)]).unwrap(), "day");
    }
}
