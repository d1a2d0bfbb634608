//! The agent's own Prometheus metrics, and the small server that shows them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::Context;
use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use crate::config::{DEFAULT_METRICS, Listen};

#[derive(Clone)]
pub(crate) struct AgentMetrics {
    registry: Registry,
    pub(crate) sampled: IntCounter,
    pub(crate) acknowledged: IntCounterVec,
    pub(crate) send_failures: IntCounterVec,
    pub(crate) last_ack: IntGauge,
    pub(crate) spool_reports: IntGauge,
    pub(crate) spool_bytes: IntGauge,
    pub(crate) dropped: IntCounterVec,
    pub(crate) sampler_up: IntGaugeVec,
    pub(crate) sampler_seconds: CounterVec,
    pub(crate) hook_duty: GaugeVec,
}

impl AgentMetrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(to: &Registry, metric: C) -> prometheus::Result<C> {
            to.register(Box::new(metric.clone())).map(|()| metric)
        }
        let all = Registry::new_custom(Some("patchwatch_agent".into()), None)?;
        let gauge = |name, help| add(&all, IntGauge::new(name, help)?);
        let counters =
            |name, help, label| add(&all, IntCounterVec::new(Opts::new(name, help), &[label])?);
        let up = Opts::new("sampler_up", "Whether each sampler worked in the last interval");
        let seconds = Opts::new("sampler_seconds_total", "Time spent reading each sampler");
        let duty = Opts::new("hook_duty_ratio", "Share of the last interval that a hook counted");
        Ok(Self {
            sampled: add(&all, IntCounter::new("reports_sampled_total", "Reports made")?)?,
            acknowledged: counters("reports_acknowledged_total", "Reports answered", "result")?,
            send_failures: counters("send_failures_total", "Batches not acknowledged", "cause")?,
            last_ack: gauge("last_ack_timestamp_seconds", "When a batch was last acknowledged")?,
            spool_reports: gauge("spool_reports", "Reports not yet acknowledged")?,
            spool_bytes: gauge("spool_bytes", "Size of the spool on disk")?,
            dropped: counters("dropped_total", "What the agent had to drop", "reason")?,
            sampler_up: add(&all, IntGaugeVec::new(up, &["sampler"])?)?,
            sampler_seconds: add(&all, CounterVec::new(seconds, &["sampler"])?)?,
            hook_duty: add(&all, GaugeVec::new(duty, &["hook"])?)?,
            registry: all,
        })
    }

    /// Serves `/metrics` on a thread. Failing to bind is an error if the user gave the address, and
    /// only a warning for the default address.
    pub(crate) fn serve(&self, listen: Option<Listen>) -> anyhow::Result<()> {
        let remedy = "choose another address with --metrics-listen, or `off`";
        let listener = match listen {
            Some(Listen::Off) => return Ok(()),
            Some(Listen::On(address)) => TcpListener::bind(address)
                .with_context(|| format!("cannot serve /metrics on {address}; {remedy}"))?,
            None => match TcpListener::bind(DEFAULT_METRICS) {
                Ok(listener) => listener,
                Err(error) => {
                    tracing::warn!("no /metrics on {DEFAULT_METRICS}: {error}; {remedy}");
                    return Ok(());
                }
            },
        };
        tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
        let registry = self.registry.clone();
        std::thread::Builder::new().name("metrics".into()).spawn(move || {
            for client in listener.incoming() {
                if let Err(error) = client.and_then(|client| answer(&client, &registry)) {
                    tracing::debug!("a /metrics request failed: {error}");
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
        })?;
        Ok(())
    }
}

fn answer(mut client: &TcpStream, registry: &Registry) -> io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(2)))?;
    client.set_write_timeout(Some(Duration::from_secs(2)))?;
    let mut lines = BufReader::new(client.take(16 << 10)).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    // Closing with headers unread would reset the connection.
    while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = if request.split([' ', '?']).take(2).eq(["GET", "/metrics"]) {
        let text = TextEncoder::new().encode_to_string(&registry.gather());
        ("200 OK", text.map_err(io::Error::other)?)
    } else {
        ("404 Not Found", "Only GET /metrics is served here.\n".into())
    };
    let (format, length) = (prometheus::TEXT_FORMAT, body.len());
    let head = format!("Content-Type: {format}\r\nContent-Length: {length}\r\nConnection: close");
    client.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes())
}
