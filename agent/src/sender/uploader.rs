//! The sending loop: which reports go next, and what to do about each answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use patchwatch_proto::{Ack, limits};

use super::backoff::Backoff;
use super::client::{CollectorClient, FailureKind, SendError};
use super::{Outbox, Phase, Shared};
use crate::spool::{ReportKey, Spool};
use crate::state::StateDir;
use crate::sys::clock;
use crate::text;
use crate::throttled_log::ThrottledLog;

/// A batch is in memory twice while it is encoded, so it stays well below the collector's limit.
const BATCH_BYTES: usize = 256 << 10;
/// Up to this many waiting reports are sent in one batch with the newest. More are a backlog, which
/// is sent in separate batches.
const FEW: usize = 8;
/// Intervals before reports that the collector refused are tried again.
const REFUSED_INTERVALS: u32 = 60;

pub(super) struct Uploader {
    shared: Arc<Shared>,
    client: CollectorClient,
    state: StateDir,
    interval: Duration,
    backoff: Backoff,
    /// The most reports in the next batch. It halves when a batch is refused, and doubles when a full one is accepted.
    batch_limit: usize,
    /// The newest report that has already been sent ahead of the backlog.
    freshest: Option<ReportKey>,
    /// Alternates new reports with the backlog, which would otherwise never be sent to a slow
    /// collector.
    backlog_is_next: bool,
    /// Failures since the last acknowledgement.
    failures: usize,
    bring_back_at: Option<Instant>,
    failure_log: ThrottledLog,
    rejection_log: ThrottledLog,
}

impl Uploader {
    pub(super) fn new(
        shared: Arc<Shared>,
        client: CollectorClient,
        state: StateDir,
        interval: Duration,
    ) -> Self {
        Self {
            shared,
            client,
            state,
            interval,
            backoff: Backoff::new(interval),
            batch_limit: limits::BATCH_REPORTS,
            freshest: None,
            backlog_is_next: false,
            failures: 0,
            bring_back_at: None,
            failure_log: ThrottledLog::default(),
            rejection_log: ThrottledLog::default(),
        }
    }

    pub(super) fn run(mut self) {
        let shared = self.shared.clone();
        let mut outbox = shared.outbox.lock();
        loop {
            if self.bring_back_at.take_if(|at| *at <= Instant::now()).is_some() {
                outbox.spool.bring_back();
            }
            let stopping = outbox.phase == Phase::Stopping;
            let (keys, reports) = self.next_batch(&mut outbox.spool);
            if keys.is_empty() {
                if stopping {
                    break;
                }
                shared.changed.wait(&mut outbox);
                continue;
            }
            let send = || self.client.send(self.state.agent_id(), reports);
            let answer = parking_lot::MutexGuard::unlocked(&mut outbox, send);
            outbox.delivering = answer.is_ok();
            let pause = match answer {
                Ok(ack) => {
                    self.acknowledged(&mut outbox, &keys, &ack);
                    None
                }
                Err(error) => self.failed(&mut outbox.spool, &keys, &error),
            };
            match pause {
                Some(_) if stopping => break,
                Some(pause) => {
                    let running = |outbox: &mut Outbox| outbox.phase == Phase::Running;
                    shared.changed.wait_while_for(&mut outbox, running, pause);
                }
                None => {}
            }
        }
        outbox.phase = Phase::Stopped;
        shared.changed.notify_all();
        // The state folder stays locked until the process ends.
        std::mem::forget(self.state);
    }

    fn next_batch(&mut self, spool: &mut Spool) -> (Vec<ReportKey>, Vec<Vec<u8>>) {
        let fresh = spool.keys().next_back().filter(|&newest| Some(newest) > self.freshest);
        let backlog = spool.keys().nth(FEW).is_some();
        let fresh = fresh.filter(|_| !(backlog && self.backlog_is_next));
        let limit = if backlog && fresh.is_some() { 1 } else { self.batch_limit };
        let oldest_first = spool.keys().filter(|&key| Some(key) != fresh);
        let chosen: Vec<_> = fresh.into_iter().chain(oldest_first).take(limit).collect();
        self.backlog_is_next = fresh.is_some();

        let (mut keys, mut reports, mut bytes) = (Vec::new(), Vec::new(), 0);
        for key in chosen {
            match spool.read(key) {
                Ok(Some(report)) => {
                    bytes += report.len();
                    keys.push(key);
                    reports.push(report);
                }
                Ok(None) => {}
                Err(error) => {
                    self.failure_log.warn(format!("cannot read from the spool: {error}"));
                    self.set_aside(spool, key);
                }
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        (keys, reports)
    }

    fn acknowledged(&mut self, outbox: &mut Outbox, keys: &[ReportKey], ack: &Ack) {
        keys.iter().for_each(|&key| outbox.spool.acknowledge(key));
        let on_disk = keys.iter().filter(|key| matches!(key, ReportKey::Disk(_)));
        self.freshest = self.freshest.max(on_disk.max().copied());
        self.shared.show(&outbox.spool);
        self.failures = 0;
        self.backoff.reset();
        if keys.len() >= self.batch_limit {
            self.batch_limit = (self.batch_limit * 2).min(limits::BATCH_REPORTS);
        }
        self.failure_log.recovered(format_args!("{} takes reports again", self.client.collector()));

        let (metrics, rejected) = (&self.shared.metrics, ack.rejected.len() as u32);
        metrics.last_ack.set(clock::unix_ms() / 1000);
        for (result, count) in
            [("stored", ack.stored), ("duplicate", ack.duplicates), ("rejected", rejected)]
        {
            metrics.acknowledged.with_label_values(&[result]).inc_by(count.into());
        }
        outbox.rejected += u64::from(rejected);
        for rejection in &ack.rejected {
            let reason = text::sentence(&rejection.reason);
            self.rejection_log.warn(format!("the collector rejected a report: {reason}"));
        }
        if ack.renew_agent_id {
            tracing::warn!(
                "another machine has this agent's id, as a clone would; choosing a new one"
            );
            if let Err(error) = self.state.renew_agent_id() {
                tracing::warn!("cannot save the new id: {error}; free space in the state folder");
            }
        }
    }

    /// Returns how long to pause, unless the next try can follow at once.
    fn failed(
        &mut self,
        spool: &mut Spool,
        keys: &[ReportKey],
        error: &SendError,
    ) -> Option<Duration> {
        self.shared.metrics.send_failures.with_label_values(&[error.cause.label()]).inc();
        if error.cause == FailureKind::Refused && keys.len() > 1 {
            tracing::debug!("{error}");
            self.batch_limit = keys.len() / 2;
            return None;
        }
        self.failures += 1;
        self.backlog_is_next = false;
        if error.cause == FailureKind::Busy && self.failures <= 5 {
            tracing::debug!("{error}");
        } else {
            self.failure_log.warn(error);
        }
        let untried = match error.cause {
            FailureKind::Busy => false,
            FailureKind::Refused => {
                // The fault may be the collector's, so the report is kept.
                keys.iter().for_each(|&key| self.set_aside(spool, key));
                self.client.fail_over();
                self.failures == 1
            }
            FailureKind::Unreachable | FailureKind::Token | FailureKind::Collector => {
                self.client.fail_over();
                !self.failures.is_multiple_of(self.client.collectors())
            }
        };
        (!untried).then(|| self.backoff.next(error.retry_after, fastrand::f64()))
    }

    fn set_aside(&mut self, spool: &mut Spool, key: ReportKey) {
        spool.set_aside(key);
        self.bring_back_at.get_or_insert(Instant::now() + self.interval * REFUSED_INTERVALS);
    }
}
