//! From a request's body to an acknowledgement, which is given only after the commit.

mod clock;
mod decode;
mod error;
mod report;
mod runaway;
mod writer;

use std::time::Duration;

use chrono::Utc;
use patchwatch_proto::Ack;
use patchwatch_store::{Admission, Receipt, Submission, Tier, within};
use tokio::sync::{Semaphore, SemaphorePermit};

pub use self::decode::{JsonBatch, inflate};
pub use self::error::IngestError;
use self::writer::{COMMIT_DEADLINE, Writer};
use crate::access::Binding;
use crate::service::Service;

/// Two queues, so that a fleet's backlog never delays its fresh reports.
pub struct Ingest {
    service: Service,
    reader: report::ReportReader,
    fresh: Queue,
    backlog: Queue,
}

struct Queue {
    writer: Writer,
    /// Kibibytes of request bodies that may be in hand at once.
    room: Semaphore,
}

/// Room for one request in a queue, held until it is answered.
pub struct Reservation<'a> {
    queue: &'a Queue,
    _room: SemaphorePermit<'a>,
}

const ADMISSION_CONNECTIONS: u32 = 3;
/// A larger body holds more than one report, and so is part of a backlog.
const FRESH_BYTES: usize = 32 << 10;
const QUEUE_KIB: usize = 16 << 10;
const READY_WITHIN: Duration = Duration::from_secs(5);

impl Ingest {
    pub fn start(service: &Service) -> Self {
        let service = service.with_own_pool(ADMISSION_CONNECTIONS);
        let queue = |waits_for_more| Queue {
            writer: Writer::start(service.with_own_pool(1), waits_for_more),
            room: Semaphore::new(QUEUE_KIB),
        };
        Self {
            fresh: queue(true),
            backlog: queue(false),
            reader: report::ReportReader::new(service.telemetry.folded_streams.clone()),
            service,
        }
    }

    /// Succeeds if a report could be committed now. The check takes the same path as a real report.
    pub async fn check(&self) -> Result<(), IngestError> {
        let late = IngestError::from(&patchwatch_store::Error::Timeout(READY_WITHIN));
        tokio::time::timeout(READY_WITHIN, self.fresh.writer.check()).await.unwrap_or(Err(late))
    }

    /// Makes room for a body of up to `bytes`, before it is read.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation<'_>, IngestError> {
        let queue = if bytes <= FRESH_BYTES { &self.fresh } else { &self.backlog };
        match queue.room.try_acquire_many(bytes.div_ceil(1024).max(1) as u32) {
            Ok(room) => Ok(Reservation { queue, _room: room }),
            Err(_) => Err(self.refuse("overload", IngestError::Overloaded)),
        }
    }

    /// `binding` is that of the request's token.
    pub async fn accept(
        &self,
        reservation: Reservation<'_>,
        body: bytes::Bytes,
        json: bool,
        binding: Option<&Binding>,
    ) -> Result<Ack, IngestError> {
        let now = Utc::now();
        let oldest = self.service.settings.retention.horizon(Tier::Hours, now);
        let (submissions, rejected) =
            decode::decode(&self.reader, body, json, binding, oldest..now.timestamp_millis())?;
        let mut hosts = submissions.iter().flat_map(|s| &s.reports).map(|r| &r.description);
        if let Some(allowed) = binding.map(|one| one.host.as_str())
            && let Some(host) = hosts.clone().find(|host| host.name != allowed)
        {
            return Err(IngestError::WrongHost {
                allowed: allowed.into(),
                name: host.name.clone(),
            });
        }
        if let Some(host) = hosts.next_back() {
            self.service.pace.observe(host.interval_ms);
        }
        let mut ack = Ack { rejected, ..Ack::default() };
        for submission in submissions {
            self.store(reservation.queue, submission, &mut ack).await?;
        }
        if !ack.rejected.is_empty() {
            self.service
                .telemetry
                .reports
                .with_label_values(&["rejected"])
                .inc_by(ack.rejected.len() as u64);
        }
        Ok(ack)
    }

    async fn store(
        &self,
        queue: &Queue,
        submission: Submission,
        ack: &mut Ack,
    ) -> Result<(), IngestError> {
        let submission = std::sync::Arc::new(submission);
        for first_try in [true, false] {
            match queue.writer.write(Some(submission.clone())).await? {
                Receipt::Committed { stored, duplicates, .. } => {
                    ack.stored += stored;
                    ack.duplicates += duplicates;
                    return Ok(());
                }
                // Boxed, since it is rare and would otherwise size every request's future.
                Receipt::UnknownSender if first_try => {
                    ack.renew_agent_id |= Box::pin(self.admit(&submission)).await?;
                }
                Receipt::UnknownSender => {}
            }
        }
        Err(IngestError::NameInUse(Duration::from_secs(1)))
    }

    /// Returns whether the sender is a clone.
    async fn admit(&self, submission: &Submission) -> Result<bool, IngestError> {
        let most = self.service.settings.max_hosts;
        match within(COMMIT_DEADLINE, self.service.store.admit(submission, most, Utc::now())).await
        {
            Ok(Admission::Admitted { cloned }) => Ok(cloned),
            Ok(Admission::Wait(wait)) => {
                Err(self.refuse("name_in_use", IngestError::NameInUse(wait)))
            }
            Ok(Admission::Full) => {
                Err(self.refuse("too_many_hosts", IngestError::TooManyHosts(most)))
            }
            Err(error) => Err((&error).into()),
        }
    }

    fn refuse(&self, reason: &str, error: IngestError) -> IngestError {
        self.service.telemetry.refuse(reason);
        error
    }
}
