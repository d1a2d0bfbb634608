//! Which patched hosts a cohort's verdict does not speak for.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, Series, label};
use patchwatch_proto::Source;
use patchwatch_store::HostRow;
use serde::{Deserialize, Serialize};

use crate::rollouts::exposure::{Exposure, LiveCohort};
use crate::rollouts::read_plan::ReadPlan;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Recency {
    /// Patched hosts, and those of them patched too lately to have much data.
    pub(super) patched: usize,
    pub(super) fresh: Vec<String>,
    /// Patched hosts in the sample, and those of them whose traffic is no longer timed.
    pub(super) sampled: usize,
    pub(super) quiet: Vec<String>,
    /// Patched hosts that have lost much of their data since their patch.
    pub(super) lossy: Vec<String>,
    pub(super) has_more_streams: bool,
    /// Patched hosts whose only baseline of a stream was timed by an older agent, in another way.
    pub(super) retimed: Vec<String>,
    /// When the first of the patched hosts went down for its patch, in Unix milliseconds.
    pub(super) went_down: Option<i64>,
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
    /// Whether a stream was timed in the older way, and whether in the newer, before the patch.
    methods: [bool; 2],
    /// For a patched host, its last point before the patch.
    unpatched: Option<i64>,
    traffic: Option<i64>,
    streams: BTreeMap<String, i64>,
}

/// By then the watch for steps has seen a patched host too.
const SEASONED_INTERVALS: i64 = 45;
const SEASONED_POINTS: i64 = 3;
const QUIET_INTERVALS: i64 = 30;

impl Ends {
    pub(super) fn of(all: &[Series], exposure: &Exposure, plan: &ReadPlan) -> Self {
        let (interval_ms, width_ms) = (plan.interval_ms, plan.judged().width_ms);
        let patch_time = |host: &&HostRow| {
            Some((host.name.clone(), exposure.reached.get(&host.id)?.first.timestamp_millis()))
        };
        let patch_times: BTreeMap<_, _> = plan.hosts.iter().filter_map(patch_time).collect();
        let mut hosts = BTreeMap::<_, HostEnds>::new();
        for series in all {
            let Some((host, last)) = series.label(label::HOST).zip(series.points.last()) else {
                continue;
            };
            let (ends, end) = (hosts.entry(host.to_owned()).or_default(), last.time + width_ms);
            ends.any = ends.any.max(end);
            let unpatched = patch_times
                .get(host)
                .and_then(|patch| series.points.iter().rfind(|point| point.time < *patch));
            ends.unpatched = ends.unpatched.max(unpatched.map(|point| point.time));
            if let Some(name) =
                series.label(label::STREAM).filter(|_| series.metric == LATENCY_MEAN)
            {
                if series.label(label::SOURCE) == Some(Source::Server.as_str()) {
                    let is_older = series.label(label::METHOD).is_some();
                    ends.methods[usize::from(!is_older)] |= unpatched.is_some();
                }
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

    pub(super) fn recency(
        &self,
        exposure: &Exposure,
        cohort: &LiveCohort,
        plan: &ReadPlan,
        headline: Option<&str>,
    ) -> Recency {
        let latest = self.hosts.values().map(|ends| ends.any).max();
        let went_down = self.hosts.values().filter_map(|ends| ends.unpatched).min();
        let mut recency = Recency { went_down, ..Recency::default() };
        for host in cohort.hosts.iter().filter(|host| !host.retired) {
            let Some(since) = exposure.patched_since(host) else { continue };
            recency.patched += 1;
            recency.retimed.extend(
                self.hosts
                    .get(&host.name)
                    .filter(|ends| ends.methods == [true, false])
                    .map(|_| host.name.clone()),
            );
            recency.fresh.extend(
                self.is_fresh(&host.name, since.timestamp_millis(), latest)
                    .then(|| host.name.clone()),
            );
            recency.sampled += usize::from(plan.hosts.iter().any(|sampled| sampled.id == host.id));
            recency.quiet.extend(self.is_quiet(&host.name, headline).then(|| host.name.clone()));
        }
        recency
    }

    /// Whether the data end too soon after a host's patch. One outside the sample ends with the rest.
    fn is_fresh(&self, host: &str, patched_at: i64, latest: Option<i64>) -> bool {
        let needed = (SEASONED_INTERVALS * self.interval_ms).max(SEASONED_POINTS * self.width_ms);
        self.hosts
            .get(host)
            .map(|ends| ends.any)
            .or(latest)
            .is_none_or(|end| end < patched_at + needed)
    }

    /// Whether a host reports on while its headline stream, or all of its real traffic, has stopped.
    fn is_quiet(&self, host: &str, headline: Option<&str>) -> bool {
        let slack = (QUIET_INTERVALS * self.interval_ms).max(2 * self.width_ms);
        self.hosts.get(host).is_some_and(|ends| {
            let headline = headline.and_then(|name| ends.streams.get(name).copied());
            headline.into_iter().chain(ends.traffic).any(|end| ends.any - end > slack)
        })
    }
}
