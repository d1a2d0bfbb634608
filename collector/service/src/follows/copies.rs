//! Which labels only tell copies of one series apart, as the two servers of an HA pair make them.
//!
//! Taking two real senders for copies would hide one of them, which is worse than counting a copy
//! twice. So copies must be in step: none is behind where another was a few minutes ago, in its
//! count or in its sum.

use std::collections::BTreeSet;

use patchwatch_store::Span;

use super::latency::MOST_SAMPLES;
use crate::promql::{Prometheus, QueryError, Steps, is_name};

/// Besides those that end in `replica`, these may say only who scraped a series, and by which route.
const SCRAPER_LABELS: [&str; 6] =
    ["job", "service", "prometheus", "prometheus_pod", "monitor", "scraper"];
/// A copy whose server has died keeps its last value for five minutes.
const IN_STEP_WITHIN: &str = "7m";

/// The selectors of a histogram's running totals.
pub(super) enum Totals {
    Classic { count: String, sum: String },
    Native(String),
}

/// With commas, as a query writes them.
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
    // A replica that lags is still a copy. Jobs that differ anywhere are senders of their own.
    let are_replicas = wider.difference(known).all(|label| names_a_replica(label));
    // Senders that started minutes ago cannot be far apart yet, but their means can.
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
