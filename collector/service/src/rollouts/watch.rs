//! The job that keeps each watched rollout's stored verdicts, and its stored explanation, current.

use std::time::Duration;

use chrono::{TimeDelta, Utc};

use super::explain;
use super::judge::{Judged, Terms};
use crate::service::{Backlog, Service};
use crate::{Error, Result};

/// How long a collector that died while judging holds a rollout up.
const LEASE: Duration = Duration::from_secs(30);
/// Explanations are made on request. This keeps one for lists, and for when the profiles have expired.
const EXPLAINED_EVERY: TimeDelta = TimeDelta::hours(1);

/// Judges one rollout that is due.
pub(crate) async fn judge_next(service: &Service) -> Result<Backlog> {
    let Some(id) = service.store.claim_rollout(LEASE).await? else {
        return Ok(Backlog::Empty);
    };
    match refresh(service, &id).await {
        Ok(()) | Err(Error::NotFound(_)) => Ok(Backlog::More),
        Err(error) => Err(error),
    }
}

pub(crate) async fn refresh(service: &Service, id: &str) -> Result<()> {
    let judged = Judged::now(service, id, &Terms::default()).await?;
    let stored = explain::stored(&service.store, &judged.row.id).await?;
    let is_recent = judged.row.explained_at > Some(Utc::now() - EXPLAINED_EVERY);
    if !is_recent || !stored.is_of(&judged.judgement) {
        explain::now(service, &judged, &[]).await?;
    }
    Ok(())
}
