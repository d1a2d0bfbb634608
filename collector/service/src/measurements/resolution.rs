//! The choice of how finely to read a range of time.

use chrono::Utc;
use patchwatch_store::{Grain, Retention, Span, Tier};

/// What a read needs of each stretch of time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    /// Whole histograms and counters, which can be merged. There are none for five minutes.
    Totals,
    /// Only each metric's value. A minute's row keeps those of its reports, so they outlast them.
    Samples,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Resolution {
    pub(crate) grain: Grain,
    pub(crate) width_ms: i64,
}

impl Resolution {
    /// The finest resolution that is still stored from `from` on and is `affordable`. It falls back to hours.
    pub(crate) fn finest(
        retention: &Retention,
        wanted: Wanted,
        (from, interval_ms): (i64, i64),
        affordable: impl Fn(Self) -> bool,
    ) -> Self {
        let at =
            |grain: Grain| Self { grain, width_ms: grain.width().unwrap_or(interval_ms.max(1)) };
        let is_kept = |one: &Self| match (one.grain, wanted) {
            (Grain::FiveMinutes, _) => wanted == Wanted::Samples,
            _ => from >= retention.horizon(one.tier(wanted), Utc::now()),
        };
        let finer = [Grain::Report, Grain::Minute, Grain::FiveMinutes].map(at);
        finer.into_iter().filter(is_kept).find(|one| affordable(*one)).unwrap_or(at(Grain::Hour))
    }

    /// The tier to read. For the totals of five minutes, that is the hour around them.
    pub(crate) fn tier(self, wanted: Wanted) -> Tier {
        match (self.grain, wanted) {
            (Grain::Report, Wanted::Totals) => Tier::Reports,
            (grain, _) => grain.tier(),
        }
    }

    /// How many points of this width `hosts` have in `span`.
    pub(crate) fn points(self, hosts: usize, span: Span) -> i64 {
        hosts as i64 * span.length() / self.width_ms
    }
}
