//! The steps in series from files.

use maud::{Markup, html};
use patchwatch_analysis::{Series, SeriesStep};
use patchwatch_service::{Span, time_of};

use crate::render::html::charts::{Chart, Marker, MarkerKind, PENS};
use crate::render::html::widgets;
use crate::render::words;

const STEPS_SHOWN: usize = 50;

const SERIES_SHOWN: usize = 8;

/// A table of the largest steps, and charts of those of `series` that have them.
pub(super) fn section(steps: &[SeriesStep], series: &[Series]) -> Markup {
    let listed =
        words::largest(steps, STEPS_SHOWN, |found| (found.step.change_pct, found.step.time));
    let size = |series: &Series| {
        listed
            .iter()
            .filter(|found| is_in(series, found))
            .map(|found| found.step.change_pct.abs())
            .reduce(f64::max)
    };
    let mut drawn: Vec<_> =
        series.iter().filter(|one| !one.points.is_empty()).map(|one| (size(one), one)).collect();
    drawn.retain(|(size, _)| steps.is_empty() || size.is_some());
    drawn.sort_by(|a, b| {
        b.0.unwrap_or(0.0)
            .total_cmp(&a.0.unwrap_or(0.0))
            .then(b.1.points.len().cmp(&a.1.points.len()))
    });
    drawn.truncate(if steps.is_empty() { 2 } else { SERIES_SHOWN });
    html! {
        section.card {
            h2 { "Steps" }
            @if steps.is_empty() { (widgets::empty("No series has a lasting change of level.")) }
            div.figures { @for (_, series) in drawn { (figure(series, steps)) } }
            @if !steps.is_empty() { div.scroll { table {
                thead { tr { th { "Time, UTC" } th { "Series" } th.number.wide { "Before" } th.number.wide { "After" } th.number { "Change" } } }
                @for SeriesStep { series, metric, step, .. } in &listed { tr {
                    td.time { (words::stamp(time_of(step.time))) }
                    td { (words::series(series, metric)) }
                    td.number.wide { (words::amount(step.before, None)) }
                    td.number.wide { (words::amount(step.after, None)) }
                    td.number { b { (words::percent(step.change_pct)) } }
                } }
            } } }
            (widgets::more(steps.len(), STEPS_SHOWN))
        }
    }
}

fn figure(series: &Series, steps: &[SeriesStep]) -> Markup {
    let readings = series.points.iter().filter(|point| point.value.is_finite());
    let mut points: Vec<_> = readings.map(|point| (point.time, point.value)).collect();
    points.sort_by_key(|(time, _)| *time);
    let [from, to] = [points.first(), points.last()].map(|end| end.map_or(0, |(time, _)| *time));
    let event = |SeriesStep { step, .. }: &SeriesStep| Marker {
        time: step.time,
        kind: MarkerKind::Step,
        text: format!("step: {}", words::percent(step.change_pct)),
    };
    let span = Span { from, to: to + 1 };
    let mut chart = Chart::over_time(span, series.unit.as_deref());
    chart.line(&words::metric(&series.metric, None), PENS[0], &points);
    chart.mark(
        &steps.iter().filter(|found| is_in(series, found)).map(event).collect::<Vec<_>>(),
        span,
    );
    chart.figure(&words::series(&series.labels, &series.metric), "", "It has no value.")
}

fn is_in(series: &Series, found: &SeriesStep) -> bool {
    series.metric == found.metric && series.labels == found.series
}
