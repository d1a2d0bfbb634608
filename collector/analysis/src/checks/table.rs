//! The table of checks: which metrics each one looks at, its limit, and whether it can fail the gate.

use patchwatch_summary::{Metric, Purpose};

use crate::metric::{
    CPU_BUSY, DISK_FLUSH_LATENCY, DISK_LATENCY, DISK_STALL, FAILURE_SHARE, MAJOR_FAULTS,
    RECLAIMED_PAGES, REPLICATION_LAG, REPLICATION_STOPPED, SLOWEST_DISK_LATENCY, TCP_RETRANSMITS,
    THROUGHPUT,
};
use crate::panel::Treatment;
use crate::stats::{mean, median};
use crate::{Measure, zeros};
use patchwatch_findings::{AllowedCost, CPU_LIMIT_PCT, CheckName, Decision, Payer, latency_us};

/// Any stream may fail this percentage of its requests, on top of twice its usual share.
const NEGLIGIBLE_FAILURES_PCT: f64 = 0.05;
/// Fewer failures than this can be chance, whatever their share.
const FEWEST_FAILURES: f64 = 10.0;
/// A stream that has fallen to this share of its earlier requests counts as stopped.
const STOPPED: f64 = 0.02;
/// CPU use may rise by this factor or by this many percentage points, as long as the host keeps its headroom. A host
/// that already has none may still rise by half as many points.
const TOLERABLE_CPU_RISE: (f64, f64) = (1.25, 10.0);

/// Below these, a signal's changes mean nothing. Each is in its metric's own unit.
const NEGLIGIBLE_SIGNALS: [(&str, f64); 6] = [
    (REPLICATION_LAG, 1000.0),
    (REPLICATION_STOPPED, 1.0),
    (TCP_RETRANSMITS, 0.05),
    (DISK_STALL, 1.0),
    (MAJOR_FAULTS, 10.0),
    (RECLAIMED_PAGES, 1000.0),
];

/// One row of the table.
pub(crate) struct Rule {
    pub(crate) check: CheckName,
    covers: fn(&Measure, MeasureUse) -> bool,
    /// The worst value that is allowed, in the metric's own unit.
    pub(crate) limit: fn(&Before) -> f64,
    /// What it decides when a slice is clearly past the limit.
    pub(crate) worst: Decision,
    /// The rule fails the gate only for harm that has lasted longer than a database's start-up.
    pub(crate) waits_for_start_up: bool,
    /// A few hosts may be over the limit: the same share that `Limits::max_silent_pct` allows to be silent.
    pub(crate) tolerates_few: bool,
}

/// The part that a measure plays in judging its cohort.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MeasureUse {
    /// The verdict is based on this measure.
    pub(crate) is_headline: bool,
    /// Its stream is the busiest.
    pub(crate) is_main: bool,
    /// It gets no verdict, and is only checked for harm that latency does not show.
    pub(crate) is_signal: bool,
}

/// What some hosts showed without the patch, from which their limit follows.
pub(crate) struct Before<'b> {
    pub(crate) measure: &'b Measure<'b>,
    pub(crate) allowed: &'b dyn AllowedCost,
    pub(crate) payer: Payer<'b>,
    pub(crate) value: f64,
    /// The value at the usual daily peak.
    pub(crate) peak: &'b dyn Fn() -> f64,
    /// How many requests were compared.
    pub(crate) requests: f64,
}

const RULES: [Rule; 13] = [
    Rule {
        check: CheckName::Latency,
        // A probe's ping does no work, so a fixed cost looks far larger there than in a real request. A probe is
        // therefore checked only if it is the headline.
        covers: |measure, standing| {
            standing.is_headline || is_latency(&measure.metric) && measure.is_traffic()
        },
        limit: allowed_cost,
        worst: Decision::Fail,
        waits_for_start_up: false,
        tolerates_few: false,
    },
    Rule {
        check: CheckName::Failures,
        covers: |measure, _| measure.metric == FAILURE_SHARE,
        limit: |before| {
            let by_chance = before.value + 100.0 * FEWEST_FAILURES / before.requests;
            by_chance.max(2.0 * before.value + NEGLIGIBLE_FAILURES_PCT)
        },
        worst: Decision::Fail,
        waits_for_start_up: true,
        tolerates_few: false,
    },
    Rule {
        check: CheckName::Throughput,
        covers: |measure, standing| measure.metric == THROUGHPUT && standing.is_main,
        limit: |before| before.value / 2.0,
        worst: Decision::Unknown,
        waits_for_start_up: false,
        tolerates_few: true,
    },
    // If a stream stops, its latency can no longer be checked, so this counts under the latency check.
    Rule {
        check: CheckName::Latency,
        covers: |measure, standing| measure.metric == THROUGHPUT && !standing.is_main,
        limit: |before| STOPPED * before.value,
        worst: Decision::Unknown,
        waits_for_start_up: false,
        tolerates_few: true,
    },
    Rule {
        check: CheckName::Cpu,
        covers: |measure, _| measure.metric == CPU_BUSY,
        limit: cpu_with_headroom,
        worst: Decision::Unknown,
        waits_for_start_up: false,
        tolerates_few: false,
    },
    // The limit is relative to the earlier lag, which allows for replicas that are delayed on purpose.
    Rule::failing(
        |measure, is| is.signal(measure, REPLICATION_LAG),
        |before| 1.25 * before.value + 5000.0,
    ),
    Rule::failing(|measure, is| is.signal(measure, REPLICATION_STOPPED), doubled::<5>),
    Rule::holding(
        CheckName::Disk,
        |measure, is| is.signal(measure, DISK_LATENCY) || is.signal(measure, SLOWEST_DISK_LATENCY),
        doubled::<100>,
    ),
    Rule::holding(
        CheckName::Disk,
        |measure, is| is.signal(measure, DISK_FLUSH_LATENCY),
        doubled::<500>,
    ),
    Rule::holding(CheckName::Disk, |measure, is| is.signal(measure, DISK_STALL), doubled::<5>),
    Rule::holding(
        CheckName::Memory,
        |measure, is| is.signal(measure, MAJOR_FAULTS),
        doubled::<100>,
    ),
    Rule::holding(
        CheckName::Memory,
        |measure, is| is.signal(measure, RECLAIMED_PAGES),
        doubled::<20_000>,
    ),
    Rule::holding(
        CheckName::Network,
        |measure, is| is.signal(measure, TCP_RETRANSMITS),
        |before| 2.0 * before.value + 0.25,
    ),
];

impl Rule {
    /// A rule for a replication signal. It can fail the gate once a replica has had time to catch up.
    const fn failing(covers: fn(&Measure, MeasureUse) -> bool, limit: fn(&Before) -> f64) -> Self {
        let (check, worst) = (CheckName::Replication, Decision::Fail);
        Self { check, covers, limit, worst, waits_for_start_up: true, tolerates_few: false }
    }

    /// A rule for a signal that may do no harm by itself, and so can only hold the gate.
    const fn holding(
        check: CheckName,
        covers: fn(&Measure, MeasureUse) -> bool,
        limit: fn(&Before) -> f64,
    ) -> Self {
        let worst = Decision::Unknown;
        Self { check, covers, limit, worst, waits_for_start_up: false, tolerates_few: true }
    }
}

impl MeasureUse {
    fn signal(self, measure: &Measure, metric: &str) -> bool {
        self.is_signal && measure.metric == metric
    }
}

/// A limit of twice the earlier value plus `MORE`, in the metric's own unit.
fn doubled<const MORE: u32>(before: &Before) -> f64 {
    2.0 * before.value + f64::from(MORE)
}

pub(crate) fn rules_for(measure: &Measure, standing: MeasureUse) -> Vec<&'static Rule> {
    RULES.iter().filter(|rule| (rule.covers)(measure, standing)).collect()
}

/// Whether any check could find harm in a measure that does not lead the verdict.
pub fn may_show_harm(measure: &Measure) -> bool {
    let mut values = measure.tracks.iter().flat_map(|track| track.values.iter());
    let is_checked =
        is_latency(&measure.metric) || !rules_for(measure, MeasureUse::default()).is_empty();
    is_checked && (measure.higher_is_better || values.any(|value| *value > 0.0))
}

pub(crate) fn is_latency(metric: &str) -> bool {
    Metric::named(metric).is_some_and(|metric| matches!(metric.purpose, Purpose::Latency(_)))
}

/// How a measure's values are made into a panel.
pub(crate) fn treatment(measure: &Measure) -> Treatment {
    let values = |track: &crate::Track| {
        Vec::from_iter(
            track.values.iter().map(|value| f64::from(*value)).filter(|value| !value.is_nan()),
        )
    };
    if measure.metric == FAILURE_SHARE {
        // An outage adds the same failure share to every host, but the panel compares ratios. Adding a floor as high as
        // most hosts' usual share makes the ratio nearly equal on all hosts, so that the controls cancel it.
        let mut usual = Vec::from_iter(measure.tracks.iter().filter_map(|track| {
            median(values(track).into_iter().take(track.values.len().div_ceil(4)))
        }));
        usual.sort_by(f64::total_cmp);
        let floor = usual.get(usual.len() * 3 / 4).copied().unwrap_or(0.0);
        return Treatment {
            floor: floor.max(NEGLIGIBLE_FAILURES_PCT),
            at_equal_load: false,
            by_requests: true,
        };
    }
    if let Some(floor) = negligible(&measure.metric) {
        return Treatment { floor, at_equal_load: false, by_requests: false };
    }
    let mut floor = 0.0;
    if measure.tracks.iter().any(|track| track.values.contains(&0.0)) {
        let usual = |track| mean(values(track).into_iter().filter(|value| *value > 0.0));
        floor = zeros::FLOOR * median(measure.tracks.iter().filter_map(usual)).unwrap_or(1.0);
    }
    Treatment {
        floor,
        at_equal_load: measure.metric != THROUGHPUT,
        by_requests: !measure.higher_is_better && zeros::is_timing(&measure.metric),
    }
}

pub(crate) fn negligible(signal: &str) -> Option<f64> {
    NEGLIGIBLE_SIGNALS.iter().find(|(name, _)| *name == signal).map(|(_, size)| *size)
}

fn allowed_cost(before: &Before) -> f64 {
    let Measure { metric, unit, .. } = before.measure;
    let limit_pct =
        before.allowed.limit_pct(before.payer, latency_us(metric, unit.as_deref(), before.value));
    before.value * (1.0 + before.measure.sign() * limit_pct / 100.0).max(0.0)
}

/// The limit for CPU use. An accepted cost raises it, but never so far that the host loses its headroom at the peak.
fn cpu_with_headroom(before: &Before) -> f64 {
    let (factor, points) = TOLERABLE_CPU_RISE;
    let accepted = 1.0 + before.allowed.accepted_pct(before.payer) / 100.0;
    let tolerable = (before.value + points).max(before.value * factor.max(accepted));
    let peak = (before.peak)().max(before.value);
    tolerable.min(before.value / peak * CPU_LIMIT_PCT.max(peak + points / 2.0))
}
