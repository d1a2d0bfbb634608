//! Tells the collector when timings keep being lost, since a verdict without them could miss harm.

use std::collections::BTreeMap;

use patchwatch_proto::Unavailable;

use crate::samplers::unavailable;

/// A cause is reported while it has occurred in at least two intervals within this time, which is
/// longer than the time between any sender's exports.
const RECENT_MS: u64 = 600_000;

/// How a key of `dropped` ends, what that means, and the remedy.
const CAUSES: [(&str, &str, &str); 9] = [
    (
        "otlp_shared_series",
        "several processes write one cumulative OTLP series",
        "give each its own service.instance.id, or export deltas",
    ),
    (
        "otlp_malformed",
        "OTLP points hold impossible figures",
        "see the sender's log, or leave the metric out with --skip-stream",
    ),
    ("otlp_not_latency", "a database's OTLP histogram has no unit", "give it one, such as s or ms"),
    ("otlp_too_large", "OTLP exports are too large", "send smaller batches"),
    ("too_many_series", "there are too many cumulative OTLP series", "export deltas"),
    ("too_many_tags", "streams have too many tags", "drop some with --drop-tag"),
    (
        "too_many_streams",
        "there are too many streams",
        "raise --max-streams, or choose with --only-stream and --drop-tag",
    ),
    (
        "streams_over_report_limit",
        "the streams do not fit into a report",
        "choose with --only-stream and --drop-tag",
    ),
    ("streams_invalid", "streams hold impossible figures", "the agent's log names them"),
];

#[derive(Default)]
pub(crate) struct UnreadTimings {
    now_ms: u64,
    /// For each cause, the last two times at which it occurred, the earlier first.
    seen: [[Option<u64>; 2]; CAUSES.len()],
}

impl UnreadTimings {
    /// Takes what was dropped in an interval of `millis`, and returns the first cause that keeps occurring.
    pub(crate) fn after(
        &mut self,
        millis: u64,
        dropped: &BTreeMap<String, u64>,
    ) -> Option<Unavailable> {
        self.now_ms += millis;
        let mut found = None;
        for ((end, reason, remedy), seen) in CAUSES.iter().zip(&mut self.seen) {
            if dropped.keys().any(|key| key.ends_with(end)) {
                *seen = [seen[1], Some(self.now_ms)];
            }
            if seen[0].is_some_and(|time| self.now_ms - time <= RECENT_MS) {
                found.get_or_insert_with(|| unavailable(reason, remedy));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_point_is_no_problem_and_a_loss_that_recurs_is_one_until_it_ends() {
        let mut unread = UnreadTimings::default();
        let mut after_a_minute =
            |key: &str| unread.after(60_000, &[(key.into(), 1)].into()).is_some();
        let told =
            ["otlp_malformed", "otlp_not_database", "otlp_malformed"].map(&mut after_a_minute);
        assert_eq!(told, [false, false, true]);
        assert_eq!((0..20).filter(|_| after_a_minute("statsd_not_latency")).count(), 8);
    }
}
