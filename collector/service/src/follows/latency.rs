//! Reading each host's requests and their time, window by window.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_proto::check_name;
use patchwatch_store::Span;

use super::queries::{Selector, Window};
use super::settings::{Settings, Subject};
use crate::promql::{
    HOST_LABELS, Matrix, NativeBucket, Prometheus, QueryError, Steps, without_port,
};

/// Of one query, which bounds a round's memory. Past it, the batch is halved.
pub(super) const MOST_SAMPLES: usize = 1_000_000;
/// What a client's instrumentation calls the server. The labels of the series' own origin come after.
const SERVER_LABELS: [&str; 5] =
    ["server_address", "net_peer_name", "db_host", "database_host", "server"];

/// OpenTelemetry's label on the timings of requests that failed.
const ERROR_TYPE: &str = "error_type";

/// One host's requests in one window, in the metric's own unit.
#[derive(Clone, Default)]
pub(super) struct Timed {
    pub(super) count: f64,
    pub(super) sum: Option<f64>,
    pub(super) errors: f64,
    /// They give the shape, and need not add up to `count`.
    pub(super) buckets: Vec<NativeBucket>,
}

/// By target, and then by the end of the window.
pub(super) type Timings = BTreeMap<String, BTreeMap<i64, Timed>>;

/// What a follow's subject turns out to be in some span of time.
pub(super) struct Found {
    pub(super) host_label: String,
    /// The hosts as the label names them, without ports.
    pub(super) targets: BTreeSet<String>,
    pub(super) form: Form,
    has_error_type: bool,
}

pub(super) enum Form {
    /// A summary is a classic histogram that has no buckets.
    Classic {
        has_buckets: bool,
    },
    Native,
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
    let timings = match &settings.subject {
        Subject::Histogram { timings, .. } => timings,
        Subject::Query { latency, load } => {
            return evaluate(server, settings, (latency, load.as_deref()), steps).await;
        }
    };
    for suffix in ["_bucket", "_count", ""] {
        let labels = server.label_names(&timings.text(suffix), span).await?;
        if labels.is_empty() {
            continue;
        }
        let host_label = host_label(settings, &labels)?;
        let values = server.label_values(&host_label, &timings.text(suffix), span).await?;
        let form = if suffix.is_empty() {
            Form::Native
        } else {
            Form::Classic { has_buckets: suffix == "_bucket" }
        };
        return Ok(Some(Found {
            host_label,
            targets: values.iter().filter_map(|value| target(value)).collect(),
            form,
            has_error_type: labels.contains(ERROR_TYPE),
        }));
    }
    Ok(None)
}

impl Found {
    pub(super) async fn read(
        &self,
        server: &mut Prometheus,
        settings: &Settings,
        targets: &[&str],
        (steps, window): (Steps, Window),
    ) -> Result<Timings, QueryError> {
        let (timings, errors) = match (&self.form, &settings.subject) {
            (Form::Values(all), _) => {
                return Ok(targets
                    .iter()
                    .filter_map(|target| Some(((*target).into(), all.get(*target)?.clone())))
                    .collect());
            }
            (_, Subject::Histogram { timings, errors }) => (timings, errors),
            _ => return Ok(Timings::new()),
        };
        let label = &*self.host_label;
        let narrowed = |all: &Selector| all.of_hosts(label, targets.iter().copied());
        let (all, is_native) = (narrowed(timings), matches!(self.form, Form::Native));
        // Failures are quick, and would pass for a gain.
        let [timings, failed] = ["=", "!="].map(|test| all.and(&format!("{ERROR_TYPE}{test}\"\"")));
        let total = |of: &Selector, part: &str| match is_native {
            true => window.native(label, &of.text(""), part),
            false => window.counter(label, &of.text(&format!("_{part}"))),
        };
        let mut ask = async |query: String| server.range(&query, steps, MOST_SAMPLES, |_| {}).await;
        let mut read = Timings::new();
        add(&mut read, label, &ask(total(&timings, "count")).await?, |timed, count| {
            timed.count += count
        });
        if read.is_empty() && !self.has_error_type {
            return Ok(read);
        }
        add(&mut read, label, &ask(total(&timings, "sum")).await?, |timed, sum| {
            *timed.sum.get_or_insert(0.0) += sum
        });
        let counted =
            errors.as_ref().map(|errors| window.counter(label, &narrowed(errors).text("")));
        if let Some(errors) = counted.or(self.has_error_type.then(|| total(&failed, "count"))) {
            add(&mut read, label, &ask(errors).await?, |timed, errors| timed.errors += errors);
        }
        if is_native {
            let query = format!(
                "sum by ({label}) (increase({}[{}ms]))",
                timings.text(""),
                2 * window.width_ms
            );
            add_native(&mut read, label, ask(query).await?);
        } else if matches!(self.form, Form::Classic { has_buckets: true }) {
            let query = format!(
                "sum by ({label}, le) (clamp_min({}, 0))",
                window.change(&timings.text("_bucket"))
            );
            add_classic(&mut read, label, &ask(query).await?);
        }
        Ok(read)
    }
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
    let label =
        host_label(settings, &values.keys().flat_map(|labels| labels.keys().cloned()).collect())?;
    let (mut read, mut is_repeated) = (Timings::new(), false);
    add(&mut read, &label, &values, |timed, mean| is_repeated |= timed.sum.replace(mean).is_some());
    if is_repeated {
        return Err(QueryError::Failed(format!(
            "the query gives a host several series; combine them with `sum by ({label})`"
        )));
    }
    if let Some(load) = load {
        let loads = server.range(load, steps, MOST_SAMPLES, |_| {}).await?;
        if !loads.keys().any(|labels| labels.contains_key(&label)) {
            return Err(QueryError::Failed(format!(
                "the load query gives no series with the label {label}; keep it with `sum by ({label})`"
            )));
        }
        add(&mut read, &label, &loads, |timed, rate| timed.count += rate * steps.step as f64 / 1e3);
    }
    for timed in read.values_mut().flat_map(BTreeMap::values_mut) {
        timed.count = if load.is_some() { timed.count.ceil() } else { 1.0 };
        timed.sum = timed.sum.map(|mean| mean * timed.count);
    }
    Ok(Some(Found {
        host_label: label,
        targets: read.keys().cloned().collect(),
        form: Form::Values(read),
        has_error_type: false,
    }))
}

fn host_label(settings: &Settings, labels: &BTreeSet<String>) -> Result<String, QueryError> {
    // One upgraded client that exports a label of higher rank must not displace all the others.
    let candidates =
        settings.last_host_label.as_deref().into_iter().chain(SERVER_LABELS).chain(HOST_LABELS);
    let usual = || candidates.into_iter().find(|label| labels.contains(*label));
    let chosen =
        settings.given.host_label.as_deref().or_else(usual).filter(|label| labels.contains(*label));
    chosen.map(str::to_owned).ok_or_else(|| {
        let known = Vec::from_iter(labels.iter().filter(|label| !label.starts_with("__")));
        QueryError::Failed(format!(
            "its labels are {known:?}; give the one that names the database host as --host-label"
        ))
    })
}

/// `None` for a value that no host can be named.
fn target(value: &str) -> Option<String> {
    Some(without_port(value).to_owned())
        .filter(|name| check_name("", name).is_ok() && !matches!(&**name, "." | ".."))
}

fn add(read: &mut Timings, label: &str, matrix: &Matrix, mut add: impl FnMut(&mut Timed, f64)) {
    for (labels, samples) in matrix {
        let Some(target) = labels.get(label).and_then(|value| target(value)) else { continue };
        let windows = read.entry(target).or_default();
        for &(end, value) in samples.values.iter().filter(|(_, value)| (0.0..1e18).contains(value))
        {
            add(windows.entry(end).or_default(), value);
        }
    }
}

fn add_native(read: &mut Timings, label: &str, matrix: Matrix) {
    for (labels, samples) in matrix {
        let Some(windows) = labels.get(label).and_then(|value| read.get_mut(without_port(value)))
        else {
            continue;
        };
        for (end, buckets) in samples.histograms {
            windows.get_mut(&end).into_iter().for_each(|timed| timed.buckets.extend(&buckets));
        }
    }
}

/// Each `le` counts all that lies below it.
fn add_classic(read: &mut Timings, label: &str, matrix: &Matrix) {
    let mut below = BTreeMap::<(&str, i64), Vec<(f64, f64)>>::new();
    for (labels, samples) in matrix {
        let edge = labels
            .get("le")
            .and_then(|text| text.parse::<f64>().ok())
            .filter(|edge| !edge.is_nan());
        let Some((value, edge)) = labels.get(label).zip(edge) else { continue };
        for &(end, count) in &samples.values {
            below.entry((without_port(value), end)).or_default().push((edge, count));
        }
    }
    for ((target, end), mut edges) in below {
        let Some(timed) = read.get_mut(target).and_then(|windows| windows.get_mut(&end)) else {
            continue;
        };
        edges.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Libraries spell one edge as both "1" and "1.0". While two layouts run side by side, an edge
        // that only some have counts less than the one before it, and is passed over.
        let (mut lower, mut counted) = (f64::NEG_INFINITY, 0.0);
        for same in edges.chunk_by(|a, b| a.0 == b.0) {
            let (upper, count) = (same[0].0, same.iter().map(|(_, count)| count).sum::<f64>());
            if count >= counted {
                timed.buckets.push([lower, upper, count - counted]);
                (lower, counted) = (upper, count);
            }
        }
    }
}
