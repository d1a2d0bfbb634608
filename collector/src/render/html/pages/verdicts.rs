//! The gate's answer, and the table of a rollout's verdicts with their intervals on one axis.

use std::collections::BTreeMap;

use maud::{Markup, html};
use patchwatch_analysis::{Decision, Impact, Labels, Verdict};

use crate::render::html::widgets;
use crate::render::words::{self, NONE};

/// Percent changes from `low` to `high`, laid across a table cell.
pub(super) struct Axis {
    low: f64,
    high: f64,
    step: f64,
}

pub(super) fn decision(decision: Decision) -> (&'static str, &'static str) {
    match decision {
        Decision::Fail => ("fail", "Stop"),
        Decision::Unknown => ("unknown", "Not yet known"),
        Decision::Pass => ("pass", "Continue"),
    }
}

pub(super) fn badge(of: Decision) -> Markup {
    let (class, word) = decision(of);
    html! { span.decision.(class) { (word) } }
}

/// `url` gives the link to a cohort's details, if it has any. `limits` are drawn on the axis.
pub(super) fn table(
    impacts: &[&Impact],
    is_simulated: bool,
    limits: &BTreeMap<Labels, f64>,
    chosen: Option<&Impact>,
    url: impl Fn(&Impact) -> Option<String>,
) -> Markup {
    let limit = |impact: &Impact| {
        limits.get(&impact.cohort).map(|pct| if impact.higher_is_better { -pct } else { *pct })
    };
    let ends =
        impacts.iter().flat_map(|impact| [impact.interval_pct, limit(impact).map(|at| [at; 2])]);
    let axis = Axis::over(ends.flatten());
    html! {
        table.verdicts.cohorts {
            thead { tr {
                th { "Cohort" (widgets::simulated(is_simulated)) } th { "Verdict" } th.wide { "Metric" } th.number { "Change" }
                th.number.wide { "95% interval" } th.axis { (axis.labels()) } th.widest { "Compared with" }
            } }
            tbody { @for impact in impacts {
                @let name = words::cohort(&impact.cohort);
                tr.chosen[chosen.is_some_and(|chosen| chosen.cohort == impact.cohort)] {
                    th scope="row" {
                        @if let Some(url) = url(impact) { a href=(url) { (name) } } @else { (name) }
                    }
                    td { (widgets::verdict(impact.verdict)) @if impact.ended.is_some() { " " span.tag { "ended" } } }
                    td.wide.quiet { (words::in_role(words::metric(&impact.metric, None), impact.role.as_deref())) }
                    td.number {
                            b { (impact.change_pct.map_or(NONE.into(), words::percent)) }
                            @if let Some(interval) = impact.interval_pct { div.narrow.note { (words::interval(interval)) } }
                        }
                    td.number.wide.quiet { (impact.interval_pct.map_or(NONE.into(), words::interval)) }
                    td.axis { (axis.bar(impact.verdict, impact.change_pct.zip(impact.interval_pct), limit(impact))) }
                    td.widest.quiet { (words::basis(impact)) }
                }
            } }
        }
    }
}

impl Axis {
    pub(super) fn over(intervals: impl Iterator<Item = [f64; 2]>) -> Self {
        let ends = intervals.flatten().filter(|end| end.is_finite());
        let (low, high) = ends.fold((-2.0_f64, 2.0_f64), |(l, h), end| (l.min(end), h.max(end)));
        let rough = (high - low) / 5.0;
        let power = 10_f64.powf(rough.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|multiple| multiple * power);
        let step = steps.find(|step| *step >= rough).unwrap_or(10.0 * power);
        let margin = (high - low) / 16.0;
        Self { low: low - margin, high: high + margin, step }
    }

    pub(super) fn labels(&self) -> Markup {
        html! {
            svg aria-hidden="true" { @for tick in self.ticks() {
                text x=(self.place(tick)) y="60%" {
                    @if tick == 0.0 { "0" } @else { (format!("{tick:+.0}%")) }
                }
            } }
        }
    }

    pub(super) fn bar(
        &self,
        verdict: Verdict,
        size: Option<(f64, [f64; 2])>,
        limit: Option<f64>,
    ) -> Markup {
        html! {
            svg.(verdict.as_str()) {
                @for tick in self.ticks() {
                    line.grid.zero[tick == 0.0] x1=(self.place(tick)) x2=(self.place(tick)) y1="0" y2="100%" {}
                }
                @if let Some(limit) = limit {
                    line.limit x1=(self.place(limit)) x2=(self.place(limit)) y1="8%" y2="92%" { title { "Allowed: " (limit.abs()) "%" } }
                }
                @if let Some((change, [low, high])) = size {
                    title { (words::percent(change)) ", 95% interval " (words::interval([low, high])) }
                    line.interval x1=(self.place(low)) x2=(self.place(high)) y1="50%" y2="50%" {}
                    circle cx=(self.place(change)) cy="50%" r="4" {}
                }
            }
        }
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        let (first, last) = ((self.low / self.step).ceil(), (self.high / self.step).floor());
        (first as i64..=last as i64).take(8).map(|number| number as f64 * self.step)
    }

    fn place(&self, change: f64) -> String {
        format!("{:.1}%", 100.0 * (change - self.low) / (self.high - self.low))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_holds_zero_and_every_interval() {
        let axis = Axis::over([[4.2, 6.0], [18.0, 27.5]].into_iter());
        assert_eq!(axis.ticks().collect::<Vec<_>>(), [0.0, 10.0, 20.0]);
        assert!(axis.low < 0.0 && axis.high > 27.5);
        assert_eq!(Axis::over([].into_iter()).ticks().count(), 5);
    }
}
