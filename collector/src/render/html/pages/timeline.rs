//! What happened to some hosts in a range of time: patches, reboots and steps.

use maud::{Markup, html};
use patchwatch_service::overview::Activity;
use patchwatch_service::steps::StepView;

use crate::render::html::charts::{Marker, MarkerKind};
use crate::render::html::view::{host_url, rollout_url};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

const STEPS_SHOWN: usize = 10;

/// Every event, and the steps in `metrics` of the host or of the named stream.
pub(super) fn markers(activity: &Activity, metrics: &[&str], stream: Option<&str>) -> Vec<Marker> {
    let is_drawn = |step: &&StepView| {
        metrics.contains(&step.metric.as_str())
            && step.stream.as_ref().map(|stream| stream.name.as_str()) == stream
    };
    let step = |step: &StepView| {
        let (metric, change) = (words::metric(&step.metric, None), words::percent(step.change_pct));
        Marker {
            time: step.time.timestamp_millis(),
            kind: MarkerKind::Step,
            text: format!("{}: {metric} {change}", step.host),
        }
    };
    activity
        .events
        .iter()
        .map(Marker::of)
        .chain(activity.steps.iter().filter(is_drawn).map(step))
        .collect()
}

/// The largest steps, in time order.
pub(super) fn step_table(Activity { steps: all, is_one_host, .. }: &Activity) -> Markup {
    let steps = words::largest(all, STEPS_SHOWN, |step| (step.change_pct, step.time));
    html! {
        h2 { "Steps" }
        @if steps.is_empty() {
            (widgets::empty("No lasting change of level was found in this range."))
        } @else { div.scroll { table {
            thead { tr {
                th { "Time, UTC" } @if !is_one_host { th { "Host" } } th { "Series" } th.number.wide { "Before" }
                th.number.wide { "After" } th.number { "Change" } th.wide { "Near rollout" }
            } }
            @for step in &steps { tr {
                td.time { (words::stamp(step.time)) }
                @if !is_one_host { td { a href=(host_url(&step.host)) { (step.host) } } }
                td { (words::metric(&step.metric, step.stream.as_ref().map(|stream| stream.name.as_str()))) }
                td.number.wide { (words::amount(step.before, step.unit)) }
                td.number.wide { (words::amount(step.after, step.unit)) }
                td.number { b { (words::percent(step.change_pct)) } }
                td.wide { @if let Some(id) = &step.rollout { a href=(rollout_url(id)) { (id) } } @else if step.role_changed { "change of role" } @else { (NONE) } }
            } }
        } } }
        @if all.len() > steps.len() {
            p.note { "The largest " (steps.len()) " of " (words::grouped(all.len())) ". Zoom in to see others." }
        }
    }
}
