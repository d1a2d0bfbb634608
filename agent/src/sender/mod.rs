//! Delivers the spool to the collector, from a thread of its own.

mod backoff;
mod client;
mod uploader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use client::CollectorClient;
use parking_lot::{Condvar, Mutex};
use uploader::Uploader;

use crate::config::AgentConfig;
use crate::metrics::AgentMetrics;
use crate::spool::Spool;
use crate::state::StateDir;
use crate::throttled_log::ThrottledLog;

/// The sampling thread's end of the spool.
pub(crate) struct ReportSender {
    shared: Arc<Shared>,
    /// Counts of lost reports, by reason, that are still to be included in a report's `dropped`.
    unreported: BTreeMap<String, u64>,
    loss_log: ThrottledLog,
    submitted: u64,
}

struct Shared {
    outbox: Mutex<Outbox>,
    changed: Condvar,
    metrics: AgentMetrics,
}

struct Outbox {
    spool: Spool,
    /// Reports that the collector can never store, not yet mentioned in a report.
    rejected: u64,
    /// Whether the last batch was acknowledged.
    delivering: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Stopping,
    Stopped,
}

impl ReportSender {
    pub(crate) fn start(
        config: &AgentConfig,
        client: CollectorClient,
        state: StateDir,
        spool: Spool,
        metrics: &AgentMetrics,
    ) -> std::io::Result<Self> {
        let outbox =
            Mutex::new(Outbox { spool, rejected: 0, delivering: false, phase: Phase::Running });
        let shared = Arc::new(Shared { outbox, changed: Condvar::new(), metrics: metrics.clone() });
        shared.show(&shared.outbox.lock().spool);
        let uploader = Uploader::new(shared.clone(), client, state, config.interval);
        std::thread::Builder::new().name("sender".into()).spawn(move || uploader.run())?;
        Ok(Self {
            shared,
            unreported: BTreeMap::new(),
            loss_log: ThrottledLog::default(),
            submitted: 0,
        })
    }

    pub(crate) fn submit(&mut self, report: Vec<u8>) {
        self.submitted += 1;
        let mut outbox = self.shared.outbox.lock();
        outbox.spool.append(report);
        self.shared.show(&outbox.spool);
        self.shared.changed.notify_all();
    }

    /// The counts of lost reports for the next report's `dropped`. During an outage they are held
    /// back, unless it is the `last` report, because a full spool might drop that report too.
    pub(crate) fn take_dropped(&mut self, last: bool) -> BTreeMap<String, u64> {
        let mut outbox = self.shared.outbox.lock();
        let mut dropped = outbox.spool.take_dropped();
        if dropped.contains_key("spool_full") {
            let remedy = "bring the collector back, or raise --spool-size";
            self.loss_log.warn(format!("the spool is full and drops its oldest reports; {remedy}"));
        }
        if dropped.contains_key("spool_damaged") {
            self.loss_log.warn("skipped a torn or damaged report in the spool");
        }
        if outbox.rejected > 0 {
            dropped.insert("reports_rejected".into(), std::mem::take(&mut outbox.rejected));
        }
        for (reason, count) in dropped {
            self.shared.metrics.dropped.with_label_values(&[&reason]).inc_by(count);
            *self.unreported.entry(reason).or_default() += count;
        }
        if outbox.delivering || last {
            std::mem::take(&mut self.unreported)
        } else {
            BTreeMap::new()
        }
    }

    /// Sends what it can within `patience`, and says what is left.
    pub(crate) fn finish(self, patience: Duration) {
        let mut outbox = self.shared.outbox.lock();
        outbox.phase = Phase::Stopping;
        self.shared.changed.notify_all();
        let sending = |outbox: &mut Outbox| outbox.phase != Phase::Stopped;
        self.shared.changed.wait_while_until(&mut outbox, sending, Instant::now() + patience);
        let lost = outbox.spool.only_in_memory();
        if lost > 0 {
            tracing::error!(
                "{lost} reports are lost: neither the disk nor the collector took them"
            );
        }
        let waiting = outbox.spool.waiting() - lost;
        tracing::info!("stopped after {} reports; {waiting} wait in the spool", self.submitted);
    }
}

impl Shared {
    fn show(&self, spool: &Spool) {
        self.metrics.spool_reports.set(spool.waiting() as i64);
        self.metrics.spool_bytes.set(spool.bytes() as i64);
    }
}
