//! Figures, times and names as pages write them.

use chrono::{DateTime, Utc};
pub(super) use patchwatch_analysis::cohort_name as cohort;
use patchwatch_analysis::span_in_words;

/// Stands for a figure that is missing.
pub(super) const NONE: &str = "–";

pub(super) fn metric(name: &str, stream: Option<&str>) -> String {
    let words = match name {
        "latency_mean" => "mean latency".into(),
        "latency_p50" => "p50 latency".into(),
        "latency_p99" => "p99 latency".into(),
        _ => name.replace("cpu_", "CPU_").replace('_', " "),
    };
    stream.map_or_else(|| words.clone(), |stream| format!("{words} of {stream}"))
}

pub(super) fn unit(name: Option<&str>) -> &str {
    match name {
        Some("us") => "µs",
        Some("1/s") => "/s",
        Some("1") | None => "",
        Some(name) => name,
    }
}

/// With three digits that count, in the unit that suits it.
pub(super) fn amount(value: f64, unit_name: Option<&str>) -> String {
    let (value, unit) = match unit_name {
        Some("us") if value.abs() >= 1e6 => (value / 1e6, "s"),
        Some("us") if value.abs() >= 1e4 => (value / 1e3, "ms"),
        _ => (value, unit(unit_name)),
    };
    let figure = match value.abs() {
        size if size >= 1e15 || (size > 0.0 && size < 1e-4) => format!("{value:.2e}"),
        size if size >= 99.95 => grouped(value.round() as i64),
        size if size >= 9.995 => format!("{value:.1}"),
        size if size >= 0.1 || size == 0.0 => format!("{value:.2}"),
        _ => format!("{value:.4}"),
    };
    let space = if ["", "%", "/s"].contains(&unit) { "" } else { "\u{a0}" };
    format!("{figure}{space}{unit}")
}

pub(super) fn percent(change: f64) -> String {
    format!("{}%", signed(change))
}

pub(super) fn interval([low, high]: [f64; 2]) -> String {
    format!("{} to {}", signed(low), signed(high))
}

fn signed(value: f64) -> String {
    if value.abs() < 0.05 { "0.0".into() } else { format!("{value:+.1}").replace('-', "−") }
}

pub(super) fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    let (start, mut at) = (usize::from(text.starts_with('-')), text.len());
    while at > start + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// "1 host", "1,200 hosts".
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub(super) fn stamp(time: DateTime<Utc>) -> String {
    time.format("%Y-%m-%d %H:%M").to_string()
}

pub(super) fn ago(time: DateTime<Utc>) -> String {
    format!("{} ago", span_in_words((Utc::now() - time).num_milliseconds()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_and_their_unit() {
        let us = |value| amount(value, Some("us")).replace('\u{a0}', " ");
        assert_eq!(
            [0.304, 48.26, 1234.5, 25e3].map(us),
            ["0.30 µs", "48.3 µs", "1,235 µs", "25.0 ms"]
        );
        assert_eq!((grouped(-123_456), grouped(999)), ("-123,456".into(), "999".into()));
        assert_eq!([-0.04, -3.26, 5.0].map(percent), ["0.0%", "−3.3%", "+5.0%"]);
    }
}
