//! What a rollout did to one cohort, drawn from the series that it was judged on.

use std::collections::BTreeMap;

use maud::Markup;
use patchwatch_analysis::{Finding, Impact, JudgedSeries, Labels, PartKind, PatchEvent, label};
use patchwatch_service::Span;
use patchwatch_service::overview::CohortDetail;
use patchwatch_summary::{DAY, HOUR, MINUTE, floor};
use serde_json::json;

use super::levels::{Levels, means};
use super::slices::Slices;
use super::{Chart, Marker, PATCHED, PENS, UNPATCHED, change_axis, short, text};
use crate::render::words;

/// The series of an impact's headline metric.
pub(crate) struct CohortCharts<'a> {
    impact: &'a Impact,
    series: Vec<&'a JudgedSeries>,
    events: &'a [PatchEvent],
    levels: Levels,
}

const PARTS_SHOWN: usize = 12;
const GONE: &str = "The measurements behind this verdict are not there, or no longer kept.";

/// A name, how to draw it, and its points.
type NamedLine = (String, super::Pen, Vec<(i64, f64)>);

impl<'a> CohortCharts<'a> {
    pub(crate) fn new(
        CohortDetail { impact, other_metric, series, events, .. }: &'a CohortDetail,
    ) -> Self {
        let impact = other_metric.as_ref().unwrap_or(impact);
        let series: Vec<_> = series.iter().collect();
        Self { impact, levels: Levels::new(&series), series, events }
    }

    /// The cost in the slice that a finding is about, beside the rest. `None` if it is about all.
    pub(crate) fn slice(&self, finding: &Finding) -> Option<Markup> {
        let is_named = |host: &String| finding.hosts.contains(host);
        let is_in = |one: &&JudgedSeries| {
            finding.hosts.is_empty() || one.labels.get(label::HOST).is_some_and(is_named)
        };
        let (moved, chosen) = (finding.moved()?, self.series.iter().map(is_in).collect());
        let has_controls = !self.impact.control_hosts.is_empty() && !moved.uncontrolled;
        Slices { levels: &self.levels, chosen, has_controls }.figure(moved, &self.metric())
    }

    /// Patched against unpatched hosts, or for nightly runs without those, each configuration.
    pub(crate) fn over_time(&self, span: Option<Span>) -> Vec<Markup> {
        let is_nightly = self.levels.width == DAY;
        let mut figures = Vec::new();
        if !is_nightly || !self.impact.control_hosts.is_empty() {
            let lines = [("unpatched", UNPATCHED, false), ("patched", PATCHED, true)];
            let lines = lines.map(|(name, pen, is_patched)| {
                (name.to_owned(), pen, self.levels.line(|reading| reading.is_patched == is_patched))
            });
            let note = format!("{}: geometric mean over hosts, UTC.", self.metric());
            let if_empty =
                if span.is_some() { "Nothing was measured in this range." } else { GONE };
            figures.push(self.chart(&lines, span).figure(
                "Patched against unpatched",
                &note,
                if_empty,
            ));
        }
        figures.extend(is_nightly.then(|| self.by_configuration(span)));
        figures
    }

    /// Each patched host's change against the time since its own patch.
    pub(crate) fn aligned(&self) -> Markup {
        let (levels, has_controls) = (&self.levels, !self.impact.control_hosts.is_empty());
        let changes = levels.changes(has_controls).filter_map(|(reading, change)| {
            let since = reading.time - floor(reading.arrival?, levels.width);
            let is_undone = since >= 0 && !reading.is_patched;
            (!is_undone).then_some((since, change))
        });
        let changes = means(changes);
        let last = changes.last_key_value().map_or(0, |(since, _)| *since);
        let reach = last.max(14 * levels.width);
        let percent = |(since, change): (&i64, &f64)| (*since, 100.0 * change.exp_m1());
        let (before, after): (Vec<_>, Vec<_>) =
            changes.range(-reach..).map(percent).partition(|(since, _)| *since < 0);

        let units = [(DAY, " d"), (HOUR, " h"), (MINUTE, " min")];
        let (unit, suffix) =
            units.into_iter().find(|(unit, _)| reach >= 3 * unit).unwrap_or((1000, " s"));
        let mut chart = Chart::new(
            json!({"ticksuffix": suffix, "labelalias": {format!("+0{suffix}"): "patch"}, "tickformat": "+~g", "hoverformat": "+.3~r"}),
            change_axis(),
        );
        let place = |since: i64| short(since as f64 / unit as f64).into();
        if !after.is_empty() {
            chart.line_along("before", UNPATCHED, &before, place);
        }
        chart.line_along("after", PATCHED, &after, place);
        chart.rule(0.into(), "--quiet");
        if let Some([low, high]) = self.impact.interval_pct.filter(|_| !after.is_empty()) {
            chart.decorate("shapes", json!({
                "type": "rect", "x0": 0, "x1": place(last), "y0": low, "y1": high, "layer": "below",
                "fillcolor": "--patched-wash", "line": {"width": 0},
                "name": "95% interval", "showlegend": true,
            }));
        }
        let note = if has_controls {
            "Change by time since each host's patch, less what unpatched hosts did then."
        } else {
            "Change from the level before, by time since the patch. It has no control."
        };
        chart.figure(
            "Aligned on the moment of patching",
            note,
            "No measurement since the patch is at hand.",
        )
    }

    /// The change on each host or workload, the worst first, if the verdict has that breakdown.
    pub(crate) fn parts(&self, kind: PartKind) -> Option<Markup> {
        let parts = self.impact.breakdown.iter().filter(|part| part.kind == kind);
        let mut parts: Vec<_> = parts.filter_map(|part| Some((part, part.change_pct?))).collect();
        let (all, worse) = (parts.len(), if self.impact.higher_is_better { -1.0 } else { 1.0 });
        parts.sort_by(|a, b| (worse * b.1).total_cmp(&(worse * a.1)));
        if all > PARTS_SHOWN {
            parts.drain(PARTS_SHOWN * 3 / 4..all - PARTS_SHOWN / 4);
        }
        let ends = |end: usize| -> Vec<_> {
            let distance = |(part, change): &(&patchwatch_analysis::Part, f64)| {
                part.interval_pct.map(|interval| short((interval[end] - change).abs()))
            };
            parts.iter().map(distance).collect()
        };
        let names: Vec<_> = parts.iter().map(|(part, _)| text(&part.name)).collect();
        let labels: Vec<_> = parts.iter().map(|(part, _)| text(&shortened(&part.name))).collect();
        let rows: Vec<_> = (0..parts.len()).collect();
        let mut chart = Chart::new(
            json!({"ticksuffix": "%", "labelalias": {"+0%": "0"}, "tickformat": "+~g", "zeroline": true, "showgrid": true, "rangemode": "tozero", "showspikes": false}),
            json!({"tickvals": rows, "ticktext": labels, "range": [parts.len() as f64 - 0.4, -0.6], "showgrid": false, "fixedrange": true}),
        );
        chart.add(json!({
            "x": parts.iter().map(|(_, change)| short(*change)).collect::<Vec<_>>(), "y": rows,
            "text": names, "mode": "markers", "marker": {"color": PATCHED.colour, "size": 7},
            "error_x": {"array": ends(1), "arrayminus": ends(0), "color": PATCHED.colour, "width": 0, "thickness": 1.5},
            "hovertemplate": "%{text}: %{x:+.1f}%<extra></extra>",
        }));
        let noun = if kind == PartKind::Host { "host" } else { "workload" };
        let cut = if all > PARTS_SHOWN {
            format!(" The worst 9 and best 3 of {all}.")
        } else {
            String::new()
        };
        let note = format!("Change in {}.{cut}", words::metric(&self.impact.metric, None));
        let chart = chart.set("hovermode", "closest").set("showlegend", false).set("margin.t", 8);
        (all > 1).then(|| chart.figure(&format!("By {noun}"), &note, ""))
    }

    fn by_configuration(&self, span: Option<Span>) -> Markup {
        let mut groups = BTreeMap::<Labels, Vec<&JudgedSeries>>::new();
        for series in &self.series {
            let mut labels = series.labels.clone();
            labels.retain(|name, _| {
                ![label::HOST, label::WORKLOAD, label::CLUSTER, label::CLUSTER_NAME]
                    .contains(&name.as_str())
            });
            groups.entry(labels).or_default().push(series);
        }
        // What all of them share tells none apart.
        let is_shared = |name: &String, value: &String| {
            groups.len() > 1 && groups.keys().all(|other| other.get(name) == Some(value))
        };
        let lines = groups.iter().zip(PENS).map(|((labels, series), pen)| {
            let mut own = labels.clone();
            own.retain(|name, value| !is_shared(name, value));
            (words::cohort(&own), pen, Levels::new(series).line(|_| true))
        });
        let cut = match groups.len() {
            all if all > PENS.len() => {
                format!(" The first {} of {all} configurations.", PENS.len())
            }
            _ => String::new(),
        };
        let note = format!("{}: each night's runs, over all workloads.{cut}", self.metric());
        let chart = self.chart(&lines.collect::<Vec<_>>(), span);
        chart.figure("Geometric mean by configuration", &note, "No run lies in this range.")
    }

    fn chart(&self, lines: &[NamedLine], span: Option<Span>) -> Chart {
        let times = || lines.iter().flat_map(|(.., points)| points).map(|(time, _)| *time);
        let margin = self.levels.width / 2;
        let span = span.unwrap_or(Span {
            from: times().min().unwrap_or(0) - margin,
            to: times().max().unwrap_or(0) + 2 * margin,
        });
        let mut chart = Chart::over_time(span, self.impact.unit.as_deref());
        for (name, pen, points) in lines {
            let inside = points.iter().filter(|(time, _)| (span.from..=span.to).contains(time));
            chart.line(name, *pen, &inside.copied().collect::<Vec<_>>());
        }
        let applies =
            |event: &&PatchEvent| self.series.iter().any(|one| event.applies_to(&one.labels));
        chart.mark(&self.events.iter().filter(applies).map(Marker::of).collect::<Vec<_>>(), span);
        chart
    }

    fn metric(&self) -> String {
        let mut words = words::in_role(
            words::metric(&self.impact.metric, self.impact.stream.as_deref()),
            self.impact.role.as_deref(),
        );
        if let Some(first) = words.get_mut(..1).filter(|_| !self.impact.metric.contains("_p")) {
            first.make_ascii_uppercase();
        }
        words
    }
}

/// A long name would leave its chart no room.
fn shortened(name: &str) -> String {
    name.char_indices().nth(24).map_or(name.to_owned(), |(at, _)| format!("{}…", &name[..at]))
}

#[cfg(test)]
mod tests {
    use patchwatch_analysis::{Dataset, Point, Series, cohort_measures, judge, judged_series};

    use super::*;

    /// Hosts at very different levels under one daily cycle. Two pay 10%, from different hours.
    fn staged() -> CohortDetail {
        let mut dataset = Dataset::default();
        for (host, level, patch) in [("a", 100.0, 24), ("b", 900.0, 30), ("c", 300.0, 99)] {
            let point = |hour: i64| {
                let (cycle, cost) =
                    (1.0 + (hour % 24) as f64 / 50.0, if hour >= patch { 1.1 } else { 1.0 });
                Point { time: hour * HOUR, value: level * cycle * cost, load: None }
            };
            let labels = [(label::HOST.into(), host.into())].into();
            dataset.series.push(Series {
                labels,
                points: (0..48).map(point).collect(),
                ..Series::default()
            });
            let event =
                PatchEvent { time: patch * HOUR, host: Some(host.into()), ..Default::default() };
            dataset.events.extend((patch < 48).then_some(event));
        }
        let impact = judge(&dataset, "", &Default::default()).remove(0);
        let measures = cohort_measures(&dataset, "", &Default::default(), &impact.cohort);
        let series = judged_series(&measures, &impact, &dataset.events);
        CohortDetail { impact, series, events: dataset.events, ..CohortDetail::default() }
    }

    #[test]
    fn the_lines_differ_by_the_cost_whichever_hosts_are_on_them() {
        let levels = CohortCharts::new(&staged()).levels;
        let (patched, others) = (levels.line(|r| r.is_patched), levels.line(|r| !r.is_patched));
        assert_eq!((patched.len(), others.len()), (24, 48));
        for (with, without) in patched.iter().zip(&others[24..]) {
            assert!((with.1 / without.1 - 1.1).abs() < 1e-6, "{with:?} {without:?}");
        }
    }

    #[test]
    fn aligning_takes_out_the_cycle_and_leaves_the_cost() {
        let figure = CohortCharts::new(&staged()).aligned().into_string();
        assert!(figure.contains(&format!("\"y\":{}", json!(vec![10.0; 24]))), "{figure}");
    }
}
