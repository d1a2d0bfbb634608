//! A cohort's requests over like stretches of time before and after each host's patch.

use chrono::Utc;
use maud::Markup;
use patchwatch_analysis::Impact;
use patchwatch_proto::Histogram;
use patchwatch_store::{HostRow, Span};
use patchwatch_summary::{DAY, HOUR, Total};

use crate::api::measurements::Reading;
use crate::api::{Api, Problem, hosts};
use crate::dashboard::charts::distribution::distribution;
use crate::dashboard::words;

const MOST_HOSTS: usize = 10;
const LONGEST: i64 = 6 * HOUR;

/// `None` where the verdict does not rest on a live latency stream.
pub(super) async fn before_and_after(
    api: &Api,
    mut patched: Vec<(&HostRow, i64, Option<i64>)>,
    impact: &Impact,
) -> Result<Option<Markup>, Problem> {
    patched.retain(|(host, ..)| impact.patched_hosts.contains(&host.name));
    let Some(stream) = impact.stream.as_deref().filter(|_| !patched.is_empty()) else {
        return Ok(None);
    };
    let source = impact.breakdown.first().and_then(|part| part.source.as_deref());
    patched.sort_by_key(|(_, arrival, _)| *arrival);
    let (mut sums, mut counted) = (<[Histogram; 2]>::default(), 0);
    for (host, arrival, undone) in patched.into_iter().take(MOST_HOSTS) {
        let until = undone.unwrap_or(Utc::now().timestamp_millis());
        let mut sides = <[Histogram; 2]>::default();
        for (side, span) in sides.iter_mut().zip(stretches(host, arrival, until)) {
            let total = whole_rows(api, host, span).await?;
            for (key, _, timings) in total.streams() {
                let is_own = key.about().is_none_or(|about| about == host.name);
                if is_own && key.to_string() == stream && source.is_none_or(|s| s == key.source()) {
                    side.merge(timings);
                }
            }
        }
        if sides.iter().all(|side| side.count() > 0) {
            sums.iter_mut().zip(&sides).for_each(|(sum, side)| sum.merge(side));
            counted += 1;
        }
    }
    let note = format!(
        "Share of requests on {}, as measured: load is not allowed for.",
        words::count(counted, "patched host")
    );
    Ok(Some(distribution(&sums, &note)))
}

/// Before and after. The first quarter after the patch is left to warm-up, and the same hours of
/// an earlier day are used where the host has them.
fn stretches(host: &HostRow, arrival: i64, until: i64) -> [Span; 2] {
    let to = until.min(host.last_seen.timestamp_millis()).clamp(arrival, arrival + DAY);
    let after = Span { from: (to - LONGEST).max(arrival + (to - arrival) / 4), to };
    let has_day_before = host.first_seen.timestamp_millis() <= after.from - DAY;
    let earlier = if has_day_before { DAY } else { to - arrival };
    [Span { from: after.from - earlier, to: to - earlier }, after]
}

/// A rollup that reaches out of the span could hold the patch, and is left out.
async fn whole_rows(api: &Api, host: &HostRow, span: Span) -> Result<Total, Problem> {
    let reading = Reading::over(api, hosts::subject(api, &host.name).await?, span).await?;
    let (mut total, inside) = (Total::default(), span.from..=span.to - reading.row_ms());
    let add = |start, sums: &_| {
        if inside.contains(&start) {
            total.add(sums);
        }
    };
    reading.visit(add).await?;
    Ok(total)
}
