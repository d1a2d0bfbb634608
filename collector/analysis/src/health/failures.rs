//! Errors and timeouts that rose, in any stream, a probe's too.

use super::comparison::{Comparison, Quantity, Window, sustained};
use super::timeline::{Timeline, Timing};
use super::{Symptom, Symptoms};

/// A share must be this many times what is expected, and what the host has shown before.
const RISE: f64 = 2.0;
/// Fewer failures than this can be chance, whatever their share.
const FEWEST_FAILURES: f64 = 10.0;

pub(super) fn symptoms(groups: &[Vec<Timeline>], timing: Timing) -> Symptoms {
    let mut examined = Vec::new();
    for group in groups {
        let comparison = Comparison::new(group, Quantity::Share, timing);
        for (at, one) in group.iter().enumerate() {
            let found = |window: &Window| {
                has_risen(window).then(|| Symptom {
                    stream: one.stream(),
                    before: 100.0
                        * (window.expected - super::comparison::NEGLIGIBLE_SHARE).max(0.0),
                    after: 100.0 * window.seen,
                    size: window.seen - window.expected,
                    from_patch: window.from_patch,
                    lasting: window.lasting,
                    ..Symptom::default()
                })
            };
            examined.extend(
                comparison
                    .windows(at)
                    .iter()
                    .map(|window| (one.host, one.is_patched, found(window))),
            );
        }
    }
    Symptoms::gather(examined)
}

fn has_risen(window: &Window) -> bool {
    let failures = window.seen * window.weight * window.length as f64 / 1000.0;
    failures >= FEWEST_FAILURES
        && sustained(&window.parts, |ratio| ratio) > RISE * window.usual(|ratio| ratio)
}
