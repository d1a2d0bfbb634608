//! The line that YCSB prints for each interval when it is run with `-s`.

use patchwatch_analysis::{LATENCY_MEAN, LATENCY_P50, LATENCY_P99};

use crate::benchmarks::between;
use crate::number::printed;
use crate::parse_when;

/// `2023-06-05 16:13:50:459 3 sec: 1373 operations; 1354 current ops/sec; [READ: Count=1354, ...]`
pub(super) struct Status<'a> {
    /// When the interval ended.
    pub(super) time: Option<i64>,
    pub(super) seconds: f64,
    /// Since the run began.
    pub(super) operations: f64,
    pub(super) rate: Option<f64>,
    pub(super) brackets: Vec<Bracket<'a>>,
}

/// One kind of operation in one interval, in microseconds.
pub(super) struct Bracket<'a> {
    pub(super) name: &'a str,
    pairs: &'a str,
}

impl<'a> Status<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (stamp, rest) = line.split_once(" sec: ")?;
        let (operations, rest) = rest.split_once(" operations;")?;
        let (stamp, seconds) = stamp.rsplit_once(' ').unwrap_or(("", stamp));
        // The milliseconds follow a third colon.
        let stamp = stamp.rsplit_once(':').map(|(clock, millis)| format!("{clock}.{millis}"));
        let bracket = |text: &'a str| {
            let (name, pairs) = text.split_once(']')?.0.split_once(' ')?;
            Some(Bracket { name: name.trim_end_matches(':'), pairs })
        };
        Some(Self {
            time: stamp.and_then(|stamp| parse_when(&stamp, None).ok()).map(|when| when.time),
            seconds: f64::from(seconds.parse::<u32>().ok()?),
            operations: printed(operations)?,
            rate: rest.split_once(" current ops/sec").and_then(|(rate, _)| printed(rate)),
            brackets: rest.split('[').skip(1).filter_map(bracket).collect(),
        })
    }
}

impl Bracket<'_> {
    pub(super) fn get(&self, key: &str) -> Option<f64> {
        let value = |pair: &str| printed(pair.strip_prefix(key)?.strip_prefix('=')?);
        self.pairs.split(", ").find_map(value)
    }

    pub(super) fn mean(&self) -> Option<f64> {
        self.get("Avg").or_else(|| printed(between(self.pairs, "AverageLatency(us)=", " ")?))
    }

    pub(super) fn figures(&self) -> Vec<(&'static str, f64)> {
        [(LATENCY_MEAN, self.mean()), (LATENCY_P50, self.get("50")), (LATENCY_P99, self.get("99"))]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }
}
