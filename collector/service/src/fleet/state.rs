//! Whether a host is reporting, silent or retired.

use chrono::{TimeDelta, Utc};
use patchwatch_store::{HostRow, Time};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Reporting,
    /// It has missed six reports.
    Silent,
    Retired,
}

impl HostState {
    pub(crate) fn of(host: &HostRow) -> Self {
        match (host.retired, is_silent(host, Utc::now())) {
            (true, _) => Self::Retired,
            (false, true) => Self::Silent,
            (false, false) => Self::Reporting,
        }
    }
}

pub(crate) fn is_silent(host: &HostRow, now: Time) -> bool {
    has_missed_reports(host, host.last_seen, now)
}

/// Whether the host is silent, or is sending only old reports, which do not show that it is up now.
pub(crate) fn has_stopped(host: &HostRow, now: Time) -> bool {
    has_missed_reports(host, host.last_seen.min(host.newest), now)
}

/// Whether six report intervals have passed since `last`, plus some slack for retries.
fn has_missed_reports(host: &HostRow, last: Time, now: Time) -> bool {
    now - last > TimeDelta::milliseconds(6 * i64::from(host.interval_ms) + 2000)
}
