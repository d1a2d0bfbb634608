//! Formats counts, lists and amounts, so that stored and rendered sentences write them in the same way.

use patchwatch_summary::{Labels, Metric, label, names};

/// How many names a sentence lists.
const NAMES_SHOWN: usize = 5;

/// "1,200".
pub fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    let (start, mut at) = (usize::from(text.starts_with('-')), text.len());
    while at > start + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// "1 host", "1,200 hosts".
pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// "and 3 more", if a list of `all` was cut to `shown`.
pub fn more(all: usize, shown: usize) -> Option<String> {
    (all > shown).then(|| format!("and {} more", grouped(all - shown)))
}

/// Joins up to `most` of `names`, and says how many of the total, `all`, are not shown. `names` may already be cut.
pub fn list(names: &[impl AsRef<str>], most: usize, all: usize) -> String {
    let shown: Vec<_> = names.iter().take(most).map(AsRef::as_ref).collect();
    more(all, shown.len()).iter().fold(shown.join(", "), |text, more| text + " " + more)
}

/// The first few, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    some_among(names, names.len())
}

/// Like [`some_of`], for `names` that may be only the start of a list of `all` names.
pub fn some_among(names: &[impl AsRef<str>], all: usize) -> String {
    list(names, NAMES_SHOWN, all)
}

/// A cohort's display name, made of its labels' values. The label that marks it as simulated is shown elsewhere.
pub fn cohort_name(labels: &Labels) -> String {
    let named = labels.iter().filter(|(name, _)| *name != label::SIMULATED);
    let values: Vec<_> = named.map(|(_, value)| value.as_str()).collect();
    if values.is_empty() { "unlabelled hosts".into() } else { values.join(" / ") }
}

/// "p50 latency", for a table or a chart. A metric of the user's own keeps its name.
pub fn metric_label(metric: &str) -> String {
    match (metric.strip_prefix("latency_"), metric.strip_prefix("canary_")) {
        _ if Metric::named(metric).is_none() => metric.to_owned(),
        (Some(statistic), _) => format!("{statistic} latency"),
        (_, Some(timed)) => format!("{} benchmark", timed.replace("vm_", "VM_").replace('_', " ")),
        _ => metric.replace("cpu_", "CPU_").replace('_', " "),
    }
}

/// "mean latency of redis", for a sentence.
pub fn metric_name(metric: &str, stream: Option<&str>) -> String {
    let words = match metric {
        names::LATENCY_P50 => "median latency",
        names::CPU_BUSY => "CPU",
        names::FAILURE_SHARE => "the share of errors and timeouts",
        names::SLOWEST_DISK_LATENCY => "the slowest disk's latency",
        names::DISK_STALL => "the share of time stalled on disks",
        names::MAJOR_FAULTS => "the rate of major page faults",
        names::RECLAIMED_PAGES => "the rate of reclaimed pages",
        names::TCP_RETRANSMITS => "the share of TCP segments retransmitted",
        names::REPLICATION_STOPPED => "the share of time with replication stopped",
        other => &metric_label(other),
    };
    of_stream(words, stream)
}

/// Only a word of the product's own gets a capital: "Mean latency", but "p99" and a file's "runtime_s".
pub fn capitalised(mut words: String) -> String {
    let first = words.split(' ').next().unwrap_or_default();
    if ["mean", "median", "the", "throughput", "replication", "disk"].contains(&first) {
        words[..1].make_ascii_uppercase();
    }
    words
}

/// "0.05%", "310 us": three digits or so, and the unit.
pub fn amount(value: f64, unit: Option<&str>) -> String {
    let digits = match value.abs() {
        10.0.. | 0.0 => 0,
        1.0.. => 1,
        _ => 2,
    };
    let number = if digits == 0 { grouped(value.round()) } else { format!("{value:.digits$}") };
    match unit {
        Some("%") => number + "%",
        Some(unit) => format!("{number} {unit}"),
        None => number,
    }
}

/// "latency_p50 of redis".
pub fn of_stream(metric: &str, stream: Option<&str>) -> String {
    stream.map_or_else(|| metric.to_owned(), |stream| format!("{metric} of {stream}"))
}

/// "latency_p50 of redis as primary".
pub fn in_role(what: String, role: Option<&str>) -> String {
    role.iter().fold(what, |what, role| format!("{what} as {role}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_list_says_how_much_is_missing() {
        assert_eq!(list(&["a", "b", "c"], 2, 1203), "a, b and 1,201 more");
        assert_eq!(some_of(&["a", "b"]), "a, b");
        assert_eq!((grouped(-123_456), count(1, "host")), ("-123,456".into(), "1 host".into()));
    }

    #[test]
    fn metrics_are_named_in_plain_words() {
        let names = ["latency_mean", "canary_vm_exit", "cpu_per_request", "runtime_s"];
        assert_eq!(
            names.map(|name| metric_name(name, None)),
            ["mean latency", "VM exit benchmark", "CPU per request", "runtime_s"]
        );
    }
}
