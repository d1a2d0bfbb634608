//! The PromQL that gives exact counts.
//!
//! `increase` extrapolates, so its results do not add up to what an application counted. These take
//! each series' last sample in a window less its last sample before it, and then sum by host.

use crate::Result;
use crate::error::require;
use crate::promql::{NAME, is_name};

/// A metric's name, and its label matchers without their braces.
#[derive(Clone)]
pub(super) struct Selector {
    pub(super) name: String,
    matchers: Vec<String>,
}

/// A window that ends at each step, and how far before it a series' previous sample may lie.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) width_ms: i64,
    pub(super) lookback_ms: i64,
}

/// Writes the queries for one window.
#[derive(Clone, Copy)]
pub(super) struct Rises<'a> {
    pub(super) window: Window,
    /// The labels to sum by, with commas.
    pub(super) by: &'a str,
    /// The labels that tell copies of one series apart, with commas.
    pub(super) copies: &'a str,
    /// A PromQL filter that keeps only the new series which started at zero. With `None`, no new series is counted.
    pub(super) born: Option<&'a str>,
}

impl Selector {
    pub(super) fn named(name: &str) -> Self {
        Self { name: name.into(), matchers: Vec::new() }
    }

    /// `text` may have matchers of its own, and `more` are added to them.
    pub(super) fn parse(text: &str, more: Option<&str>) -> Result<Self> {
        let (name, own) = text.trim().split_once('{').unwrap_or((text.trim(), ""));
        require(
            is_name(&name.replace([':', '.'], "_")),
            format!("{name:?} is no metric's name; give any other PromQL as a query"),
        )?;
        let bare = |matchers: &str| matchers.trim_matches(['{', '}', ',', ' ']).to_owned();
        let matchers =
            [own].into_iter().chain(more).map(bare).filter(|matchers| !matchers.is_empty());
        Ok(Self { name: name.into(), matchers: matchers.collect() })
    }

    /// Only the series whose `label` is one of `hosts`, with any port.
    pub(super) fn of_hosts<'a>(&self, label: &str, hosts: impl Iterator<Item = &'a str>) -> Self {
        let escape = |c: char| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]);
        let hosts =
            Vec::from_iter(hosts.map(|host| String::from_iter(host.chars().flat_map(escape))));
        // A JSON string is a PromQL string too.
        let pattern =
            serde_json::Value::from(format!("([a-z]+://)?\\[?({})\\]?(:[0-9]+)?", hosts.join("|")));
        self.and(&format!("{label}=~{pattern}"))
    }

    pub(super) fn and(&self, matcher: &str) -> Self {
        let mut narrowed = self.clone();
        narrowed.matchers.push(matcher.into());
        narrowed
    }

    pub(super) fn text(&self, suffix: &str) -> String {
        match self.name.contains('.') {
            true => format!("{{{NAME}=\"{}{suffix}\",{}}}", self.name, self.matchers.join(",")),
            false => format!("{}{suffix}{{{}}}", self.name, self.matchers.join(",")),
        }
    }
}

impl Window {
    /// A query for those of `series` that have samples both in the window and before it.
    pub(super) fn continuing(self, series: &str) -> String {
        let Self { width_ms, lookback_ms } = self;
        format!(
            "(count_over_time({series}[{width_ms}ms]) and count_over_time({series}[{lookback_ms}ms] offset {width_ms}ms))"
        )
    }
}

impl Rises<'_> {
    /// A query for a counter's increase in the window. It handles resets and new series.
    pub(super) fn counter(self, series: &str) -> String {
        let [now, top, first] = ["last", "max", "min"].map(|end| self.in_window(end, series));
        let previous = self.previous(series);
        self.sum(
            &format!("{top} - ({previous} or {first})"),
            &format!("{now} < {top} or {now} < {previous}"),
            &format!("{first} unless {previous}"),
        )
    }

    /// Like [`Self::counter`], for a native histogram's `count` or `sum`. What a process counted in
    /// its last window is lost, because older servers cannot take the last or greatest value of a
    /// histogram over time. `except` is appended to the series.
    pub(super) fn native(self, (series, except): (&str, &str), part: &str) -> String {
        let Window { width_ms, lookback_ms } = self.window;
        let total = format!("histogram_{part}({series}){except}");
        let now =
            self.once("max", format!("({total} and count_over_time({series}[{width_ms}ms]))"));
        let all = self.once("max", format!("({total})"));
        let previous =
            format!("last_over_time({all}[{lookback_ms}ms:{width_ms}ms] offset {width_ms}ms)");
        self.sum(
            &format!("{now} - {previous}"),
            &format!("{now} < {previous}"),
            &format!("{now} unless {previous}"),
        )
    }

    /// The rise of series that were not reset. It costs Prometheus a third of [`Self::counter`].
    pub(super) fn change(self, series: &str) -> String {
        let (now, previous) = (self.in_window("last", series), self.previous(series));
        format!("sum by ({}) (clamp_min({now} - {previous}, 0))", self.by)
    }

    fn in_window(self, which: &str, series: &str) -> String {
        let of_copies = if which == "min" { "min" } else { "max" };
        self.once(of_copies, format!("{which}_over_time({series}[{}ms])", self.window.width_ms))
    }

    fn previous(self, series: &str) -> String {
        let Window { width_ms, lookback_ms } = self.window;
        let within = |millis| {
            self.once("max", format!("last_over_time({series}[{millis}ms] offset {width_ms}ms)"))
        };
        match self.copies {
            "" => within(lookback_ms),
            // Prefer recent samples. Otherwise a copy that stopped before a reset would look like the latest.
            _ => format!("({} or {})", within(width_ms), within(lookback_ms)),
        }
    }

    /// Reduces the copies of each series to one with `function`, so that they are counted once.
    fn once(self, function: &str, totals: String) -> String {
        match self.copies {
            "" => totals,
            copies => format!("{function} without ({copies}) ({totals})"),
        }
    }

    /// Adds up three parts: what was counted before any reset, since the reset, and by new series.
    /// A temporary label stops PromQL's `or` from dropping any of them.
    fn sum(self, before: &str, since: &str, new: &str) -> String {
        let part = |name: &str, query: &str| {
            format!(r#" or label_replace({query}, "patchwatch_part", "{name}", "", "")"#)
        };
        let new = self.born.map(|born| part("new", &format!("({new}){born}"))).unwrap_or_default();
        format!("sum by ({}) (clamp_min({before}, 0){}{new})", self.by, part("reset", since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_name_stays_text_in_a_selector() {
        let selector = Selector::parse(r#"t{job="a",}"#, Some(r#"{op="get"}"#)).unwrap();
        let text = selector.of_hosts("host", [r#"a.b"}"#, "c"].into_iter()).text("_sum");
        assert_eq!(
            text,
            r#"t_sum{job="a",op="get",host=~"([a-z]+://)?\\[?(a\\.b\\\"\\}|c)\\]?(:[0-9]+)?"}"#
        );
    }
}
