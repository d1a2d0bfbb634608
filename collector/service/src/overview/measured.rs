//! What some hosts measured over a range, and what happened to them in it.

use chrono::Utc;
use patchwatch_analysis::PatchEvent;
use patchwatch_store::{HostRow, Span, Tier, time_of};
use patchwatch_summary::{HOUR, MINUTE, StreamKey, Total};

use crate::measurements::{
    CoreLoad, Latency, Peaks, RangeRead, Samples, Subject, merged_samples, peaks,
};
use crate::steps::{StepView, steps_about};
use crate::{Result, Service, patches};

pub struct ActivityQuery<'a> {
    pub span: Span,
    /// Someone chose this very range, so it is not trimmed to the hosts' lifetime.
    pub is_exact: bool,
    /// A stream's full name. By default the busiest is chosen.
    pub stream: &'a str,
}

pub struct Activity {
    pub span: Span,
    /// What the percentiles cover: the range, widened to whole rollups.
    pub covered: Span,
    /// Why there is nothing to draw, if there is not.
    pub absence: Option<Absence>,
    pub is_one_host: bool,
    pub samples: Samples,
    pub cores: CoreLoad,
    /// Busiest first.
    pub streams: Vec<(StreamKey, Latency)>,
    pub chosen: Option<StreamKey>,
    pub peaks: Peaks,
    pub events: Vec<PatchEvent>,
    pub steps: Vec<StepView>,
}

#[derive(Clone, Copy)]
pub enum Absence {
    NoHost,
    NoReport,
}

const MOST_STEPS: i64 = 2000;

/// The charts are of the `drawn` hosts, if those are given, and all else is of the whole subject.
pub(super) async fn activity(
    service: &Service,
    subject: Subject,
    drawn: Option<Vec<HostRow>>,
    query: ActivityQuery<'_>,
) -> Result<Activity> {
    let (store, mut span) = (&service.store, query.span);
    // A young host would be a sliver at the end of an empty day.
    let born = subject.hosts().iter().map(|host| host.first_seen.timestamp_millis()).min();
    if let Some(born) = born.filter(|_| !query.is_exact) {
        span.from = span.from.max(born.min(span.to - MINUTE));
    }
    // Minutes are kept for a day by default, so a range of a day would only just miss them.
    let horizon = service.settings.retention.horizon(Tier::Minutes, Utc::now()) + MINUTE;
    if (span.from..span.from + 2 * MINUTE).contains(&horizon) && span.length() > HOUR {
        span.from = horizon;
    }
    let is_one_host = subject.hosts().len() == 1;
    let events =
        patches::events_of(store, &Vec::from_iter(subject.hosts()), time_of(span.from)).await?;
    let steps = steps_about(store, &subject.ids(), span, (&[], None), (None, MOST_STEPS)).await?;

    let (has_hosts, mut whole) = (!subject.hosts().is_empty(), None);
    let subject = match drawn {
        Some(drawn) => {
            let read = RangeRead::over(service, subject, span).await?;
            whole = Some((read.total().await?, read.span));
            Subject::Hosts(drawn)
        }
        None => subject,
    };
    let read = RangeRead::over(service, subject, span).await?;
    let (samples, width) = merged_samples(service, &read).await?;
    let (mut total, mut cores) =
        (Total::default(), CoreLoad::new(read.span, read.row_ms, is_one_host));
    let add = |start, sums: Total| {
        total.merge(&sums);
        cores.add(start, sums.counters());
    };
    read.visit(add).await?;
    let (total, covered) = whole.unwrap_or((total, read.span));
    let is_empty = total.counters().millis == 0 && total.streams().len() == 0;
    let absence = is_empty.then_some(if has_hosts { Absence::NoReport } else { Absence::NoHost });
    let streams =
        total.streams().map(|(key, sums, timings)| (key.clone(), Latency::new(key, sums, timings)));
    let mut streams: Vec<_> = streams.collect();
    streams.sort_by_key(|(_, latency)| std::cmp::Reverse(latency.count));
    let named = streams.iter().find(|(key, _)| key.full_name() == query.stream);
    let chosen = named.or(streams.first()).map(|(key, _)| key.clone());
    Ok(Activity {
        span,
        covered,
        absence,
        is_one_host,
        samples: Samples::new(samples, 0),
        cores,
        streams,
        peaks: peaks(service, &read, chosen.as_ref(), width).await?,
        chosen,
        events: events.into_iter().map(|(event, _)| event).collect(),
        steps,
    })
}
