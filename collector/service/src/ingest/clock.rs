//! Placing reports in time when a host's wall clock cannot be trusted.

/// Disagreement up to this may be only the time that a request took, and is left alone.
const TOLERANCE_MS: i64 = 30_000;

/// The sender's clocks, read at the collector's `now`.
pub(super) struct Clock {
    pub(super) now: i64,
    pub(super) sent_at: Option<i64>,
    pub(super) uptime_ms: Option<u64>,
}

impl Clock {
    /// How far the sender's wall clock is ahead.
    pub(super) fn skew_ms(&self) -> Option<i64> {
        Some(self.sent_at?.saturating_sub(self.now))
    }

    /// A report's time by the collector's clock. `uptime_ms` is given if the report is from the sender's current boot.
    ///
    /// Within one boot, the uptime gives a report's age even if the wall clock was changed. For an
    /// earlier boot, we assume that the clock was wrong by the same amount as it is now.
    pub(super) fn place(&self, stated: i64, uptime_ms: Option<u64>) -> i64 {
        let age = self.uptime_ms.zip(uptime_ms).and_then(|(now, then)| now.checked_sub(then));
        let likely = match age {
            Some(age) => self.now.saturating_sub_unsigned(age),
            None => stated.saturating_sub(self.skew_ms().unwrap_or(0)),
        };
        let agrees = likely.abs_diff(stated) <= TOLERANCE_MS.unsigned_abs();
        if agrees && stated <= self.now { stated } else { likely.min(self.now) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;
    const NOW: i64 = 1000 * DAY;

    fn clock(skew: i64) -> Clock {
        Clock { now: NOW, sent_at: Some(NOW + skew), uptime_ms: Some(500_000) }
    }

    #[test]
    fn a_sound_clock_is_believed_to_the_millisecond() {
        assert_eq!(clock(-40).place(NOW - 10_007, Some(490_000)), NOW - 10_007);
    }

    #[test]
    fn a_clock_a_day_wrong_is_corrected_in_this_boot_and_the_last() {
        for skew in [DAY, -DAY] {
            assert_eq!(clock(skew).place(NOW + skew - 10_000, Some(490_000)), NOW - 10_000);
            assert_eq!(clock(skew).place(NOW + skew - 900_000, None), NOW - 900_000);
            assert_eq!(clock(skew).skew_ms(), Some(skew));
        }
    }

    #[test]
    fn a_report_from_before_the_clock_was_set_keeps_its_true_time() {
        assert_eq!(clock(-DAY).place(NOW - 60_000, Some(440_000)), NOW - 60_000);
        assert_eq!(clock(0).place(5, Some(440_000)), NOW - 60_000);
    }

    #[test]
    fn nothing_is_placed_in_the_future() {
        let blind = Clock { now: NOW, sent_at: None, uptime_ms: None };
        assert_eq!(blind.place(i64::MAX, None), NOW);
        assert_eq!(clock(20_000).place(NOW + 10_000, Some(490_000)), NOW - 10_000);
    }
}
