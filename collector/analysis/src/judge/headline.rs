//! Which metric of which stream speaks for a cohort, and what shape its shift has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use patchwatch_proto::Source;
use patchwatch_summary::{Metric, Purpose};

use super::clusters::machine_sd;
use super::measure::{Measurement, TestPlan};
use super::roles::Roles;
use crate::metric::{LATENCY_P50, LATENCY_P99, THROUGHPUT};
use crate::stats::mean;
use crate::zeros::is_timing;
use crate::{Part, PartKind, Series, Shape, Verdict, label};

/// Judges every metric of every stream. The headline comes first. Also returns the line that
/// speaks for each role, where the cohort has several.
///
/// The preferred metric is chosen without looking at any result, so it is tested at the full error
/// rate. The others share one more between them.
pub(super) fn measure_all<'a>(
    series: &[&'a Series],
    question: TestPlan<'_, 'a>,
) -> (Vec<Measurement<'a>>, Vec<Part>) {
    let roles = Roles::of(series, question.history);
    let groups =
        ranked(series, |one| roles.rank(one), |one| roles.is_tested(one, question.history));
    let count = groups.len();
    let mut found: Vec<Measurement> = Vec::new();
    for group in groups {
        // The first metric of a stream shows whether its clients wait for each reply.
        let role = roles.name(group[0]);
        let earlier = || found.iter().filter(|other| other.role == role);
        let leader = earlier()
            .find(|other| stream(other.first()) == stream(group[0]))
            .or(earlier().next().filter(|_| stream(group[0]).0.is_none()));
        let closed_loop =
            leader.and_then(|other| other.panel.as_ref()).is_some_and(|p| p.closed_loop);
        let use_load = !closed_loop && group[0].metric != THROUGHPUT;
        let tests = if earlier().any(|other| other.estimate.is_some()) {
            count
        } else {
            roles.current().max(1)
        };
        let alike = series
            .iter()
            .copied()
            .filter(|one| one.metric == group[0].metric && stream(one) == stream(group[0]));
        let machine_sd = machine_sd(alike, question.history);
        found.push(
            Measurement::new(group, TestPlan { tests, use_load, machine_sd, ..question })
                .of_role(role),
        );
    }
    let tolerance_pct = question.options.tolerance_pct;
    let of_role = |rank| {
        let own: Vec<_> = found.iter().filter(|one| roles.rank(one.first()) == rank).collect();
        let part = own.get(headline(&own, tolerance_pct).unwrap_or(0))?.part();
        Some(Part { kind: PartKind::Role, name: part.role.clone()?, ..part })
    };
    let by_role = (0..roles.current()).filter_map(of_role).collect();
    if let Some(headline) = headline(&Vec::from_iter(&found), tolerance_pct) {
        found[..=headline].rotate_right(1);
    }
    (found, by_role)
}

/// The series of each metric, stream and role that any `is_tested` of, the preferred ones first.
pub(super) fn ranked<'a>(
    series: &[&'a Series],
    role_rank: impl Fn(&Series) -> usize,
    is_tested: impl Fn(&Series) -> bool,
) -> Vec<Vec<&'a Series>> {
    let mut groups: BTreeMap<_, Vec<&Series>> = BTreeMap::new();
    for &one in series {
        groups
            .entry((stream(one), &one.metric, &one.unit, one.higher_is_better, role_rank(one)))
            .or_default()
            .push(one);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.retain(|group| group.iter().any(|one| is_tested(one)));
    let mut busyness = BTreeMap::new();
    for group in &groups {
        let known = busyness.entry(stream(group[0])).or_insert((false, i32::MIN));
        *known = (group[0].metric == THROUGHPUT, traffic(group)).max(*known);
    }
    groups.sort_by_key(|group| {
        let one = group[0];
        // Among the metrics of a file, a time leads.
        let latency = match Metric::named(&one.metric).map(|metric| metric.purpose) {
            Some(Purpose::Latency(rank)) => rank,
            _ => u8::MAX - u8::from(is_timing(&one.metric)),
        };
        (
            fallback_rank(one),
            source_rank(one),
            Reverse(busyness[&stream(one)].1),
            stream(one),
            latency,
            role_rank(one),
        )
    });
    groups
}

/// The first metric with an interval, unless an equally trusted one is clearly far worse.
fn headline(found: &[&Measurement], tolerance_pct: f64) -> Option<usize> {
    let supports = |one: &Measurement| fallback_rank(one.first()).is_some();
    // While latency is only waiting for data, nothing else may clear the rollout.
    let awaited = found.iter().any(|one| !supports(one) && !one.lacks_baseline());
    let first =
        found.iter().position(|one| one.estimate.is_some() && !(awaited && supports(one)))?;
    let preferred = &found[first];
    let mut bar = (tolerance_pct / 100.0).ln_1p();
    if preferred.verdict() == Verdict::Regression {
        bar = bar.max(2.0 * preferred.estimate.as_ref()?.high);
    }
    let rivals = found.iter().enumerate().skip(first + 1).filter(|(_, one)| {
        !supports(one) && source_rank(one.first()) == source_rank(preferred.first())
    });
    let least_costs = rivals.filter_map(|(at, one)| Some((at, one.estimate.as_ref()?.low)));
    let worst = least_costs.filter(|(_, low)| *low > bar).max_by(|a, b| a.1.total_cmp(&b.1));
    Some(worst.map_or(first, |(at, _)| at))
}

/// How the headline's stream moved, and a sentence that says so, if only one shape fits.
pub(super) fn shape(found: &[Measurement]) -> Option<(Shape, String)> {
    let headline = found.first()?;
    if !matches!(headline.verdict(), Verdict::Regression | Verdict::Improvement) {
        return None;
    }
    let part = |metric: &str| {
        let same = |one: &&Measurement| {
            stream(one.first()) == stream(headline.first()) && one.role == headline.role
        };
        found.iter().filter(same).find(|one| one.first().metric == metric).map(Measurement::part)
    };
    let (middle, tail) = (part(LATENCY_P50)?, part(LATENCY_P99)?);
    let (middle_pct, tail_pct) = (middle.change_pct?, tail.change_pct?);
    let moved = |part: &Part| matches!(part.verdict, Verdict::Regression | Verdict::Improvement);
    if moved(&tail) && middle_pct.abs() < tail_pct.abs() / 4.0 {
        let words = format!("The tail moved alone: p99 {tail_pct:+.1}%, p50 {middle_pct:+.1}%.");
        return Some((Shape::Tail, words));
    }
    // What p99 would have done under each shape, against the middle half of its interval.
    let ratio = middle.before? / tail.before?;
    let half = |part: &Part| part.interval_pct.map(|[low, high]| (high - low) / 2.0);
    let slack = 0.6 * half(&tail)?.hypot(half(&middle)?) + 0.2 * middle_pct.abs();
    let fits = |expected: f64| moved(&middle) && (tail_pct - expected).abs() <= slack;
    match (fits(middle_pct * ratio), fits(middle_pct)) {
        (true, false) => {
            let (added, unit) = (middle.after? - middle.before?, middle.unit.unwrap_or_default());
            let digits = if added.abs() < 10.0 { 2 } else { 0 };
            let amount = format!("{added:+.digits$} {unit}");
            Some((
                Shape::Constant,
                format!("Every percentile moved by about {}.", amount.trim_end()),
            ))
        }
        (false, true) => Some((
            Shape::Factor,
            format!("Every percentile moved in proportion, by about {middle_pct:+.1}%."),
        )),
        _ => None,
    }
}

fn stream(series: &Series) -> (Option<&str>, Option<&str>) {
    (
        series.label(label::STREAM),
        series.label(label::SOURCE).filter(|name| Source::parse(name).is_some()),
    )
}

/// `Some` for a metric that leads only when no latency can: throughput mostly follows demand.
fn fallback_rank(series: &Series) -> Option<u8> {
    match Metric::named(&series.metric)?.purpose {
        Purpose::Fallback(rank) => Some(rank),
        _ => None,
    }
}

/// A stream's requests a second as a power of two, so that like streams do not trade places.
fn traffic(group: &[&Series]) -> i32 {
    let load =
        |series: &&Series| {
            let is_rate = series.metric == THROUGHPUT;
            mean(series.points.iter().filter_map(|p| {
                if is_rate { Some(p.value).filter(|v| v.is_finite()) } else { p.load }
            }))
        };
    (1.0 + group.iter().filter_map(load).sum::<f64>()).log2() as i32
}

/// The most trusted source comes first, and a series with none last.
fn source_rank(series: &Series) -> usize {
    stream(series).1.and_then(Source::parse).map_or(usize::MAX, |source| source as usize)
}
