//! The stretch of time that a round reads, cut into windows.

use patchwatch_store::Span;
use patchwatch_summary::{FIVE_MINUTES, HOUR, MINUTE, floor};

use crate::promql::Steps;

/// Samples may arrive this many steps late, as by remote write.
pub(super) const LATE_STEPS: i64 = 10;
/// VictoriaMetrics repeats older values for the last half minute.
const LONGEST_DELAY: i64 = 30_000;
/// (age, width): history older than the age is read in windows of this width. The collector would
/// not judge such old data at any finer resolution.
const COARSER: [(i64, i64); 2] = [(25 * HOUR, FIVE_MINUTES), (3 * HOUR, MINUTE)];

#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub(super) span: Span,
    pub(super) width_ms: i64,
    /// Nothing before this will be asked for again.
    pub(super) final_until: i64,
    /// It reaches the present.
    pub(super) is_last: bool,
}

/// How long after its end a window is read.
pub(super) fn delay(step: i64) -> i64 {
    step.min(LONGEST_DELAY)
}

impl Slice {
    /// The slice that follows `until`. It has at most `windows` windows, except for narrow ones that fill the gap
    /// up to the start of a wide one. `marks` say how far each host is stored, which may be later than `until`.
    pub(super) fn after(until: i64, marks: &[i64], (step, windows): (i64, i64), now: i64) -> Self {
        let edge = floor(now - delay(step), step);
        let coarser =
            COARSER.iter().find(|(age, _)| now - until > *age).filter(|(_, width)| *width > step);
        let (age, wanted) = coarser.copied().unwrap_or((0, step));
        // A wide window is stored whole or not at all, so none may have a mark inside it.
        let inside =
            marks.iter().chain([&until]).filter(|mark| **mark >= until && *mark % wanted != 0);
        let first_cut = inside.min().filter(|_| wanted > step).map(|mark| floor(*mark, wanted));
        let (width_ms, to) = match first_cut {
            Some(cut) if cut <= until => (step, cut + wanted),
            cut => {
                let end = (until + windows * wanted).min(floor(now - age, wanted) + wanted);
                (wanted, end.min(cut.unwrap_or(end)))
            }
        };
        let to = to.min(edge);
        Self {
            span: Span { from: floor(until, width_ms), to },
            width_ms,
            final_until: to.min(edge - LATE_STEPS * step).max(until),
            is_last: to == edge,
        }
    }

    pub(super) fn steps(self, from: i64) -> Steps {
        Steps {
            first: floor(from, self.width_ms) + self.width_ms,
            last: self.span.to,
            step: self.width_ms,
        }
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_summary::DAY;

    use super::*;

    #[test]
    fn slices_leave_no_gap_cover_no_mark_and_reach_the_present_from_any_start() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (step, now) = (
                rng.choice([1000, 15_000, MINUTE, FIVE_MINUTES]).unwrap(),
                20_000 * DAY + rng.i64(0..DAY),
            );
            let mut until = floor(now - 11 * step - rng.i64(0..3 * DAY), step);
            let marks = [(); 2].map(|()| until + step * rng.i64(0..10));
            let last = std::iter::repeat_with(|| {
                let slice = Slice::after(until, &marks, (step, 96), now);
                let is_inside = |mark: &i64| {
                    (until..slice.span.to).contains(mark) && mark % slice.width_ms != 0
                };
                assert!(!marks.iter().any(is_inside));
                assert!(slice.span.from == until && slice.span.length() % slice.width_ms == 0);
                assert!(slice.width_ms == step || slice.final_until == slice.span.to);
                until = slice.final_until;
                slice
            });
            let last = last.take(400).find(|slice| slice.is_last).unwrap();
            assert!(last.width_ms == step && now - last.span.to <= 2 * step);
        }
    }
}
