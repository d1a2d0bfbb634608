//! Figures, times and names as text, Markdown and HTML all write them.

use chrono::{DateTime, Utc};
pub(super) use patchwatch_analysis::cohort_name as cohort;
use patchwatch_analysis::words::metric_label;
pub(super) use patchwatch_analysis::words::{
    count, grouped, in_role, list, more, of_stream, some_among,
};
use patchwatch_analysis::{Decision, Impact, Verdict, span_in_words};
use patchwatch_proto::MitigationState;
use patchwatch_service::Labels;
use patchwatch_service::fleet::HostStatus;

/// Stands for a figure that is missing.
pub(super) const NONE: &str = "–";

pub(super) fn metric(name: &str, stream: Option<&str>) -> String {
    of_stream(&metric_label(name), stream)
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
    // With two runs a side, an interval can reach absurdly far.
    format!(
        "{} to {}",
        signed(low),
        if high < 1e4 || low >= 1e4 { signed(high) } else { "over +10000".into() }
    )
}

fn signed(value: f64) -> String {
    if value.abs() < 0.05 { "0.0".into() } else { format!("{value:+.1}") }
}

/// What an impact was compared with, and how much more data it needs.
pub(super) fn pooled(impact: &Impact) -> Option<String> {
    let pooled = impact.pooled.as_ref()?;
    Some(format!(
        "Pooled over like cohorts ({}), which is no verdict on this one: {} ({}).",
        some_among(&pooled.cohorts, pooled.count),
        percent(pooled.change_pct),
        interval(pooled.interval_pct)
    ))
}

pub(super) fn basis(impact: &Impact) -> String {
    let needs = impact.needs_seconds.map(|seconds| {
        let millis = i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1000);
        format!("needs about {} more", span_in_words(millis))
    });
    impact.compared_with.iter().cloned().chain(needs).collect::<Vec<_>>().join("; ")
}

/// What a verdict's line says where nothing told which way is better.
pub(super) fn assumed_direction(metric: &str) -> String {
    let is_plain = metric.chars().all(|c| c.is_alphanumeric() || c == '_');
    let name =
        if is_plain { metric.into() } else { format!("'{}'", metric.replace('\'', "'\\''")) };
    format!("lower is assumed to be better; else give --higher-is-better={name}")
}

/// With four digits that count, in the file's own unit, to hold against what its program printed.
pub(super) fn precise(value: f64, unit: Option<&str>) -> String {
    let decimals = (3.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
    let decimals = if value.fract() == 0.0 { 0 } else { decimals };
    match unit {
        Some("1/s") => format!("{value:.decimals$}/s"),
        Some(unit) => format!("{value:.decimals$} {unit}"),
        None => format!("{value:.decimals$}"),
    }
}

/// The `most` largest of some changes, in time order. `key` gives each one's size and time.
pub(super) fn largest<T, K: Ord>(all: &[T], most: usize, key: impl Fn(&T) -> (f64, K)) -> Vec<&T> {
    let mut shown: Vec<_> = all.iter().collect();
    shown.sort_by(|a, b| key(b).0.abs().total_cmp(&key(a).0.abs()));
    shown.truncate(most);
    shown.sort_by_key(|one| key(one).1);
    shown
}

/// A series of a file, by its labels' values and its metric.
pub(super) fn series(labels: &Labels, name: &str) -> String {
    let metric = metric(name, None);
    if labels.is_empty() { metric } else { format!("{}: {metric}", cohort(labels)) }
}

pub(super) fn decision(decision: Decision) -> &'static str {
    match decision {
        Decision::Pass => "pass",
        Decision::Fail => "fail",
        Decision::Unknown => "not yet known",
    }
}

/// The verdicts in a sentence. `impacts` are worst first.
pub(super) fn summary(impacts: &[&Impact]) -> String {
    let counted =
        |wanted: &[Verdict]| impacts.iter().filter(|i| wanted.contains(&i.verdict)).count();
    let (hurt, all) = (counted(&[Verdict::Regression]), count(impacts.len(), "cohort"));
    let open = counted(&[Verdict::Inconclusive, Verdict::InsufficientData]);
    let rest = if open > 0 { format!(" {open} cannot be judged yet.") } else { String::new() };
    let Some(worst) = impacts.first() else {
        return "No host or imported series has had this patch yet.".into();
    };
    let size = format!(
        "{} {}",
        in_role(metric(&worst.metric, None), worst.role.as_deref()),
        percent(worst.change_pct.unwrap_or_default())
    );
    match (hurt, cohort(&worst.cohort)) {
        _ if open == impacts.len() => "No cohort can be judged yet.".into(),
        (0, _) => format!("No regression in {all}.{rest}"),
        (1, name) if impacts.len() == 1 => format!("A regression on {name}: {size}."),
        (1, name) => format!("A regression in 1 of {all}, {name}: {size}.{rest}"),
        (_, name) => format!("Regressions in {hurt} of {all}. The worst is {name}: {size}.{rest}"),
    }
}

/// The flaws to which a host is wholly or partly exposed, and those of which its kernel cannot tell.
pub(super) fn flaws(host: &HostStatus) -> (Vec<&str>, Vec<&str>) {
    let named = |is_unknown: bool| {
        let open = host.mitigations.iter().filter(|(_, flaw)| flaw.state.may_be_exposed());
        open.filter(|(_, flaw)| (flaw.state == MitigationState::Unknown) == is_unknown)
            .map(|(name, _)| name.as_str())
            .collect()
    };
    (named(false), named(true))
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
        assert_eq!([-0.04, -3.26, 5.0].map(percent), ["0.0%", "-3.3%", "+5.0%"]);
    }
}
