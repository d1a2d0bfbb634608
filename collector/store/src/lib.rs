//! All of the collector's SQL.
//!
//! Collectors share nothing but the database: work is claimed with row locks, leases and
//! transaction-level advisory locks, all of which also work through PgBouncer.

mod admission;
mod alerts;
mod allowances;
mod changes;
mod connection;
mod corrections;
mod error;
mod faults;
mod followed;
mod follows;
mod history;
mod hosts;
mod imports;
mod incidents;
mod ingest;
mod instance_types;
mod journal;
mod leases;
mod open_blocks;
mod outbox;
mod partitions;
mod pool;
mod profiles;
mod reading;
mod reals;
mod reports;
mod rollouts;
mod rollups;
mod schedule;
mod sequences;
mod silences;
mod simulation;
mod starts;
mod steps;
mod survey;
mod tokens;
mod upgrade;
mod waivers;

use std::collections::BTreeMap;

pub use admission::Admission;
pub use alerts::{AlertRow, AlertTransaction, Notice};
pub use allowances::{AllowanceRow, NewAllowance};
pub use changes::Bookmark;
use chrono::{DateTime, Utc};
pub use connection::Store;
pub use error::{Error, Result, within};
pub use faults::{Fault, FaultRow};
pub use followed::{FollowedHost, FollowedWindow};
pub use follows::{FollowRow, FollowedTarget};
pub use history::{Examined, HistoryTransaction, HostHistory, NewEvent, Newcomer, StateRow};
pub use hosts::{EventCount, HostFilter, HostRow, LevelCount};
pub use imports::{ImportedPoint, ImportedSeries};
pub use incidents::{IncidentRow, Incidents};
pub use ingest::{Description, Receipt, Sender, Submission, ValidReport};
pub use journal::{EntryRow, NewEntry};
pub use leases::{HostFacts, LeaseRow, NewLease};
pub use outbox::{Attempt, DeliveryOutcome, DeliveryRow, WebhookRow, WebhookSettings};
pub use partitions::{Retention, Tier};
pub use profiles::ProfileRow;
pub use reading::{Grain, Span, unpack};
pub use rollouts::{EventRow, Mark, NewRollout, RolloutRow, WATCHED_DAYS};
pub use rollups::{Pending, Rolled, RollupRow, RollupTransaction};
pub use silences::SilenceRow;
pub use starts::StartRow;
pub use steps::{NewStep, StepRow};
pub use survey::BusiestHour;
pub use tokens::TokenRow;
pub use waivers::WaiverRow;

pub type HostId = i64;
pub type Labels = BTreeMap<String, String>;
pub type Time = DateTime<Utc>;

/// Unix milliseconds as a time, clamped to the years that Postgres and RFC 3339 share.
pub fn time_of(millis: i64) -> Time {
    DateTime::from_timestamp_millis(millis.clamp(-62_135_596_800_000, 253_402_300_799_999))
        .unwrap_or_default()
}
