//! Decides whether more patched hosts show some harm than the controls would lead one to expect.

use crate::distributions::binomial_tail;
use crate::stats::median;
use patchwatch_findings::Decision;

/// The significance level for a difference between the patched hosts and the controls.
pub(super) const SIGNIFICANT: f64 = 0.01;

/// How bad each affected host is, and how many hosts were looked at.
pub(super) struct Affected<'s> {
    pub(super) sizes: &'s [f64],
    pub(super) of: usize,
}

/// `Fail` if the patch is clearly the cause, `Unknown` if someone should look first, and otherwise `Pass`.
pub(super) fn decide(patched: &Affected, controls: &Affected) -> Decision {
    // Count only controls that are at least half as bad, so that mild harm there does not excuse severe harm here.
    let typical = median(patched.sizes.iter().copied()).unwrap_or(0.0);
    let alike = controls.sizes.iter().filter(|size| 2.0 * **size >= typical).count();
    let (count, rate) = (patched.sizes.len(), alike as f64 / controls.of.max(1) as f64);

    let expected = rate * patched.of as f64;
    // Allow two binomial standard deviations above the expected count, but no more than halfway to all hosts. Without
    // that cap, harm that is common among the controls could excuse harm on every patched host.
    let by_chance = (expected + 2.0 * (expected * (1.0 - rate)).sqrt())
        .min(expected.midpoint(patched.of as f64));
    if count as f64 <= by_chance {
        return Decision::Pass;
    }
    let share = patched.of as f64 / (patched.of + controls.of) as f64;
    let is_common = count > 1 && 3 * count >= patched.of && alike == 0
        || 2 * count > patched.of && count as f64 >= 4.0 * expected;
    if is_common || binomial_tail(count, count + alike, share) < SIGNIFICANT {
        Decision::Fail
    } else {
        Decision::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(patched: (usize, usize), controls: (usize, usize), controls_size: f64) -> Decision {
        let (own, others) = (vec![1.0; patched.0], vec![controls_size; controls.0]);
        decide(
            &Affected { sizes: &own, of: patched.1 },
            &Affected { sizes: &others, of: controls.1 },
        )
    }

    #[test]
    fn a_lone_host_holds_and_several_fail_unless_the_controls_have_it_too() {
        assert_eq!(of((0, 8), (0, 8), 1.0), Decision::Pass);
        assert_eq!(of((1, 8), (0, 8), 1.0), Decision::Unknown);
        assert_eq!(of((4, 8), (0, 6), 1.0), Decision::Fail);
        assert_eq!(of((3, 420), (0, 120), 1.0), Decision::Unknown);
        assert_eq!(of((10, 100), (0, 100), 1.0), Decision::Fail);
        assert_eq!(of((4, 8), (3, 6), 1.0), Decision::Pass);
        assert_eq!(of((3, 4), (1, 4), 1.0), Decision::Unknown);
        assert_eq!(of((4, 8), (3, 6), 0.1), Decision::Fail);
    }
}
