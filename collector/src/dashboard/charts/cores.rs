//! A heat map of how busy each core was.

use std::collections::{BTreeMap, BTreeSet};

use maud::Markup;
use patchwatch_analysis::span_in_words;
use patchwatch_proto::Measurements;
use patchwatch_store::Span;
use patchwatch_summary::floor;
use serde_json::json;

use super::{Chart, date};

/// For one host, a cell holds its highest reading, so that a short overload shows in any range.
/// For several it holds their mean, which shows what they have in common.
pub(in crate::dashboard) struct Cores {
    span: Span,
    row_ms: i64,
    width: i64,
    is_one_host: bool,
    /// A sum, and the weight to divide it by.
    cells: BTreeMap<(u32, i64), (f64, f64)>,
}

const COLUMNS: i64 = 160;
const MOST_CORES: usize = 256;

impl Cores {
    /// `row_ms` is how much time each measurement covers.
    pub(in crate::dashboard) fn new(span: Span, row_ms: i64, is_one_host: bool) -> Self {
        let rows = span.length() / row_ms.max(1) / COLUMNS + 1;
        Self { span, row_ms, width: rows * row_ms.max(1), is_one_host, cells: BTreeMap::new() }
    }

    pub(in crate::dashboard) fn add(&mut self, start: i64, sums: &Measurements) {
        for core in &sums.cpus {
            if let Some(shares) = core.shares() {
                let cell = self.cells.entry((core.cpu, floor(start, self.width))).or_default();
                let weight = sums.millis.max(1) as f64;
                *cell = match self.is_one_host {
                    true => (cell.0.max(shares.busy_pct), 1.0),
                    false => (cell.0 + weight * shares.busy_pct, cell.1 + weight),
                };
            }
        }
    }

    pub(in crate::dashboard) fn figure(&self) -> Markup {
        let note = match self.is_one_host {
            true if self.width == self.row_ms => {
                format!("Percent busy. A cell is {}.", span_in_words(self.width))
            }
            true => format!(
                "Percent busy, in the busiest {} of each cell.",
                span_in_words(self.row_ms).trim_start_matches("1 ")
            ),
            false => "Percent busy, on the average host.".into(),
        };
        let all: BTreeSet<_> = self.cells.keys().map(|(core, _)| *core).collect();
        let cores: Vec<_> = all.iter().take(MOST_CORES).collect();
        let starts = floor(self.span.from, self.width)..self.span.to;
        let starts: Vec<_> = starts.step_by(self.width as usize).collect();
        let row = |core: &&u32| -> Vec<_> {
            let cell = |start: &i64| {
                self.cells.get(&(**core, *start)).map(|(sum, weight)| (sum / weight).round() as u8)
            };
            starts.iter().map(cell).collect()
        };
        let names: Vec<_> = cores.iter().map(|core| format!("core {core}")).collect();
        let mut chart = Chart::over_time(self.span, None)
            .set("yaxis", json!({"type": "category", "autorange": "reversed", "showgrid": false, "fixedrange": true, "nticks": 9}))
            .set("hovermode", "closest")
            .set("xaxis.showspikes", false)
            .set("showlegend", false)
            .set("margin.t", 8);
        if !cores.is_empty() {
            // With no gap at all, plotly would set a style attribute, which the policy forbids.
            let gap = if cores.len() <= 32 { 1.0 } else { 0.01 };
            let edges = starts.iter().copied().chain(starts.last().map(|last| last + self.width));
            chart.add(json!({
                "type": "heatmap", "x": edges.map(date).collect::<Vec<_>>(), "y": names,
                "z": cores.iter().map(row).collect::<Vec<_>>(), "zmin": 0, "zmax": 100,
                "ygap": gap, "hoverongaps": false,
                "colorscale": [[0, "--heat-0"], [0.5, "--heat-1"], [0.8, "--heat-2"], [1, "--heat-3"]],
                "colorbar": {"thickness": 8, "outlinewidth": 0, "ticksuffix": "%", "ypad": 0, "dtick": 25},
                "hovertemplate": "%{y}: %{z}% busy<br>%{x}<extra></extra>",
            }));
        }
        let cut = if all.len() > MOST_CORES {
            format!(" The first {MOST_CORES} cores.")
        } else {
            String::new()
        };
        chart.figure("Each core", &format!("{note}{cut}"), "No core was measured in this range.")
    }
}
