//! Which labels only tell copies of one series apart, as the two servers of an HA pair make them.
//!
//! Mistaking two real senders for copies would hide one of them, which is worse than counting a
//! copy twice. So series count as copies only if they keep pace: no count or sum may be behind the
//! value that another copy had a few minutes ago.

use std::collections::BTreeSet;

use patchwatch_store::Span;

use super::latency::MOST_SAMPLES;
use crate::promql::{Prometheus, QueryError, Steps, is_name};

/// Labels that may only say which server scraped a series, and by which route. So may any that end in `replica`.
const SCRAPER_LABELS: [&str; 6] =
    ["job", "service", "prometheus", "prometheus_pod", "monitor", "scraper"];
/// A copy whose server has died keeps its last value for five minutes.
const IN_STEP_WITHIN: &str = "7m";

/// The selectors of a histogram's running totals.
pub(super) enum Totals {
    Classic { count: String, sum: String },
    Native(String),
}

/// Finds the labels that only tell copies apart, and returns them joined by commas for use in a query.
pub(super) async fn labels(
    server: &mut Prometheus,
    totals: Totals,
    labels: &BTreeSet<String>,
    (span, steps): (Span, Steps),
) -> Result<String, QueryError> {
    let (Totals::Classic { count: series, .. } | Totals::Native(series)) = &totals;
    let mut suspects = Vec::new();
    for label in labels.iter().map(String::as_str).filter(|label| is_name(label)) {
        if (names_a_replica(label) || SCRAPER_LABELS.contains(&label))
            && server.label_values(label, series, span).await?.len() > 1
        {
            suspects.push(label);
        }
    }
    let step = steps.step * (steps.count() / 4).max(1);
    let few = Steps { first: steps.last - (steps.last - steps.first) / step * step, step, ..steps };

    // Copies may differ in several labels at once, and then in no label alone.
    let mut trials = Vec::from_iter(suspects.iter().map(|label| vec![*label]));
    trials.push(suspects.iter().copied().filter(|label| names_a_replica(label)).collect());
    trials.push(suspects);
    let (mut found, mut tried) = (BTreeSet::new(), BTreeSet::new());
    for trial in trials {
        let wider = BTreeSet::from_iter(found.iter().copied().chain(trial));
        if wider != found
            && tried.insert(wider.clone())
            && are_copies(server, &totals, (&found, &wider), few).await?
        {
            found = wider;
        }
    }
    Ok(joined(&found))
}

/// Whether leaving out the `wider` set of labels joins more series than `known` does, and only copies.
async fn are_copies(
    server: &mut Prometheus,
    totals: &Totals,
    (known, wider): (&BTreeSet<&str>, &BTreeSet<&str>),
    steps: Steps,
) -> Result<bool, QueryError> {
    let without = joined(wider);
    let across =
        |function: &str, series: &str| format!("{function} without ({without}) ({series})");
    let behind = |part: &str| {
        let now = totals.query(part, "");
        let earlier = across("max", &totals.query(part, &format!(" offset {IN_STEP_WITHIN}")));
        // After a restart, every copy is behind.
        format!("({} < {earlier} and {} >= {earlier})", across("min", &now), across("max", &now))
    };
    let apart = format!("({} or {})", behind("count"), behind("sum"));
    let count = totals.query("count", "");
    let groups = across("count", &format!("count without ({}) ({count})", joined(known))) + " > 1";
    let alike = format!("{} >= 0.8 * {}", across("min", &count), across("max", &count));
    let mut is_ever = async |query: String| {
        Ok::<_, QueryError>(!server.range(&query, steps, MOST_SAMPLES, |_| {}).await?.is_empty())
    };
    // Series that differ only in a replica label are copies even if one lags. With any other label,
    // one group that drifts apart shows that they are separate senders.
    let are_replicas = wider.difference(known).all(|label| names_a_replica(label));
    // Separate senders that started minutes ago may still have similar totals, so their means are compared too.
    let mean = format!("{} / {count}", totals.query("sum", ""));
    let unlike = match are_replicas {
        true => apart.clone(),
        false => format!("({apart} or {} < 0.98 * {})", across("min", &mean), across("max", &mean)),
    };
    let most = format!("2 * count(({alike} and {groups}) unless {unlike}) > count({groups})");
    Ok(is_ever(most).await?
        && (are_replicas || !is_ever(format!("count({apart} and {groups})")).await?))
}

impl Totals {
    /// `part` is `count` or `sum`.
    fn query(&self, part: &str, offset: &str) -> String {
        match self {
            Self::Classic { count, .. } if part == "count" => format!("{count}{offset}"),
            Self::Classic { sum, .. } => format!("{sum}{offset}"),
            Self::Native(series) => format!("histogram_{part}({series}{offset})"),
        }
    }
}

fn names_a_replica(label: &str) -> bool {
    label.trim_end_matches('_').ends_with("replica") && !label.contains("is_")
}

fn joined(labels: &BTreeSet<&str>) -> String {
    Vec::from_iter(labels.iter().copied()).join(",")
}
