//! A latency distribution before and after a patch.

use std::collections::BTreeMap;

use maud::{Markup, html};
use patchwatch_proto::Histogram;
use patchwatch_service::overview::BeforeAndAfter;
use serde_json::{Value, json};

use super::{Chart, PATCHED, Pen, UNPATCHED, short};
use crate::render::words;

/// Each holds a whole number of a histogram's buckets, whose width doubles at each power of two.
const BINS_PER_OCTAVE: f64 = 8.0;

pub(crate) fn distribution(
    BeforeAndAfter { timings: [before, after], hosts }: &BeforeAndAfter,
) -> Markup {
    let note = format!(
        "Share of requests on {}, as measured: load is not allowed for.",
        words::count(*hosts, "patched host")
    );
    let quantiles = [0.5, 0.9, 0.99, 0.999];
    let both = before.quantiles_us(quantiles).zip(after.quantiles_us(quantiles));
    let ends = [before, after].into_iter().filter_map(|one| one.quantiles_us([0.0005, 0.9995]));
    let ends: Vec<_> = ends.flatten().map(|us| us.max(0.01).log10()).collect();
    let low = ends.iter().copied().fold(f64::MAX, f64::min) - 0.05;
    let high = ends.iter().copied().fold(f64::MIN, f64::max) + 0.05;
    let multiples: &[f64] = if high - low > 2.5 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let ticks = (-1..9).flat_map(|power| multiples.iter().map(move |m| m * 10_f64.powi(power)));
    let ticks: Vec<_> = ticks.collect();
    let label =
        |us: &f64| if *us >= 1000.0 { format!("{} ms", us / 1000.0) } else { format!("{us} µs") };
    let mut chart = Chart::new(
        json!({"type": "log", "range": [low, high], "tickvals": ticks, "ticktext": ticks.iter().map(label).collect::<Vec<_>>(), "hoverformat": ",.3~r", "ticksuffix": " µs"}),
        json!({"ticksuffix": "%", "hoverformat": ".2f", "rangemode": "tozero", "fixedrange": true}),
    );
    if both.is_some() {
        chart.add(curve("before", UNPATCHED, "--unpatched-wash", before));
        chart.add(curve("after", PATCHED, "--patched-wash", after));
    }
    let us = |value: f64| words::amount(value, Some("us"));
    html! {
        div {
            (chart.figure("Latency before and after", &note, "No patched host has histograms on both sides of its patch."))
            @if let Some((before, after)) = both {
                table.compact {
                    thead { tr { th {} @for name in ["p50", "p90", "p99", "p99.9"] { th.number { (name) } } } }
                    tr { td { "before" } @for value in before { td.number { (us(value)) } } }
                    tr { td { "after" } @for value in after { td.number { (us(value)) } } }
                }
            }
        }
    }
}

/// The percentage of requests in each eighth of an octave.
fn curve(name: &str, pen: Pen, wash: &str, timings: &Histogram) -> Value {
    let mut bins = BTreeMap::<i64, f64>::new();
    for (us, count) in timings.buckets() {
        let nanos = (1000.0 * us).max(1.0);
        let octave = nanos.log2().floor();
        let bin = BINS_PER_OCTAVE * (octave + nanos / octave.exp2() - 1.0);
        *bins.entry(bin as i64).or_default() += 100.0 * count as f64 / timings.count() as f64;
    }
    let edge = |bin: i64| {
        let octaves = bin as f64 / BINS_PER_OCTAVE;
        octaves.floor().exp2() * (1.0 + octaves.fract()) / 1000.0
    };
    let [first, last] =
        [bins.first_key_value(), bins.last_key_value()].map(|end| end.map_or(0, |e| *e.0));
    let point = |bin: i64| {
        let (from, to) = (edge(bin), edge(bin + 1));
        let share = bins.get(&bin).unwrap_or(&0.0) / (BINS_PER_OCTAVE * (to / from).log2());
        (short((from * to).sqrt()), short(share))
    };
    let (x, y): (Vec<_>, Vec<_>) = ((first - 1).max(0)..=last + 1).map(point).unzip();
    json!({
        "name": name, "x": x, "y": y, "mode": "lines", "fill": "tozeroy", "fillcolor": wash,
        "line": {"color": pen.colour, "dash": pen.dash, "width": 1.5},
    })
}
