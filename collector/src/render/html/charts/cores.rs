//! A heat map of how busy each core was.

use std::collections::BTreeSet;

use maud::Markup;
use patchwatch_analysis::span_in_words;
use patchwatch_service::measurements::CoreLoad;
use patchwatch_summary::floor;
use serde_json::json;

use super::{Chart, date};

const MOST_CORES: usize = 256;

pub(crate) fn figure(load: &CoreLoad) -> Markup {
    let note = match load.is_one_host {
        true if load.width == load.row_ms => {
            format!("Percent busy. A cell is {}.", span_in_words(load.width))
        }
        true => format!(
            "Percent busy, in the busiest {} of each cell.",
            span_in_words(load.row_ms).trim_start_matches("1 ")
        ),
        false => "Percent busy, on the average host.".into(),
    };
    let all: BTreeSet<_> = load.cells.keys().map(|(core, _)| *core).collect();
    let cores: Vec<_> = all.iter().take(MOST_CORES).collect();
    let starts = floor(load.span.from, load.width)..load.span.to;
    let starts: Vec<_> = starts.step_by(load.width as usize).collect();
    let row = |core: &&u32| -> Vec<_> {
        let cell = |start: &i64| {
            load.cells.get(&(**core, *start)).map(|(sum, weight)| (sum / weight).round() as u8)
        };
        starts.iter().map(cell).collect()
    };
    let names: Vec<_> = cores.iter().map(|core| format!("core {core}")).collect();
    let mut chart = Chart::over_time(load.span, None)
            .set("yaxis", json!({"type": "category", "autorange": "reversed", "showgrid": false, "fixedrange": true, "nticks": 9}))
            .set("hovermode", "closest")
            .set("xaxis.showspikes", false)
            .set("showlegend", false)
            .set("margin.t", 8);
    if !cores.is_empty() {
        // With no gap at all, plotly would set a style attribute, which the policy forbids.
        let gap = if cores.len() <= 32 { 1.0 } else { 0.01 };
        let edges = starts.iter().copied().chain(starts.last().map(|last| last + load.width));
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
