//! What `analyze` finds in files, as one self-contained page.

use std::cmp::Reverse;

use maud::{Markup, html};
use patchwatch_analysis::{Dataset, Impact, Labels, Series, Step, Verdict};
use patchwatch_store::{Span, time_of};

use super::cohorts::{self, Extras};
use super::rollout::{COHORTS_IN_A_FILE, DETAILS_IN_A_FILE};
use super::verdicts;
use crate::dashboard::charts::cohort::Cohort;
use crate::dashboard::charts::{Chart, Event, EventKind, PENS};
use crate::dashboard::frame::Page;
use crate::dashboard::{widgets, words};
use crate::fleet;

/// A step, after the labels and the metric of its series.
type Found<'a> = (&'a Labels, &'a str, Step);

const STEPS_SHOWN: usize = 50;
const SERIES_SHOWN: usize = 8;

/// `impacts` come rollout by rollout. Each step follows its series' labels and metric.
pub(crate) fn analysis_page<'a>(
    dataset: &Dataset,
    impacts: &[Impact],
    steps: impl IntoIterator<Item = (&'a Labels, &'a str, Step)>,
) -> String {
    let mut steps: Vec<_> = steps.into_iter().collect();
    steps.sort_by(|a, b| b.2.change_pct.abs().total_cmp(&a.2.change_pct.abs()));
    let points = dataset.series.iter().map(|series| series.points.len()).sum();
    let is_simulated = dataset.series.iter().any(|series| fleet::is_simulated(&series.labels));
    let rollouts: Vec<_> = impacts.chunk_by(|a, b| a.rollout == b.rollout).collect();
    let details = (DETAILS_IN_A_FILE / rollouts.len().max(1)).max(1);
    let body = html! {
        header.title { div {
            h1 { "Analysis" (widgets::simulated(is_simulated)) }
            p.quiet { (words::grouped(dataset.series.len())) " series · " (words::count(points, "point")) }
        } }
        @if impacts.is_empty() {
            section.card { (widgets::empty("No rollout to judge: give a date with --patch-at, or a patch column that changes.")) }
        }
        @for impacts in rollouts { (rollout(dataset, impacts, details, is_simulated)) }
        (step_section(dataset, &steps))
    };
    Page { title: "Analysis".into(), body }.into_file()
}

fn rollout(dataset: &Dataset, impacts: &[Impact], details: usize, is_simulated: bool) -> Markup {
    let sorted = verdicts::worst_first(impacts);
    let listed = &sorted[..sorted.len().min(COHORTS_IN_A_FILE)];
    let has = |verdict| sorted.iter().any(|impact| impact.verdict == verdict);
    let is_open = has(Verdict::Inconclusive) || has(Verdict::InsufficientData);
    let class = if has(Verdict::Regression) {
        "fail"
    } else if is_open {
        "unknown"
    } else {
        "pass"
    };
    html! {
        section.answer.(class) { div {
            p.crumbs { "Rollout " (impacts[0].rollout) }
            h2 { (verdicts::summary(&sorted)) }
        } }
        section.card { (verdicts::table(listed, is_simulated, None, |_| None)) (widgets::more(sorted.len(), listed.len())) }
        @for impact in sorted.iter().take(details) {
            (cohorts::section(impact, &Cohort::new(dataset, impact, impacts), Extras { is_simulated, ..Extras::default() }))
        }
        @if sorted.len() > details { p.note { "This file has the details of the worst " (words::count(details, "cohort")) "." } }
    }
}

/// `steps` are largest first.
fn step_section(dataset: &Dataset, steps: &[Found]) -> Markup {
    let place =
        |series: &Series| steps.iter().take(STEPS_SHOWN).position(|found| is_in(series, found));
    let mut drawn: Vec<_> = dataset.series.iter().filter(|one| !one.points.is_empty()).collect();
    drawn.sort_by_cached_key(|series| {
        (place(series).unwrap_or(usize::MAX), Reverse(series.points.len()))
    });
    drawn.truncate(if steps.is_empty() { 2 } else { SERIES_SHOWN });
    drawn.retain(|series| steps.is_empty() || place(series).is_some());
    let mut listed: Vec<_> = steps.iter().take(STEPS_SHOWN).collect();
    listed.sort_by_key(|(.., step)| step.time);
    html! {
        section.card {
            h2 { "Steps" }
            @if steps.is_empty() { (widgets::empty("No series has a lasting change of level.")) }
            div.figures { @for series in drawn { (figure(series, steps)) } }
            @if !steps.is_empty() { div.scroll { table {
                thead { tr { th { "Time, UTC" } th { "Series" } th.number.wide { "Before" } th.number.wide { "After" } th.number { "Change" } } }
                @for (labels, metric, step) in &listed { tr {
                    td.time { (words::stamp(time_of(step.time))) }
                    td { (name(labels, metric)) }
                    td.number.wide { (words::amount(step.before, None)) }
                    td.number.wide { (words::amount(step.after, None)) }
                    td.number { b { (words::percent(step.change_pct)) } }
                } }
            } } }
            (widgets::more(steps.len(), STEPS_SHOWN))
        }
    }
}

fn figure(series: &Series, steps: &[Found]) -> Markup {
    let readings = series.points.iter().filter(|point| point.value.is_finite());
    let mut points: Vec<_> = readings.map(|point| (point.time, point.value)).collect();
    points.sort_by_key(|(time, _)| *time);
    let [from, to] = [points.first(), points.last()].map(|end| end.map_or(0, |(time, _)| *time));
    let event = |(.., step): &Found| Event {
        time: step.time,
        kind: EventKind::Step,
        text: format!("step: {}", words::percent(step.change_pct)),
    };
    let span = Span { from, to: to + 1 };
    let mut chart = Chart::over_time(span, series.unit.as_deref());
    chart.line(&words::metric(&series.metric, None), PENS[0], &points);
    chart.mark(
        &steps.iter().filter(|found| is_in(series, found)).map(event).collect::<Vec<_>>(),
        span,
    );
    chart.figure(&name(&series.labels, &series.metric), "", "It has no value.")
}

fn is_in(series: &Series, (labels, metric, _): &Found) -> bool {
    series.metric == *metric && series.labels == **labels
}

fn name(labels: &Labels, metric: &str) -> String {
    let metric = words::metric(metric, None);
    if labels.is_empty() { metric } else { format!("{}: {metric}", words::cohort(labels)) }
}
