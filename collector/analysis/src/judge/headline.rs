//! Chooses the metric and stream that a cohort's verdict is based on, and describes how its distribution shifted.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use patchwatch_proto::Source;
use patchwatch_summary::{Metric, Purpose};

use super::roles::usual;
use crate::metric::{FAILURE_SHARE, LATENCY_P50, LATENCY_P99, THROUGHPUT};
use crate::zeros::is_timing;
use crate::{Measure, Part, Shape, Verdict};

/// A stream's name and its source.
pub(super) type Stream<'m> = (Option<&'m str>, Option<&'m str>);

pub(super) fn stream<'m>(measure: &'m Measure) -> Stream<'m> {
    (measure.stream.as_deref(), measure.source.as_deref())
}

/// Each stream's requests a second, over all hosts.
pub(super) fn traffic<'m>(measures: &'m [Measure]) -> BTreeMap<Stream<'m>, f64> {
    let mut rates = BTreeMap::new();
    for measure in measures {
        // A stream's own count is better than its host's load.
        let is_count = measure.metric == THROUGHPUT;
        if is_count || !rates.contains_key(&stream(measure)) {
            let tracks = measure.tracks.iter();
            let each =
                tracks.filter_map(|one| usual(if is_count { &one.values } else { &one.loads }));
            rates.insert(stream(measure), each.sum());
        }
    }
    rates
}

/// The measures in order of preference as the headline. The order does not depend on their results.
pub fn ranked<'m, 'a>(measures: &'m [Measure<'a>]) -> Vec<&'m Measure<'a>> {
    let (traffic, mut ranked) = (traffic(measures), Vec::from_iter(measures));
    ranked.sort_by_key(|one| {
        // Among user-defined metrics, prefer a duration.
        let latency = match Metric::named(&one.metric).map(|metric| metric.purpose) {
            Some(Purpose::Latency(rank)) => rank,
            _ => u8::MAX - u8::from(is_timing(&one.metric)),
        };
        // Round the traffic to a power of two, so that noise does not reorder streams that are about equally busy.
        let busyness = Reverse((1.0 + traffic[&stream(one)]).log2() as i32);
        (
            fallback_rank(&one.metric),
            source_rank(one.source.as_deref()),
            busyness,
            stream(one),
            latency,
        )
    });
    ranked
}

/// `Some` for a metric that is the headline only if no latency can be. Throughput is one, as it mostly follows demand.
pub(super) fn fallback_rank(metric: &str) -> Option<u8> {
    match Metric::named(metric).map(|metric| metric.purpose) {
        Some(Purpose::Fallback(rank)) => Some(rank),
        _ if metric == FAILURE_SHARE => Some(u8::MAX),
        _ => None,
    }
}

/// The most trusted source comes first, and a series with none last.
fn source_rank(source: Option<&str>) -> usize {
    source.and_then(Source::parse).map_or(usize::MAX, |source| source as usize)
}

/// The index of the headline: `preferred`, unless a later line from an equally trusted source is clearly far worse.
pub(super) fn worst_rival(lines: &[&Part], preferred: usize, tolerance_pct: f64) -> usize {
    let costs = |line: &Part| {
        let [low, high] = line.interval_pct?;
        Some(if line.higher_is_better { [-high, -low] } else { [low, high] })
    };
    let lead = lines[preferred];
    let Some([_, most]) = costs(lead) else { return preferred };
    let bar = if lead.verdict == Verdict::Regression {
        tolerance_pct.max(2.0 * most)
    } else {
        tolerance_pct
    };
    let is_rival = |line: &Part| {
        fallback_rank(&line.metric).is_none()
            && source_rank(line.source.as_deref()) == source_rank(lead.source.as_deref())
    };
    let rivals = lines.iter().enumerate().skip(preferred + 1).filter(|(_, line)| is_rival(line));
    let least_costs = rivals.filter_map(|(at, line)| Some((at, costs(line)?[0])));
    let worst = least_costs.filter(|(_, least)| *least > bar).max_by(|a, b| a.1.total_cmp(&b.1));
    worst.map_or(preferred, |(at, _)| at)
}

/// How the stream of the first line moved, and a sentence that says so, if only one shape fits.
pub(super) fn shape(lines: &[Part]) -> Option<(Shape, String)> {
    let has_moved =
        |line: &Part| matches!(line.verdict, Verdict::Regression | Verdict::Improvement);
    let headline = lines.first().filter(|line| has_moved(line))?;
    let of_stream = |metric: &str| {
        let own = (&headline.stream, &headline.source, &headline.role);
        lines
            .iter()
            .find(|line| line.metric == metric && (&line.stream, &line.source, &line.role) == own)
    };
    let (middle, tail) = (of_stream(LATENCY_P50)?, of_stream(LATENCY_P99)?);
    let (middle_pct, tail_pct) = (middle.change_pct?, tail.change_pct?);
    if has_moved(tail) && middle_pct.abs() < tail_pct.abs() / 4.0 {
        let words = format!("The tail moved alone: p99 {tail_pct:+.1}%, p50 {middle_pct:+.1}%.");
        return Some((Shape::Tail, words));
    }
    // Compare the change in p99 with what each shape predicts. Allow for noise by about the middle half
    // of the interval.
    let ratio = middle.before? / tail.before?;
    let half = |line: &Part| line.interval_pct.map(|[low, high]| (high - low) / 2.0);
    let slack = 0.6 * half(tail)?.hypot(half(middle)?) + 0.2 * middle_pct.abs();
    let fits = |expected: f64| has_moved(middle) && (tail_pct - expected).abs() <= slack;
    match (fits(middle_pct * ratio), fits(middle_pct)) {
        (true, false) => {
            let (added, unit) =
                (middle.after? - middle.before?, middle.unit.as_deref().unwrap_or_default());
            let digits = if added.abs() < 10.0 { 2 } else { 0 };
            let amount = format!("{added:+.digits$} {unit}");
            Some((
                Shape::Constant,
                format!("Every percentile moved by about {}.", amount.trim_end()),
            ))
        }
        (false, true) => {
            let words =
                format!("Every percentile moved in proportion, by about {middle_pct:+.1}%.");
            Some((Shape::Factor, words))
        }
        _ => None,
    }
}
