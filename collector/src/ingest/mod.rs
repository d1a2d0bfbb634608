//! From a request's body to an acknowledgement, which is given only after the commit.

mod clock;
mod decode;
mod report;
mod writer;

use std::time::Duration;

use chrono::Utc;
use patchwatch_proto::Ack;
use patchwatch_store::{Admission, Receipt, Submission, Tier};
use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) use self::decode::{JsonBatch, inflate};
use self::writer::Writer;
use crate::context::Context;

/// Why none of a batch could be acknowledged. The sender keeps it.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    TooLarge(String),
    #[error(
        "this token may report only as {allowed:?}, not as {name:?}; use that host's own token"
    )]
    WrongHost { allowed: String, name: String },
    #[error("the collector has more reports in hand than it can hold; send these again later")]
    Overloaded,
    #[error(
        "another boot or agent reported under this name moments ago; send again after Retry-After, \
         when it will be clear whether this is its successor or a second machine"
    )]
    NameInUse(Duration),
    #[error("the collector holds its most hosts, {0}; retire some, or raise its --max-hosts")]
    TooManyHosts(i64),
    #[error("the reports could not be committed ({0}); send them again later")]
    Database(String),
}

/// Two lanes, so that a fleet's backlog never delays its fresh reports.
pub(crate) struct Ingest {
    context: Context,
    reader: report::Reader,
    fresh: Lane,
    backlog: Lane,
}

struct Lane {
    writer: Writer,
    /// Kibibytes of request bodies that may be in hand at once.
    room: Semaphore,
}

/// Room for one request in a lane, held until it is answered.
pub(crate) struct Ticket<'a> {
    lane: &'a Lane,
    _room: SemaphorePermit<'a>,
}

const FRESH_BYTES: usize = 32 << 10;
const LANE_KIB: usize = 16 << 10;

impl Ingest {
    pub(crate) fn start(context: Context) -> Self {
        let lane = |lingers| Lane {
            writer: Writer::start(context.with_own_pool(1), lingers),
            room: Semaphore::new(LANE_KIB),
        };
        Self { fresh: lane(true), backlog: lane(false), reader: report::Reader::default(), context }
    }

    /// Makes room for a body of up to `bytes`, before it is read.
    pub(crate) fn ticket(&self, bytes: usize) -> Result<Ticket<'_>, Refusal> {
        let lane = if bytes <= FRESH_BYTES { &self.fresh } else { &self.backlog };
        match lane.room.try_acquire_many(bytes.div_ceil(1024).max(1) as u32) {
            Ok(room) => Ok(Ticket { lane, _room: room }),
            Err(_) => Err(self.refuse("overload", Refusal::Overloaded)),
        }
    }

    /// `only_host` is the one name that the request's token allows.
    pub(crate) async fn accept(
        &self,
        ticket: Ticket<'_>,
        body: bytes::Bytes,
        json: bool,
        only_host: Option<&str>,
    ) -> Result<Ack, Refusal> {
        let now = Utc::now();
        let oldest = self.context.settings.retention.horizon(Tier::Hours, now);
        let (submissions, rejected) =
            decode::decode(&self.reader, body, json, oldest..now.timestamp_millis())?;
        let mut hosts = submissions.iter().flat_map(|s| &s.reports).map(|r| &r.description);
        if let Some(allowed) = only_host
            && let Some(host) = hosts.clone().find(|host| host.name != allowed)
        {
            return Err(Refusal::WrongHost { allowed: allowed.into(), name: host.name.clone() });
        }
        if let Some(host) = hosts.next_back() {
            self.context.pace.observe(host.interval_ms);
        }
        let mut ack = Ack { rejected, ..Ack::default() };
        for submission in submissions {
            self.store(ticket.lane, submission, &mut ack).await?;
        }
        if !ack.rejected.is_empty() {
            self.context
                .metrics
                .reports
                .with_label_values(&["rejected"])
                .inc_by(ack.rejected.len() as u64);
        }
        Ok(ack)
    }

    async fn store(
        &self,
        lane: &Lane,
        submission: Submission,
        ack: &mut Ack,
    ) -> Result<(), Refusal> {
        let submission = std::sync::Arc::new(submission);
        for first_try in [true, false] {
            match lane.writer.write(submission.clone()).await? {
                Receipt::Committed { stored, duplicates } => {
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
        Err(Refusal::NameInUse(Duration::from_secs(1)))
    }

    /// Returns whether the sender is a clone.
    async fn admit(&self, submission: &Submission) -> Result<bool, Refusal> {
        let most = self.context.settings.max_hosts;
        match self.context.store.admit(submission, most, Utc::now()).await {
            Ok(Admission::Admitted { cloned }) => Ok(cloned),
            Ok(Admission::Wait(wait)) => Err(self.refuse("name_in_use", Refusal::NameInUse(wait))),
            Ok(Admission::Full) => Err(self.refuse("too_many_hosts", Refusal::TooManyHosts(most))),
            Err(error) => Err(Refusal::Database(error.to_string())),
        }
    }

    fn refuse(&self, reason: &str, refusal: Refusal) -> Refusal {
        self.context.metrics.refuse(reason);
        refusal
    }
}
