//! Charts, as plotly figures.
//!
//! A colour is the name of a CSS variable, which the page's script looks up in the theme. Lines
//! differ by dash or marker as well.

pub(super) mod cohort;
pub(super) mod cores;
pub(super) mod distribution;
pub(super) mod flames;
mod levels;
mod slices;
mod thin;
pub(super) mod waves;

use maud::{Markup, PreEscaped, html};
use patchwatch_analysis::{EventKind, PatchEvent};
use patchwatch_service::{Span, time_of};
use serde_json::{Value, json};

use crate::render::words;

pub(super) struct Chart {
    traces: Vec<Value>,
    layout: Value,
    /// Zooming it sets the page's time range.
    is_over_time: bool,
}

/// How one line is drawn.
#[derive(Clone, Copy)]
pub(super) struct Pen {
    pub(super) colour: &'static str,
    pub(super) dash: &'static str,
    pub(super) marker: &'static str,
}

/// Something that happened, to be marked on a time axis.
pub(super) struct Marker {
    pub(super) time: i64,
    pub(super) kind: MarkerKind,
    pub(super) text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MarkerKind {
    Patch,
    Rollback,
    Reboot,
    Role,
    Step,
}

const fn pen(colour: &'static str, dash: &'static str, marker: &'static str) -> Pen {
    Pen { colour, dash, marker }
}

pub(super) const PATCHED: Pen = pen("--patched", "solid", "circle");
pub(super) const UNPATCHED: Pen = pen("--unpatched", "3px,2px", "square");
pub(super) const PEAK: Pen = pen("--faint", "1px,2px", "circle");
pub(super) const PENS: [Pen; 8] = [
    pen("--series-1", "solid", "circle"),
    pen("--series-2", "5px,2px", "square"),
    pen("--series-3", "2px,2px", "diamond"),
    pen("--series-4", "8px,2px,2px,2px", "triangle-up"),
    pen("--series-5", "10px,4px", "cross"),
    pen("--series-6", "2px,5px", "x"),
    pen("--series-7", "6px,2px,2px,2px,2px,2px", "star"),
    pen("--series-8", "14px,2px", "triangle-down"),
];

/// Events closer together than this share of a chart share a mark.
const MARKS_ACROSS: i64 = 60;
const LINES_PER_MARK: usize = 5;

impl Marker {
    pub(super) fn of(event: &PatchEvent) -> Self {
        let (kind, what) = match event.kind {
            EventKind::Restarted => (MarkerKind::Reboot, "rebooted".into()),
            EventKind::RoleChanged => (MarkerKind::Role, "changed its role".into()),
            EventKind::RolledBack => {
                (MarkerKind::Rollback, format!("rolled back from {}", event.rollout))
            }
            kind => (MarkerKind::Patch, format!("{}, {}", kind.as_str(), event.rollout)),
        };
        let host = event.host.as_ref().map(|host| format!("{host}: ")).unwrap_or_default();
        Self { time: event.time, kind, text: host + &what }
    }
}

impl Chart {
    pub(super) fn new(xaxis: Value, yaxis: Value) -> Self {
        let layout = json!({"xaxis": xaxis, "yaxis": yaxis, "shapes": [], "annotations": []});
        Self { traces: Vec::new(), layout, is_over_time: false }
    }

    pub(super) fn over_time(span: Span, unit: Option<&str>) -> Self {
        let range = [date(span.from), date(span.to)];
        let xaxis = json!({"type": "date", "range": range, "hoverformat": "%b %-d %H:%M:%S UTC"});
        Self { is_over_time: true, ..Self::new(xaxis, value_axis(unit)) }
    }

    /// Sets one attribute of the layout, by a path such as `yaxis.range`.
    pub(super) fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.layout, |parent, key| &mut parent[key]) = value.into();
        self
    }

    pub(super) fn add(&mut self, trace: Value) {
        self.traces.push(trace);
    }

    /// Adds to the layout's `shapes` or `annotations`.
    pub(super) fn decorate(&mut self, list: &str, item: Value) {
        if let Some(list) = self.layout[list].as_array_mut() {
            list.push(item);
        }
    }

    /// Adds a line through `points`, which are in time order. It is thinned, and broken at gaps.
    pub(super) fn line(&mut self, name: &str, pen: Pen, points: &[(i64, f64)]) {
        self.line_along(name, pen, points, |time| date(time).into());
    }

    pub(super) fn line_along(
        &mut self,
        name: &str,
        pen: Pen,
        points: &[(i64, f64)],
        place: impl Fn(i64) -> Value,
    ) {
        if points.is_empty() {
            return;
        }
        let kept = thin::thinned(points);
        let x: Vec<_> = kept.iter().map(|(time, _)| place(*time)).collect();
        let y: Vec<_> = kept.iter().map(|(_, value)| value.map(short)).collect();
        // A point between two gaps is on no line, and shows only as a marker.
        let has = |at: usize| kept.get(at).is_some_and(|(_, value)| value.is_some());
        let is_alone = |at: usize| has(at) && !has(at.wrapping_sub(1)) && !has(at + 1);
        let sizes: Vec<_> = (0..kept.len()).map(|at| 4 * u8::from(is_alone(at))).collect();
        let size = if kept.len() <= 45 { json!(5) } else { json!(sizes) };
        let has_markers = kept.len() <= 45 || sizes.contains(&4);
        let marker =
            json!({"symbol": pen.marker, "size": size, "opacity": 1, "line": {"width": 0}});
        self.add(json!({
            "name": text(name), "x": x, "y": y,
            "mode": if has_markers { "lines+markers" } else { "lines" },
            "line": {"color": pen.colour, "dash": pen.dash, "width": 1.5},
            "marker": if has_markers { marker } else { json!({}) },
        }));
    }

    /// Marks events along the top, each kind with a shape of its own. Hovering names them.
    pub(super) fn mark(&mut self, events: &[Marker], span: Span) {
        let width = (span.length() / MARKS_ACROSS).max(1);
        for (kind, name, colour, symbol) in [
            (MarkerKind::Patch, "patch", "--ink", "triangle-down"),
            (MarkerKind::Rollback, "rollback", "--ink", "triangle-up-open"),
            (MarkerKind::Reboot, "reboot", "--quiet", "circle-open"),
            (MarkerKind::Role, "change of role", "--ink", "x"),
            (MarkerKind::Step, "step", "--bad", "diamond"),
        ] {
            let is_shown = |e: &&Marker| e.kind == kind && (span.from..=span.to).contains(&e.time);
            let mut shown: Vec<_> = events.iter().filter(is_shown).collect();
            shown.sort_by_key(|event| event.time);
            let (mut x, mut texts, mut rest) = (Vec::new(), Vec::new(), &shown[..]);
            while let Some(first) = rest.first() {
                let (group, later) =
                    rest.split_at(rest.partition_point(|e| e.time < first.time + width));
                let mut lines: Vec<_> =
                    group.iter().take(LINES_PER_MARK).map(|e| text(&e.text)).collect();
                lines.extend(words::more(group.len(), LINES_PER_MARK));
                if kind != MarkerKind::Reboot {
                    self.rule(
                        date(first.time).into(),
                        if kind == MarkerKind::Step { "--bad" } else { "--quiet" },
                    );
                }
                x.push(date(first.time));
                texts.push(lines.join("<br>"));
                rest = later;
            }
            if !x.is_empty() {
                let height = if kind == MarkerKind::Step { 0.0 } else { 1.0 };
                self.add(json!({
                    "name": name, "y": vec![height; x.len()], "x": x, "text": texts, "yaxis": "y2",
                    "mode": "markers", "marker": {"symbol": symbol, "size": 8, "color": colour},
                    "cliponaxis": false, "hovertemplate": "%{text}<extra></extra>",
                }));
                self.layout["yaxis2"] = json!({"overlaying": "y", "range": [0, 1], "visible": false, "fixedrange": true});
            }
        }
    }

    /// An upright line at `x`.
    pub(super) fn rule(&mut self, x: Value, colour: &str) {
        let line = json!({"color": colour, "width": 1, "dash": "2px,3px"});
        let rule = json!({"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line});
        self.decorate("shapes", rule);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.traces.iter().all(|trace| trace["yaxis"] == "y2")
    }

    /// With its title and a note on how to read it, or with `if_empty` in its place.
    pub(super) fn figure(&self, title: &str, note: &str, if_empty: &str) -> Markup {
        // With no "<" in it, nothing in the JSON can end the element that holds it.
        let figure = json!({"data": self.traces, "layout": self.layout});
        let figure = figure.to_string().replace('<', "\\u003c");
        html! {
            figure {
                figcaption { h3 { (title) } @if !self.is_empty() { p.note { (note) } } }
                @if self.is_empty() {
                    p.empty { (if_empty) }
                } @else {
                    div.chart role="img" aria-label=(title) data-over-time[self.is_over_time] {}
                    script type="application/json" { (PreEscaped(figure)) }
                }
            }
        }
    }
}

pub(super) fn value_axis(unit: Option<&str>) -> Value {
    let unit = words::unit(unit);
    let space = if ["", "%", "/s"].contains(&unit) { "" } else { " " };
    json!({
        "ticksuffix": format!("{space}{}", text(unit)), "hoverformat": ",.4~r", "fixedrange": true,
        "exponentformat": if space.is_empty() { "SI" } else { "none" }, "separatethousands": true,
    })
}

/// For changes in percent.
fn change_axis() -> Value {
    json!({
        "ticksuffix": "%", "labelalias": {"+0%": "0"}, "tickformat": "+~g", "hoverformat": "+.1f",
        "zeroline": true, "fixedrange": true,
    })
}

/// Users' text for plotly, which reads tags, entities, `%{templates}` and `$TeX$` in any label.
pub(super) fn text(raw: &str) -> String {
    let mut escaped = String::with_capacity(raw.len());
    for letter in raw.chars() {
        match letter {
            '&' | '<' | '>' | '{' | '$' => escaped += &format!("&#{};", u32::from(letter)),
            _ => escaped.push(letter),
        }
    }
    escaped
}

/// plotly would show a number of milliseconds in the browser's time zone.
pub(super) fn date(time: i64) -> String {
    time_of(time).format("%Y-%m-%d %H:%M:%S%.f").to_string()
}

/// Five digits are more than a screen shows.
pub(super) fn short(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_neither_markup_to_the_page_nor_to_plotly() {
        let mut chart = Chart::over_time(Span { from: 0, to: 9 }, Some("</script>"));
        chart.line("<b>db</b> & %{x}", PATCHED, &[(0, 1.0)]);
        let page = chart.figure("", "", "").into_string();
        assert!(page.contains("&#60;b&#62;db&#60;/b&#62; &#38; %&#123;x}"), "{page}");
        assert_eq!(page.matches("</script>").count(), 1);
    }

    #[test]
    fn any_number_of_events_makes_a_bounded_number_of_marks() {
        let span = Span { from: 0, to: 60_000 };
        let event =
            |time: i64| Marker { time: 6 * time, kind: MarkerKind::Patch, text: "db".into() };
        let mut chart = Chart::over_time(span, None);
        chart.mark(&(0..10_000).map(event).collect::<Vec<_>>(), span);
        assert_eq!(chart.traces[0]["x"].as_array().unwrap().len(), 60);
        assert!(chart.is_empty());
    }
}
