//! What happened to some hosts in a range of time: patches, reboots and steps.

use std::collections::BTreeMap;

use maud::{Markup, html};
use patchwatch_store::{Span, Store, time_of};

use crate::api::Problem;
use crate::api::measurements::Subject;
use crate::api::steps::{self, Step};
use crate::dashboard::charts::{Event, EventKind};
use crate::dashboard::view::{host_url, rollout_url};
use crate::dashboard::widgets;
use crate::dashboard::words::{self, NONE};
use crate::verdicts::observed::marks_about;

pub(super) struct Timeline {
    patches: Vec<(i64, EventKind, String)>,
    steps: Vec<Step>,
}

const MOST_STEPS: i64 = 2000;
const STEPS_SHOWN: usize = 10;

impl Timeline {
    pub(super) async fn load(
        store: &Store,
        subject: &Subject,
        span: Span,
    ) -> Result<Self, Problem> {
        let (ids, mut patches) = (subject.ids(), Vec::new());
        let names: BTreeMap<_, _> =
            subject.hosts().iter().map(|h| (h.id, h.name.as_str())).collect();
        for event in store.host_events(&ids, time_of(span.from)).await? {
            let host = names.get(&event.host_id).copied().unwrap_or_default();
            let (kind, what) = match (event.kind.as_str(), event.rollout_id) {
                (_, None) => (EventKind::Reboot, "rebooted".into()),
                ("rolled_back", Some(id)) => {
                    (EventKind::Rollback, format!("rolled back from {id}"))
                }
                (kind, Some(id)) => (EventKind::Patch, format!("{kind}, {id}")),
            };
            patches.push((event.time.timestamp_millis(), kind, format!("{host}: {what}")));
        }
        for mark in marks_about(store, subject.hosts()).await? {
            let text = format!("declared: {}", mark.rollout_id);
            patches.push((mark.time.timestamp_millis(), EventKind::Patch, text));
        }
        let rows = store.steps_about(&ids, span, (&[], None), (None, MOST_STEPS)).await?;
        Ok(Self { patches, steps: rows.into_iter().map(steps::view).collect::<Result<_, _>>()? })
    }

    /// Every patch, and the steps in `metrics` of the host or of the named stream.
    pub(super) fn events(&self, metrics: &[&str], stream: Option<&str>) -> Vec<Event> {
        let patches =
            self.patches.iter().cloned().map(|(time, kind, text)| Event { time, kind, text });
        let is_drawn = |step: &&Step| {
            metrics.contains(&step.metric.as_str())
                && step.stream.as_ref().map(|stream| stream.name.as_str()) == stream
        };
        let step = |step: &Step| {
            let (metric, change) =
                (words::metric(&step.metric, None), words::percent(step.change_pct));
            let text = format!("{}: {metric} {change}", step.host);
            Event { time: step.time.timestamp_millis(), kind: EventKind::Step, text }
        };
        patches.chain(self.steps.iter().filter(is_drawn).map(step)).collect()
    }

    /// The largest steps, in time order.
    pub(super) fn step_table(&self, names_hosts: bool) -> Markup {
        let mut steps: Vec<_> = self.steps.iter().collect();
        steps.sort_by(|a, b| b.change_pct.abs().total_cmp(&a.change_pct.abs()));
        steps.truncate(STEPS_SHOWN);
        steps.sort_by_key(|step| step.time);
        html! {
            h2 { "Steps" }
            @if steps.is_empty() {
                (widgets::empty("No lasting change of level was found in this range."))
            } @else { div.scroll { table {
                thead { tr {
                    th { "Time, UTC" } @if names_hosts { th { "Host" } } th { "Series" } th.number.wide { "Before" }
                    th.number.wide { "After" } th.number { "Change" } th.wide { "Near rollout" }
                } }
                @for step in &steps { tr {
                    td.time { (words::stamp(step.time)) }
                    @if names_hosts { td { a href=(host_url(&step.host)) { (step.host) } } }
                    td { (words::metric(&step.metric, step.stream.as_ref().map(|stream| stream.name.as_str()))) }
                    td.number.wide { (words::amount(step.before, step.unit)) }
                    td.number.wide { (words::amount(step.after, step.unit)) }
                    td.number { b { (words::percent(step.change_pct)) } }
                    td.wide { @if let Some(id) = &step.rollout { a href=(rollout_url(id)) { (id) } } @else { (NONE) } }
                } }
            } } }
            @if self.steps.len() > steps.len() {
                p.note { "The largest " (steps.len()) " of " (words::grouped(self.steps.len())) ". Zoom in to see others." }
            }
        }
    }
}
