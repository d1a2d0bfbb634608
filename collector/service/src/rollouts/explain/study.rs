//! A close look at some of a cohort's hosts: all of their metrics, and how they describe themselves.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use patchwatch_analysis::{
    self as analysis, Dataset, FlameFrame, FunctionCosts, Impact, Options, Part, PartKind,
    PatchEvent, Series, Verdict, label, median,
};
use patchwatch_proto::{Cpu, Host};
use patchwatch_store::{Grain, HostRow, Labels, Span, Tier, Time};
use patchwatch_summary::{DAY, HOUR, HostMetric, MINUTE, Purpose, Sample, StreamMetric, Total};

use super::basis::Basis;
use super::{Separator, functions};
use crate::Result;
use crate::measurements::{Resolution, Samples, Wanted, drop_mixed_blocks, samples_by_host};
use crate::patches::{Change, typical_changes};
use crate::service::{Service, compute};

pub(super) struct Study<'a> {
    pub(super) impact: Impact,
    pub(super) hosts: Vec<(&'a HostRow, Option<Time>)>,
    /// What the patch changed on most of its hosts.
    pub(super) changes: Vec<Change>,
    pub(super) patched: Vec<Patched<'a>>,
    /// What the patch did to each of [`BY_HOST`], by metric.
    by_host: BTreeMap<String, Impact>,
    /// What the patch did to the syscall benchmark and other explanatory metrics. They are judged
    /// only if something changed.
    pub(super) clues: Vec<Part>,
    /// The headline's change on the hosts that are hurt, if any are.
    pub(super) hurt_by_pct: Option<f64>,
    pub(super) functions: Option<FunctionCosts>,
    pub(super) call_tree: Option<Vec<FlameFrame>>,
}

/// One host that has the patch.
pub(super) struct Patched<'a> {
    pub(super) row: &'a HostRow,
    /// The host's description before the patch. `None` if it had the patch when it first appeared.
    pub(super) was: Option<Host>,
    pub(super) is: Host,
    pub(super) before: Vec<Sample>,
    pub(super) after: Vec<Sample>,
    /// Its cores at its peak, where the hottest is overloaded.
    pub(super) cores: Vec<Cpu>,
    pub(super) is_hurt: bool,
}

/// Forecasts and advice need these for each host, whatever the verdict.
const BY_HOST: [HostMetric; 3] =
    [HostMetric::CpuBusy, HostMetric::CpuHottestCore, HostMetric::DiskLatency];

/// What else changes within this time of a patch came with it.
const SAME_TIME: TimeDelta = TimeDelta::hours(1);

impl<'a> Study<'a> {
    pub(super) async fn of(service: &Service, basis: Basis<'a>) -> Result<Self> {
        let store = &service.store;
        let (impact, chosen) = (&basis.impact, basis.chosen.clone());
        let changes =
            typical_changes(store, &impact.rollout, impact.instance_type.as_deref()).await?;
        let may_have_moved = has_moved(impact.verdict) || impact.verdict == Verdict::Inconclusive;
        // A patch may cost CPU that an idle host's latency does not show.
        let has_cost = may_have_moved
            || impact.breakdown.iter().any(|part| part.verdict == Verdict::Regression);
        let profiled =
            if has_cost { functions::compare(service, &basis, &changes).await? } else { None };
        let (functions, call_tree) = profiled.unzip();
        let Basis { impact, hosts, events, span, roles, .. } = basis;
        // The finest grain that holds every metric, in a few hundred blocks.
        let affordable = |one: Resolution| match one.grain {
            Grain::Report => false,
            Grain::Minute => span.length() <= 10 * HOUR,
            _ => span.length() <= 3 * DAY,
        };
        let resolution = Resolution::finest(
            &service.settings.retention,
            Wanted::Samples,
            (span.from, MINUTE),
            affordable,
        );
        let (spans, width) =
            (Vec::from_iter(chosen.iter().map(|(host, _)| (host.id, span))), resolution.width_ms);
        let mut read = samples_by_host(store, &spans, resolution.grain).await?;

        let is_whole_day = events.iter().any(|e| e.whole_day && e.rollout == impact.rollout);
        let settled = SAME_TIME + TimeDelta::days(is_whole_day.into());
        let at = |shift: TimeDelta| {
            chosen
                .iter()
                .filter_map(|(host, since)| Some((host.id, (*since)? + shift)))
                .collect::<Vec<_>>()
        };
        let (earlier, lately, later) = (at(-SAME_TIME), at(TimeDelta::zero()), at(settled));
        let mut was = store.described_before(&lately).await?;
        was.extend(store.described_before(&earlier).await?);
        let mut is = store.described_before(&later).await?;

        let is_hurt = impact.verdict == Verdict::Regression && impact.ended.is_none();
        let clues = HostMetric::with(|purpose| {
            may_have_moved && matches!(purpose, Purpose::Canary | Purpose::Clue)
        });
        let metrics: Vec<_> =
            BY_HOST.into_iter().chain(clues.filter(|clue| !BY_HOST.contains(clue))).collect();
        let (mut series, mut patched) = (Vec::new(), Vec::new());
        for (row, since) in chosen {
            // Only its time in the role that it has now, since a change of role dwarfs any patch.
            let (mut samples, roles) = (read.remove(&row.id).unwrap_or_default(), &roles[&row.id]);
            samples.retain(|sample| {
                crate::patches::labels_during(roles, sample.start, width)
                    == roles.last().map(|(_, now)| now)
            });
            let samples = Samples::new(samples, width);
            series.extend(metrics.iter().map(|metric| to_series(row, &samples, *metric)));
            let Some((since, is)) = since.zip(is.remove(&row.id)) else { continue };
            let (before, after) = samples.split(since.timestamp_millis());
            let mut host = Patched {
                row,
                was: was.remove(&row.id),
                is,
                before,
                after,
                cores: Vec::new(),
                is_hurt,
            };
            host.cores = overloaded_cores(service, &host, resolution.tier(Wanted::Totals)).await?;
            patched.push(host);
        }
        drop_mixed_blocks(&mut series, &events, width);
        let rollout = impact.rollout.clone();
        let (by_host, clues) = compute(move || judge(series, events, &rollout)).await?;
        let hurt_by_pct = impact.change_pct.filter(|_| is_hurt);
        Ok(Self {
            impact,
            hosts,
            changes,
            patched,
            by_host,
            clues,
            hurt_by_pct,
            functions,
            call_tree,
        })
    }

    pub(super) fn impact_on(&self, metric: HostMetric) -> Option<&Impact> {
        self.by_host.get(metric.name())
    }

    /// Marks only the hosts of the worst group as hurt, whatever the verdict on the whole cohort.
    pub(super) fn narrow(&mut self, Separator { label, groups }: &Separator) {
        let Some(worst) = groups.first().filter(|_| self.impact.ended.is_none()) else { return };
        self.hurt_by_pct =
            Some(if self.impact.higher_is_better { -worst.cost_pct } else { worst.cost_pct });
        for host in &mut self.patched {
            host.is_hurt = host.facts().get(label) == Some(&worst.value);
        }
    }

    /// The median over the patched hosts.
    pub(super) fn typical(&self, read: impl Fn(&Patched) -> Option<f64>) -> Option<f64> {
        median(self.patched.iter().filter_map(read))
    }
}

impl Patched<'_> {
    pub(super) fn facts(&self) -> Labels {
        facts(self.row, &self.is)
    }

    pub(super) fn fact(&self, name: &str) -> Option<&str> {
        self.is.context.get(name).map(String::as_str)
    }

    /// Its line in an impact's breakdown.
    pub(super) fn part_in<'i>(&self, impact: &'i Impact) -> Option<&'i Part> {
        impact
            .breakdown
            .iter()
            .find(|part| part.kind == PartKind::Host && part.name == self.row.name)
    }

    /// The block since the patch that is at about the 98th percentile of `metric`, so that one spike is not the peak.
    pub(super) fn peak(&self, metric: HostMetric) -> Option<(&Sample, f64)> {
        let mut blocks: Vec<_> =
            self.after.iter().filter_map(|one| Some((one, one.host(metric)?))).collect();
        blocks.sort_by(|a, b| b.1.total_cmp(&a.1));
        blocks.get(blocks.len().div_ceil(50)).copied()
    }
}

/// A host's labels, and the context that its agent found.
pub(super) fn facts(row: &HostRow, description: &Host) -> Labels {
    description.context.clone().into_iter().chain(row.labels.clone()).collect()
}

pub(super) fn has_moved(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Regression | Verdict::Improvement)
}

pub(super) fn usual(samples: &[Sample], metric: HostMetric) -> Option<f64> {
    median(samples.iter().filter_map(|sample| sample.host(metric)))
}

pub(super) fn usual_in(samples: &[Sample], stream: &str, metric: StreamMetric) -> Option<f64> {
    let streams = samples.last()?.streams();
    let key = streams.iter().find(|key| key.to_string() == stream)?;
    let read = |one: &Sample| one.stream(one.streams().iter().position(|own| own == key)?, metric);
    median(samples.iter().filter_map(read))
}

fn to_series(host: &HostRow, samples: &Samples, metric: HostMetric) -> Series {
    let mut series = samples.host(metric);
    if metric.row().purpose == Purpose::Canary {
        series.points.iter_mut().for_each(|point| point.load = None);
    }
    series.labelled([(label::HOST.into(), host.name.clone())].into())
}

/// Each of [`BY_HOST`] is judged alone, since only a headline is broken down by host.
fn judge(
    mut series: Vec<Series>,
    events: Vec<PatchEvent>,
    rollout: &str,
) -> (BTreeMap<String, Impact>, Vec<Part>) {
    series.retain(|series| !series.points.is_empty());
    let options = Options { by: Vec::new(), ..Options::default() };
    let mut dataset = Dataset { series: Vec::new(), events };
    let mut judge = |series| {
        dataset.series = series;
        analysis::judge(&dataset, rollout, &options).pop()
    };
    let alone = |metric: HostMetric| {
        judge(series.extract_if(.., |one| one.metric == metric.name()).collect())
    };
    let by_host: Vec<_> = BY_HOST.into_iter().filter_map(alone).collect();
    let rest = judge(series);
    let parts = by_host.iter().chain(&rest).flat_map(|impact| &impact.breakdown);
    let clues = parts.filter(|part| part.kind == PartKind::Metric).cloned().collect();
    (by_host.into_iter().map(|impact| (impact.metric.clone(), impact)).collect(), clues)
}

async fn overloaded_cores(service: &Service, host: &Patched<'_>, tier: Tier) -> Result<Vec<Cpu>> {
    let peak = host.peak(HostMetric::CpuHottestCore);
    let Some((block, _)) = peak.filter(|(_, busy)| *busy >= super::CORE_LIMIT_PCT) else {
        return Ok(Vec::new());
    };
    let width = if tier == Tier::Minutes { MINUTE } else { HOUR };
    let (span, mut total) =
        (Span { from: block.start, to: block.start + 1 }.widened(width), Total::default());
    service.store.read_totals(&[host.row.id], tier, span, |_, sums| total.merge(&sums)).await?;
    Ok(total.counters().cpus.clone())
}
