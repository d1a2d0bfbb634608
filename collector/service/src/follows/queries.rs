//! The PromQL that gives exact counts.
//!
//! `increase` extrapolates, so its results do not add up to what an application counted. These take
//! each series' last sample in a window less its last sample before it, and then sum by host.

use crate::Result;
use crate::error::require;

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

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Selector {
    pub(super) fn named(name: &str) -> Self {
        Self { name: name.into(), matchers: Vec::new() }
    }

    /// `text` may have matchers of its own, and `more` are added to them.
    pub(super) fn parse(text: &str, more: Option<&str>) -> Result<Self> {
        let (name, own) = text.trim().split_once('{').unwrap_or((text.trim(), ""));
        require(
            is_name(&name.replace(':', "_")),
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
        let pattern = serde_json::Value::from(format!("\\[?({})\\]?(:[0-9]+)?", hosts.join("|")));
        self.and(&format!("{label}=~{pattern}"))
    }

    pub(super) fn and(&self, matcher: &str) -> Self {
        let mut narrowed = self.clone();
        narrowed.matchers.push(matcher.into());
        narrowed
    }

    pub(super) fn text(&self, suffix: &str) -> String {
        format!("{}{suffix}{{{}}}", self.name, self.matchers.join(","))
    }
}

impl Window {
    /// A counter's rise, through a reset or the start of a series.
    pub(super) fn counter(self, by: &str, series: &str) -> String {
        let (now, previous) = (self.last(series), self.previous(series));
        let [top, first] =
            ["max", "min"].map(|end| format!("{end}_over_time({series}[{}ms])", self.width_ms));
        sum_across_reset(
            by,
            &format!("{top} - ({previous} or {first})"),
            &format!("{now} < {top} or {now} < {previous}"),
        )
    }

    /// The same of a native histogram's `count` or `sum`. What a process counted in the window in
    /// which it ended is lost, since older servers take no histogram's last or greatest over time.
    pub(super) fn native(self, by: &str, series: &str, part: &str) -> String {
        let (Self { width_ms, lookback_ms }, total) = (self, format!("histogram_{part}({series})"));
        let now = format!("({total} and count_over_time({series}[{width_ms}ms]))");
        let previous =
            format!("last_over_time({total}[{lookback_ms}ms:{width_ms}ms] offset {width_ms}ms)");
        sum_across_reset(by, &format!("{now} - {previous}"), &format!("{now} < {previous}"))
    }

    /// Each series' change, which is negative across a reset. It costs Prometheus a third of [`Self::counter`].
    pub(super) fn change(self, series: &str) -> String {
        format!("{} - {}", self.last(series), self.previous(series))
    }

    fn last(self, series: &str) -> String {
        format!("last_over_time({series}[{}ms])", self.width_ms)
    }

    fn previous(self, series: &str) -> String {
        format!("last_over_time({series}[{}ms] offset {}ms)", self.lookback_ms, self.width_ms)
    }
}

/// Adds what was counted before any reset to what was counted since. The label keeps the two apart.
fn sum_across_reset(by: &str, before: &str, since: &str) -> String {
    format!(
        r#"sum by ({by}) (clamp_min({before}, 0) or label_replace({since}, "patchwatch_part", "reset", "", ""))"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_name_stays_text_in_a_selector() {
        let selector = Selector::parse(r#"t{job="a",}"#, Some(r#"{op="get"}"#)).unwrap();
        let text = selector.of_hosts("host", [r#"a.b"}"#, "c"].into_iter()).text("_sum");
        assert_eq!(text, r#"t_sum{job="a",op="get",host=~"\\[?(a\\.b\\\"\\}|c)\\]?(:[0-9]+)?"}"#);
    }
}
