//! Giving each follow its turn, so that a slow Prometheus holds up no other.

use std::time::{Duration, Instant};

use patchwatch_store::FollowRow;

use super::round::advance;
use crate::service::{Backlog, Service, with_deadline};
use crate::{Error, Result};

/// How long a collector that died in a round holds the follow up. It is renewed while the round runs.
const LEASE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
/// How long to wait for a round. A slower one continues while the next follow starts. Each follow
/// runs only one round at a time.
const TURN: Duration = Duration::from_secs(2);
const LONGEST_ROUND: Duration = Duration::from_secs(900);

pub(crate) async fn follow_next(service: &Service) -> Result<Backlog> {
    let Some(row) = service.store.claim_follow(LEASE).await? else { return Ok(Backlog::Empty) };
    let own = service.clone();
    let round = tokio::spawn(async move { take_turn(&own, row).await });
    if let Ok(ended) = tokio::time::timeout(TURN, round).await {
        ended??;
    }
    Ok(Backlog::More)
}

async fn take_turn(service: &Service, mut row: FollowRow) -> Result<()> {
    let (began, claimed) = (Instant::now(), row.clone());
    let outcome = tokio::select! {
        outcome = with_deadline(LONGEST_ROUND, advance(service, &mut row)) => outcome,
        failure = keep_lease(service, &claimed) => failure,
    };
    // A server that is slow to fail is probably overloaded.
    let wait = *outcome.as_ref().unwrap_or(&RETRY.max(2 * began.elapsed()));
    match &outcome {
        Ok(_) => {}
        Err(Error::Invalid(problem)) => row.problem = Some(problem.clone()),
        Err(other) => {
            tracing::warn!("follow {:?} could not store its round: {other:#}", row.name);
            row.problem =
                Some("the collector could not store what it read, and its log says why".into());
        }
    }
    if let (None, Some(problem)) = (&claimed.problem, &row.problem) {
        tracing::warn!("follow {:?} has a problem, and will keep trying: {problem}", row.name);
    }
    Ok(service.store.advance_follow(&row, wait).await?)
}

/// Ends only with an error.
async fn keep_lease(service: &Service, row: &FollowRow) -> Result<Duration> {
    loop {
        tokio::time::sleep(LEASE / 3).await;
        service.store.advance_follow(row, LEASE).await?;
    }
}
