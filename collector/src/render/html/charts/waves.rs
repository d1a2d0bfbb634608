//! How far a rollout has come, wave by wave.

use maud::{Markup, html};
use patchwatch_service::{Span, time_of};
use patchwatch_summary::MINUTE;
use serde_json::json;

use super::{Chart, PATCHED, date};
use crate::render::words;

const MOST_STAIRS: usize = 400;

/// A chart and a table. `reached` holds, for each host, when it was patched and when rolled back.
pub(crate) fn waves(reached: &[(i64, Option<i64>)], total: usize, until: i64) -> (Markup, Markup) {
    let mut arrivals: Vec<_> = reached.iter().map(|(time, _)| *time).collect();
    arrivals.sort_unstable();
    let undone = reached.iter().filter_map(|(_, undone)| Some(((*undone)?, -1)));
    let mut moves: Vec<(i64, i64)> = arrivals.iter().map(|time| (*time, 1)).chain(undone).collect();
    moves.sort_unstable();
    let (first, last) = (moves.first().map_or(0, |m| m.0), moves.last().map_or(0, |m| m.0));
    let margin = ((until.max(last) - first) / 12).max(MINUTE);
    let span = Span { from: first - margin, to: if until > last { until } else { last + margin } };

    let (mut stairs, mut patched) = (vec![(span.from, 0)], 0);
    for some in moves.chunks(moves.len().div_ceil(MOST_STAIRS).max(1)) {
        patched += some.iter().map(|(_, change)| change).sum::<i64>();
        stairs.push((some[some.len() - 1].0, patched));
    }
    stairs.push((span.to, patched));
    let top = total.max(reached.len()) as f64;
    let mut chart = Chart::new(
        json!({"type": "date", "hoverformat": "%b %-d %H:%M UTC"}),
        json!({"range": [0.0, 1.05 * top], "tickformat": ",d", "dtick": (top / 4.0).ceil(), "fixedrange": true}),
    );
    if !moves.is_empty() {
        let (x, y): (Vec<_>, Vec<_>) =
            stairs.iter().map(|(time, count)| (date(*time), *count)).unzip();
        chart.add(json!({
            "name": "hosts patched", "x": x, "y": y, "mode": "lines", "fill": "tozeroy",
            "fillcolor": "--patched-wash", "line": {"color": PATCHED.colour, "shape": "hv", "width": 1.5},
        }));
    }
    let chart = chart.set("showlegend", false).set("margin.t", 8);
    let figure = chart.figure(
        "Progress by wave",
        "Hosts that have the patch, UTC.",
        "No named host has had this patch.",
    );
    let table = html! {
        @if !arrivals.is_empty() {
            table.compact {
                thead { tr { th { "Wave" } th { "Began" } th.number { "Hosts" } th.number { "So far" } } }
                @for (at, wave) in patchwatch_analysis::waves(&arrivals, |time| *time).enumerate() {
                    @let so_far = arrivals.partition_point(|time| *time <= wave[wave.len() - 1]);
                    tr {
                        td { (at + 1) }
                        td { (words::stamp(time_of(wave[0]))) }
                        td.number { (words::grouped(wave.len())) }
                        td.number { (format!("{:.0}%", 100.0 * so_far as f64 / top)) }
                    }
                }
            }
        }
    };
    (figure, table)
}
