//! Which patched hosts a cohort's verdict does not speak for.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, Series, label};
use patchwatch_proto::Source;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Recency {
    /// Patched hosts, and those of them patched too lately to have much data.
    pub(super) patched: usize,
    pub(super) fresh: Vec<String>,
    /// Patched hosts in the sample, and those of them whose traffic is no longer timed.
    pub(super) sampled: usize,
    pub(super) quiet: Vec<String>,
}

/// When each host's series end.
pub(super) struct Ends {
    hosts: BTreeMap<String, HostEnds>,
    interval_ms: i64,
    width_ms: i64,
}

#[derive(Default)]
struct HostEnds {
    any: i64,
    traffic: Option<i64>,
    streams: BTreeMap<String, i64>,
}

/// By then the watch for steps has seen a patched host too.
const SEASONED_INTERVALS: i64 = 45;
const SEASONED_POINTS: i64 = 3;
const QUIET_INTERVALS: i64 = 30;

impl Ends {
    pub(super) fn of(all: &[Series], interval_ms: i64, width_ms: i64) -> Self {
        let mut hosts = BTreeMap::<_, HostEnds>::new();
        for series in all {
            let Some((host, last)) = series.label(label::HOST).zip(series.points.last()) else {
                continue;
            };
            let (ends, end) = (hosts.entry(host.to_owned()).or_default(), last.time + width_ms);
            ends.any = ends.any.max(end);
            if let Some(name) =
                series.label(label::STREAM).filter(|_| series.metric == LATENCY_MEAN)
            {
                let stream = ends.streams.entry(name.to_owned()).or_insert(end);
                *stream = end.max(*stream);
                if series
                    .label(label::SOURCE)
                    .and_then(Source::parse)
                    .is_some_and(Source::is_traffic)
                {
                    ends.traffic = ends.traffic.max(Some(end));
                }
            }
        }
        Self { hosts, interval_ms, width_ms }
    }

    pub(super) fn latest(&self) -> Option<i64> {
        self.hosts.values().map(|ends| ends.any).max()
    }

    /// Whether the data end too soon after a host's patch. One outside the sample ends with the rest.
    pub(super) fn is_fresh(&self, host: &str, patched_at: i64, latest: Option<i64>) -> bool {
        let needed = (SEASONED_INTERVALS * self.interval_ms).max(SEASONED_POINTS * self.width_ms);
        self.hosts
            .get(host)
            .map(|ends| ends.any)
            .or(latest)
            .is_none_or(|end| end < patched_at + needed)
    }

    /// Whether a host reports on while its headline stream, or all of its real traffic, has stopped.
    pub(super) fn is_quiet(&self, host: &str, headline: Option<&str>) -> bool {
        let slack = (QUIET_INTERVALS * self.interval_ms).max(2 * self.width_ms);
        self.hosts.get(host).is_some_and(|ends| {
            let headline = headline.and_then(|name| ends.streams.get(name).copied());
            headline.into_iter().chain(ends.traffic).any(|end| ends.any - end > slack)
        })
    }
}
