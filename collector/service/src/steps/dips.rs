//! Tells a recovery from a dip apart from a real rise.

use patchwatch_analysis::{Point, Step, median};

/// How far before a step its series is searched for the start of a gradual dip. A decline over
/// hours, such as each evening's, must not excuse a sudden rise.
const GRADUAL_POINTS: usize = 200;
/// Two stretches of this many points make a level, if they are within [`FLAT`] of each other.
const STRETCH_POINTS: usize = 15;
const FLAT: f64 = 1.1;

/// Whether `rise` only undoes falls among `earlier`, which are its series' steps in time order.
///
/// The level before a fall counts as normal only if it lasted at least half as long as the time
/// since the fall. Otherwise that level was an incident, and the fall was its end.
pub(super) fn undoes_steps(earlier: &[Step], rise: &Step) -> bool {
    earlier.iter().enumerate().any(|(at, fall)| {
        let held = earlier[..at].last().map(|previous| fall.time - previous.time);
        fall.after < fall.before
            && held.is_none_or(|held| 2 * held >= rise.time - fall.time)
            && returns_to(fall.before, rise)
    })
}

/// Whether `rise` only undoes a decline in its series' `points`, which need not have been a step.
pub(super) fn undoes_decline(points: &[Point], rise: &Step) -> bool {
    let onset = points.partition_point(|point| point.time < rise.time);
    let mut levels = points[onset.saturating_sub(GRADUAL_POINTS)..onset]
        .chunks_exact(STRETCH_POINTS)
        .filter_map(|stretch| median(stretch.iter().map(|point| point.value)));
    let (Some(first), Some(second)) = (levels.next(), levels.next()) else { return false };
    let (low, high) = (first.min(second), first.max(second));
    // A warm-up also declines, but it does not start from a flat level.
    high <= low * FLAT && returns_to(high, rise)
}

/// Overshooting by a third of the dip is still a return.
fn returns_to(usual: f64, rise: &Step) -> bool {
    rise.before < usual && rise.after < usual + (usual - rise.before) / 3.0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes each level with how long it held, and judges the step to the last.
    fn last_is_a_return(levels: &[(f64, i64)]) -> bool {
        let mut time = 0;
        let step = |pair: &[(f64, i64)]| {
            time += pair[0].1;
            Step { time, before: pair[0].0, after: pair[1].0, ..Step::default() }
        };
        let steps: Vec<_> = levels.windows(2).map(step).collect();
        let (rise, earlier) = steps.split_last().unwrap();
        undoes_steps(earlier, rise)
    }

    #[test]
    fn a_dip_may_begin_and_end_in_stages() {
        assert!(last_is_a_return(&[(10.0, 100), (7.0, 70), (4.5, 70), (10.0, 0)]));
        assert!(last_is_a_return(&[(10.0, 100), (4.0, 70), (6.5, 0)]));
        assert!(last_is_a_return(&[(10.0, 100), (4.0, 70), (6.5, 70), (10.0, 0)]));
        assert!(last_is_a_return(&[(10.0, 100), (15.0, 9000), (10.0, 70), (15.0, 0)]));
    }

    #[test]
    fn a_rise_past_the_usual_level_or_after_an_incident_is_news() {
        assert!(!last_is_a_return(&[(10.0, 100), (7.0, 70), (13.0, 0)]));
        assert!(!last_is_a_return(&[(10.0, 100), (5.0, 70), (10.0, 70), (13.0, 0)]));
        assert!(!last_is_a_return(&[(10.0, 100), (30.0, 70), (10.0, 900), (15.0, 0)]));
    }

    #[test]
    fn only_a_recent_decline_from_a_level_excuses_a_rise() {
        let excuses = |length: i64, value: &dyn Fn(f64) -> f64| {
            let point = |time| Point { time, value: value(time as f64), load: None };
            let rise = Step { time: length, before: 5.0, after: 10.0, ..Step::default() };
            undoes_decline(&(0..length).map(point).collect::<Vec<_>>(), &rise)
        };
        let ramp = |at: f64| (10.0 - (at - 100.0) / 20.0).clamp(5.0, 10.0);
        assert!(excuses(270, &ramp));
        assert!(!excuses(500, &ramp));
        assert!(!excuses(150, &|at| 5.0 + 15.0 * (-at / 30.0).exp()), "a warm-up");
        assert!(
            !excuses(150, &|at| if (40.0..80.0).contains(&at) { 12.0 } else { 5.0 }),
            "a burst"
        );
    }
}
