//! A cohort's requests over like stretches of time before and after each host's patch.

use patchwatch_analysis::{Impact, JudgedSeries, label, median_gap};
use patchwatch_proto::Histogram;
use patchwatch_store::{HostRow, Span};
use patchwatch_summary::{DAY, HOUR, Total};

use crate::measurements::{RangeRead, Subject, Whose};
use crate::{Result, Service};

#[derive(Default)]
pub struct BeforeAndAfter {
    pub timings: [Histogram; 2],
    /// How many hosts they are of.
    pub hosts: usize,
}

const MOST_HOSTS: usize = 10;
const LONGEST: i64 = 6 * HOUR;
/// An application's buckets that are wider than this would be drawn as spikes.
const FINEST_DRAWN: f32 = 1.1;

/// `None` where the verdict does not rest on a live latency stream. Only the time that `judged`
/// covers is read, so that no other rollout's cost shows.
pub(super) async fn before_and_after(
    service: &Service,
    reached: impl Iterator<Item = &HostRow>,
    impact: &Impact,
    judged: &[JudgedSeries],
) -> Result<Option<BeforeAndAfter>> {
    let patched: Vec<_> =
        reached.filter(|host| impact.patched_hosts.contains(&host.name)).collect();
    let Some(stream) = impact.stream.as_deref().filter(|_| !patched.is_empty()) else {
        return Ok(None);
    };
    let source = impact.breakdown.first().and_then(|part| part.source.as_deref());
    let spans = |host: &HostRow| {
        judged
            .iter()
            .filter(|one| one.labels.get(label::HOST) == Some(&host.name))
            .find_map(stretches)
    };
    let mut patched: Vec<_> =
        patched.into_iter().filter_map(|host| Some((host, spans(host)?))).collect();
    patched.sort_by_key(|(_, [_, after])| after.from);
    let mut found = BeforeAndAfter::default();
    for (host, spans) in patched.into_iter().take(MOST_HOSTS) {
        let mut sides = <[Histogram; 2]>::default();
        for (side, span) in sides.iter_mut().zip(spans) {
            for (key, sums, timings) in whole_rows(service, host, span).await?.streams() {
                let is_own = key.about().is_none_or(|about| about == host.name);
                if is_own && key.to_string() == stream && source.is_none_or(|s| s == key.source()) {
                    if sums.buckets.is_some_and(|buckets| {
                        buckets.ratio > FINEST_DRAWN || buckets.lowest_us > Some(0.0)
                    }) {
                        return Ok(None);
                    }
                    side.merge(timings);
                }
            }
        }
        if sides.iter().all(|side| side.count() > 0) {
            found.timings.iter_mut().zip(&sides).for_each(|(sum, side)| sum.merge(side));
            found.hosts += 1;
        }
    }
    Ok(Some(found))
}

/// Before and after. The first quarter after the patch is left to warm-up, and the same hours of
/// an earlier day are used where the host has them.
fn stretches(series: &JudgedSeries) -> Option<[Span; 2]> {
    let (first, arrival) =
        (series.points.first().filter(|point| !point.patched)?.time, series.arrival?);
    let patched = series.points.iter().skip_while(|point| !point.patched);
    let last = patched.take_while(|point| point.patched).last()?.time;
    let gap = median_gap(series.points.iter().map(|point| point.time))?.max(1);
    let to = (last + gap).clamp(arrival, arrival + DAY);
    let after = Span { from: (to - LONGEST).max(arrival + (to - arrival) / 4), to };
    let earlier = if first <= after.from - DAY { DAY } else { to - arrival };
    let before = Span { from: first.max(after.from - earlier), to: to - earlier };
    // The series has a gap where its host had another role.
    let is_filled = |span: &Span| {
        let inside =
            series.points.iter().filter(|point| (span.from..span.to).contains(&point.time));
        !series.labels.contains_key(label::ROLE)
            || 10 * inside.count() as i64 >= 9 * (span.length() / gap)
    };
    Some([before, after]).filter(|spans| spans.iter().all(is_filled))
}

/// A rollup that reaches out of the span could hold the patch, and is left out.
async fn whole_rows(service: &Service, host: &HostRow, span: Span) -> Result<Total> {
    let read =
        RangeRead::over(service, Subject::find(service, Whose::Host(&host.name), &[]).await?, span)
            .await?;
    let (mut total, inside) = (Total::default(), span.from..=span.to - read.row_ms);
    let add = |start, sums| {
        if inside.contains(&start) {
            total.merge(&sums);
        }
    };
    read.visit(add).await?;
    Ok(total)
}
