//! The collector's own Prometheus metrics. None names a host, so `/metrics` needs no token.

use std::sync::{Mutex, PoisonError};

use prometheus::core::Collector;
use prometheus::{
    CounterVec, Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

pub struct Telemetry {
    registry: Registry,
    /// Verdicts and alerts. They are replaced whole, so that no scrape sees half of them.
    findings: Mutex<Registry>,
    /// By outcome: stored, duplicate, rejected.
    pub(crate) reports: IntCounterVec,
    pub(crate) lost_reports: prometheus::IntCounter,
    /// Requests and connections turned away, by reason.
    pub(crate) refusals: IntCounterVec,
    pub(crate) commit_seconds: Histogram,
    pub connections: IntGauge,
    pub(crate) job_seconds: CounterVec,
    pub(crate) job_failures: IntCounterVec,
    pub(crate) job_lag: IntGaugeVec,
    pub(crate) folded_streams: prometheus::IntCounter,

    /// By outcome: delivered, retried, failed.
    pub(crate) deliveries: IntCounterVec,
}

impl Telemetry {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = new_registry()?;
        let counter = |name: &str, help: &str, label: &str, values: &[&str]| {
            let counter = IntCounterVec::new(Opts::new(name, help), &[label])?;
            values.iter().for_each(|value| counter.with_label_values(&[value]).reset());
            add(&registry, counter)
        };
        let gauge = |name: &str, help: &str| add(&registry, IntGauge::new(name, help)?);
        let commit = HistogramOpts::new("commit_seconds", "Time to commit a group of reports.");
        let job_seconds = Opts::new("job_seconds_total", "Time spent in each background job.");
        Ok(Self {
            reports: counter(
                "reports_total",
                "Reports received, by what became of them.",
                "outcome",
                &["stored", "duplicate", "rejected"],
            )?,
            lost_reports: add(
                &registry,
                prometheus::IntCounter::new(
                    "lost_reports_total",
                    "Reports that agents say they have lost, as from a full spool.",
                )?,
            )?,
            refusals: counter(
                "refusals_total",
                "Requests and connections turned away for the sender to retry.",
                "reason",
                &[
                    "overload",
                    "name_in_use",
                    "too_many_hosts",
                    "too_many_connections",
                    "too_many_views",
                ],
            )?,
            commit_seconds: add(&registry, Histogram::with_opts(commit)?)?,
            connections: gauge("connections", "Open HTTP connections.")?,
            // Prometheus keeps the label `job` for itself.
            job_seconds: add(&registry, CounterVec::new(job_seconds, &["task"])?)?,
            job_failures: counter("job_failures_total", "Failed rounds of each job.", "task", &[])?,

            job_lag: add(
                &registry,
                IntGaugeVec::new(
                    Opts::new(
                        "job_lag_seconds",
                        "Time since a job last finished, or since its oldest work was due.",
                    ),
                    &["task"],
                )?,
            )?,
            folded_streams: add(
                &registry,
                prometheus::IntCounter::new(
                    "folded_streams_total",
                    "Streams in reports that lost their name or tags, since their host has had too many.",
                )?,
            )?,
            deliveries: counter(
                "deliveries_total",
                "Attempts to deliver a webhook, by outcome.",
                "outcome",
                &["delivered", "retried", "failed"],
            )?,
            registry,
            findings: Mutex::default(),
        })
    }

    pub fn refuse(&self, reason: &str) {
        self.refusals.with_label_values(&[reason]).inc();
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> crate::Result<String> {
        let mut families = self.registry.gather();
        families.extend(self.findings.lock().unwrap_or_else(PoisonError::into_inner).gather());
        Ok(TextEncoder::new().encode_to_string(&families)?)
    }

    pub(crate) fn replace_findings(&self, findings: Registry) {
        *self.findings.lock().unwrap_or_else(PoisonError::into_inner) = findings;
    }
}

pub(crate) fn new_registry() -> prometheus::Result<Registry> {
    Registry::new_custom(Some("patchwatch".into()), None)
}

pub(crate) fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}
