//! What a follow's subject turns out to be in some span of time: its forms, its hosts and its copies.

use std::collections::BTreeSet;

use patchwatch_analysis::words::some_of;
use patchwatch_proto::is_local;
use patchwatch_store::Span;

use super::copies::{self, Totals};
use super::latency::{self, Histograms, MOST_SAMPLES, Timings, target};
use super::queries::Selector;
use super::settings::{Settings, Subject};
use crate::promql::{HOST_LABELS, Prometheus, QueryError, Steps};

const MOST_TARGETS: usize = 20_000;
/// What a client's instrumentation calls the server. The labels of the series' own origin come after.
const SERVER_LABELS: [&str; 7] = [
    "server_address",
    "server.address",
    "net_peer_name",
    "net.peer.name",
    "db_host",
    "database_host",
    "server",
];
/// OpenTelemetry's label on the timings of requests that failed.
const ERROR_LABELS: [&str; 2] = ["error_type", "error.type"];

pub(super) struct Found {
    pub(super) host_label: String,
    /// The hosts as the label names them, without ports.
    pub(super) targets: BTreeSet<String>,
    /// Values of the label by which clients mean their own machine.
    pub(super) local: BTreeSet<String>,
    pub(super) form: Form,
}

pub(super) enum Form {
    Histograms(Histograms),
    /// A query cannot be narrowed to some hosts, so all its values are read at once.
    Values(Timings),
}

/// `None` if Prometheus has nothing of it in `span`. A query is evaluated at `steps`.
pub(super) async fn find(
    server: &mut Prometheus,
    settings: &Settings,
    span: Span,
    steps: Steps,
) -> Result<Option<Found>, QueryError> {
    let found = match &settings.subject {
        Subject::Query { latency, load } => {
            evaluate(server, settings, (latency, load.as_deref()), steps).await?
        }
        Subject::Histogram { timings, errors } => {
            let mut found = look_up(server, settings, (timings, errors), span, steps).await?;
            if found.is_none() && timings.name.contains('.') {
                // Most servers store OpenTelemetry's names with underscores.
                let mut plain = timings.clone();
                plain.name = plain.name.replace('.', "_");
                found = look_up(server, settings, (&plain, errors), span, steps).await?;
            }
            found
        }
    };
    match found {
        Some(Found { host_label, targets, .. }) if targets.len() > MOST_TARGETS => {
            Err(QueryError::Failed(format!(
                "the label {host_label} has over {MOST_TARGETS} values; give the one that names the database host as --host-label"
            )))
        }
        found => Ok(found),
    }
}

impl Found {
    pub(super) async fn read(
        &self,
        server: &mut Prometheus,
        targets: &[&str],
        when: (Steps, super::queries::Window),
    ) -> Result<Timings, QueryError> {
        match &self.form {
            Form::Histograms(histograms) => histograms.read(server, targets, when).await,
            Form::Values(all) => Ok(targets
                .iter()
                .filter_map(|one| Some(((*one).into(), all.get(*one)?.clone())))
                .collect()),
        }
    }
}

async fn look_up(
    server: &mut Prometheus,
    settings: &Settings,
    (timings, errors): (&Selector, &Option<Selector>),
    span: Span,
    steps: Steps,
) -> Result<Option<Found>, QueryError> {
    // A summary's quantiles have the bare name too.
    let [classic, native] = [timings.text("_count"), timings.and("quantile=\"\"").text("")];
    let (mut labels, mut present) = (BTreeSet::new(), Vec::new());
    for series in [&classic, &native] {
        let own = server.label_names(series, span).await?;
        present.extend((!own.is_empty()).then_some(series));
        labels.extend(own);
    }
    let Some(first) = present.first() else { return Ok(None) };
    for host_label in host_labels(settings, &labels) {
        let mut values = Vec::new();
        for series in &present {
            values.extend(server.label_values(host_label, series, span).await?);
        }
        let (local, targets) =
            split_local(host_label, values.iter().filter_map(|value| target(value)));
        if targets.is_empty() {
            continue;
        }
        let edges = server.label_names(&timings.text("_bucket"), span).await?;
        let totals = match *first == &native {
            true => Totals::Native(native.clone()),
            false => Totals::Classic { count: classic.clone(), sum: timings.text("_sum") },
        };
        let histograms = Histograms {
            timings: timings.clone(),
            errors: errors.clone(),
            host_label: host_label.into(),
            by: server.spell(host_label).await?,
            error_label: match ERROR_LABELS.into_iter().find(|label| labels.contains(*label)) {
                Some(label) => Some(server.spell(label).await?),
                None => None,
            },
            copies: copies::labels(server, totals, &labels, (span, steps)).await?,
            is_classic: present.contains(&&classic),
            is_native: present.contains(&&native),
            has_le: edges.contains("le"),
            has_vmrange: edges.contains("vmrange"),
            step_ms: settings.step_ms,
        };
        return Ok(Some(Found {
            host_label: host_label.into(),
            targets,
            local,
            form: Form::Histograms(histograms),
        }));
    }
    Err(no_host_label(&labels))
}

async fn evaluate(
    server: &mut Prometheus,
    settings: &Settings,
    (latency, load): (&str, Option<&str>),
    steps: Steps,
) -> Result<Option<Found>, QueryError> {
    let values = server.range(latency, steps, MOST_SAMPLES, |_| {}).await?;
    if values.is_empty() {
        return Ok(None);
    }
    let labels = values.keys().flat_map(|labels| labels.keys().cloned()).collect();
    let named =
        |label: &str| split_local(label, values.keys().filter_map(|all| target(all.get(label)?)));
    let label = host_labels(settings, &labels).into_iter().find(|label| !named(label).1.is_empty());
    let label = label.ok_or_else(|| no_host_label(&labels))?;
    let (mut read, mut is_repeated) = (Timings::new(), false);
    latency::add(&mut read, label, &values, |timed, mean| {
        is_repeated |= timed.sum.replace(mean).is_some()
    });
    if is_repeated {
        return Err(QueryError::Failed(format!(
            "the query gives a host several series; combine them with `sum by ({label})`"
        )));
    }
    if let Some(load) = load {
        let loads = server.range(load, steps, MOST_SAMPLES, |_| {}).await?;
        if !loads.keys().any(|labels| labels.contains_key(label)) {
            return Err(QueryError::Failed(format!(
                "the load query gives no series with the label {label}; keep it with `sum by ({label})`"
            )));
        }
        latency::add(&mut read, label, &loads, |timed, rate| {
            timed.count += rate * steps.step as f64 / 1e3
        });
    }
    for timed in read.values_mut().flat_map(|windows| windows.values_mut()) {
        timed.count = if load.is_some() { timed.count.ceil() } else { 1.0 };
        timed.sum = timed.sum.map(|mean| mean * timed.count);
    }
    let (local, targets) = named(label);
    Ok(Some(Found { host_label: label.into(), targets, local, form: Form::Values(read) }))
}

/// Those of `labels` that may name the hosts, the likeliest first.
fn host_labels<'a>(settings: &'a Settings, labels: &BTreeSet<String>) -> Vec<&'a str> {
    let mut all = match &settings.given.host_label {
        Some(given) => vec![given.as_str()],
        // One upgraded client that exports a label of higher rank must not displace all the others.
        None => settings
            .last_host_label
            .as_deref()
            .into_iter()
            .chain(SERVER_LABELS)
            .chain(HOST_LABELS)
            .collect(),
    };
    all.retain(|label| labels.contains(*label));
    all
}

/// Splits off names such as `localhost`, which mean a different machine to each client. They are
/// kept if the label names a scrape target, since they then mean Prometheus's own machine.
fn split_local(
    label: &str,
    names: impl Iterator<Item = String>,
) -> (BTreeSet<String>, BTreeSet<String>) {
    names.partition(|name| is_local(name) && !HOST_LABELS.contains(&label))
}

fn no_host_label(labels: &BTreeSet<String>) -> QueryError {
    let known =
        Vec::from_iter(labels.iter().filter(|label| !label.starts_with("__") && label.len() < 100));
    let known = if known.len() > 30 { some_of(&known) } else { format!("{known:?}") };
    QueryError::Failed(format!(
        "its labels are {known}; give the one that names the database host as --host-label"
    ))
}
