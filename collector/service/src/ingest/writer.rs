//! Gathering many requests' reports into one commit.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use chrono::Utc;
use patchwatch_store::{Receipt, Submission, within};
use tokio::sync::{mpsc, oneshot};

use super::IngestError;
use crate::service::Service;

pub(super) struct Writer {
    queue: mpsc::Sender<Request>,
    service: Service,
    last_failure: LastFailure,
}

/// When reports last failed to commit and why, unless some have been committed since.
type LastFailure = Arc<Mutex<Option<(Instant, IngestError)>>>;

/// One without a submission only tests the way to the database.
type Request = (Option<Arc<Submission>>, oneshot::Sender<Result<Receipt, IngestError>>);

/// Past this the connection is taken for dead. Postgres has freed its locks by then.
pub(super) const COMMIT_DEADLINE: Duration = Duration::from_secs(15);

/// The readiness check fails for this long after a failed commit. Its own empty commit could succeed on a full disk.
const UNREADY_AFTER_FAILURE: Duration = Duration::from_secs(10);

const QUEUED_REQUESTS: usize = 4096;
const REPORTS_PER_COMMIT: usize = 1000;
/// The writer pauses to gather requests only if a batch window has at least this many.
const MIN_REQUESTS_TO_PAUSE: f64 = 8.0;
/// The pause is the batch window divided by this. It can be short, since requests arrive together as a window ends.
const PAUSES_PER_WINDOW: u32 = 20;

impl Writer {
    /// A writer that `waits_for_more` pauses for the other requests of the same batch window, since
    /// a commit costs as much as ten reports.
    pub(super) fn start(service: Service, waits_for_more: bool) -> Self {
        let (queue, requests) = mpsc::channel(QUEUED_REQUESTS);
        let last_failure = LastFailure::default();
        tokio::spawn(run(service.clone(), requests, waits_for_more, last_failure.clone()));
        Self { queue, service, last_failure }
    }

    /// Succeeds if a report would be committed now.
    pub(super) async fn check(&self) -> Result<(), IngestError> {
        let failure = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match failure.filter(|(at, _)| at.elapsed() < UNREADY_AFTER_FAILURE) {
            Some((_, error)) => Err(error),
            None => self.write(None).await.map(drop),
        }
    }

    pub(super) async fn write(
        &self,
        submission: Option<Arc<Submission>>,
    ) -> Result<Receipt, IngestError> {
        let (reply, receipt) = oneshot::channel();
        if self.queue.try_send((submission, reply)).is_err() {
            self.service.telemetry.refuse("overload");
            return Err(IngestError::Overloaded);
        }
        receipt.await.unwrap_or(Err(IngestError::Overloaded))
    }
}

async fn run(
    service: Service,
    mut requests: mpsc::Receiver<Request>,
    waits_for_more: bool,
    last_failure: LastFailure,
) {
    // About how many requests came in the last window.
    let (mut recent, mut counted_at) = (0.0, Instant::now());
    while let Some(first) = requests.recv().await {
        recent *= (-counted_at.elapsed().div_duration_f64(service.pace.batch_window())).exp();
        if waits_for_more && recent >= MIN_REQUESTS_TO_PAUSE && requests.len() < REPORTS_PER_COMMIT
        {
            tokio::time::sleep(service.pace.batch_window() / PAUSES_PER_WINDOW).await;
        }
        let size =
            |request: &Request| request.0.as_ref().map_or(0, |submission| submission.reports.len());
        let mut reports = size(&first);
        let mut group = vec![first];
        while reports < REPORTS_PER_COMMIT
            && let Ok(request) = requests.try_recv()
        {
            reports += size(&request);
            group.push(request);
        }
        (recent, counted_at) = (recent + group.len() as f64, Instant::now());
        let note = |failure: Option<IngestError>| {
            if reports > 0 {
                *last_failure.lock().unwrap_or_else(PoisonError::into_inner) =
                    failure.map(|error| (Instant::now(), error));
            }
        };
        let mut groups = vec![group];
        while let Some(mut group) = groups.pop() {
            match commit(&service, &group).await {
                Ok(receipts) => {
                    note(None);
                    let (group, probes) =
                        group.into_iter().partition(|request| request.0.is_some());
                    answer(group, receipts.into_iter().map(Ok));
                    answer(probes, std::iter::repeat(Ok(Receipt::UnknownSender)));
                }
                // Halving finds the request at fault, and its neighbours go through.
                Err(error) if error.is_about_data() && group.len() > 1 => {
                    groups.push(group.split_off(group.len() / 2));
                    groups.push(group);
                }
                Err(error) => {
                    tracing::warn!("{} requests were not committed: {error}", group.len());
                    let error = match error.is_about_data() {
                        true => IngestError::Malformed(error.to_string()),
                        false => (&error).into(),
                    };
                    if matches!(error, IngestError::Database(..)) {
                        note(Some(error.clone()));
                    }
                    answer(group, std::iter::repeat(Err(error)));
                }
            }
        }
    }
}

async fn commit(service: &Service, group: &[Request]) -> patchwatch_store::Result<Vec<Receipt>> {
    let submissions: Vec<_> =
        group.iter().filter_map(|(submission, _)| submission.as_deref()).collect();
    let _timer = service.telemetry.commit_seconds.start_timer();
    let receipts = within(
        COMMIT_DEADLINE,
        service.store.ingest(&submissions, service.settings.max_hosts, Utc::now()),
    )
    .await?;
    let [stored_total, duplicate_total] = ["stored", "duplicate"]
        .map(|outcome| service.telemetry.reports.with_label_values(&[outcome]));
    for receipt in &receipts {
        if let Receipt::Committed { stored, duplicates, lost } = *receipt {
            service.telemetry.lost_reports.inc_by(lost);
            stored_total.inc_by(stored.into());
            duplicate_total.inc_by(duplicates.into());
        }
    }
    Ok(receipts)
}

fn answer(group: Vec<Request>, replies: impl Iterator<Item = Result<Receipt, IngestError>>) {
    for ((_, reply), outcome) in group.into_iter().zip(replies) {
        // A sender that hung up will send again, and be told of duplicates.
        let _ = reply.send(outcome);
    }
}
