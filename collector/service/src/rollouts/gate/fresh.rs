//! Getting a judgement that is recent enough to answer a question.

use std::time::Duration;

use chrono::TimeDelta;
use patchwatch_store::{RolloutRow, Time};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;

use crate::rollouts::judge::{find, rejudge};
use crate::rollouts::judgement::{Judgement, is_watched};
use crate::rollouts::lag::Lag;
use crate::{Result, Service, with_deadline};

/// Past this its connection is taken for dead, and the next question may try again.
const LONGEST_JUDGEMENT: Duration = Duration::from_secs(120);

/// Judging fewer hosts than this is quick, so every question has it done.
const MANY_HOSTS: usize = 100;
/// A judgement of many hosts answers until it is this old, plus twice the time that it took. The
/// `freshness` check says what the answer lacks.
const GOOD_FOR: TimeDelta = TimeDelta::seconds(30);
/// That is 12 reports of each host, where a patched one needs 45 before it counts.
const GOOD_AT_MOST: TimeDelta = TimeDelta::minutes(2);
/// From this age a question also starts the next judgement, so that a script which polls never waits.
const RENEWED_AFTER: TimeDelta = TimeDelta::seconds(10);

/// The rollout, judged after `asked_at`. A large one may have been judged just before, if no host
/// has since been patched or sent a backlog.
pub(super) async fn for_question(
    service: &Service,
    stored: &RolloutRow,
    asked_at: Option<Time>,
) -> Result<RolloutRow> {
    let judgement = Judgement::of(stored);
    if judgement.read.len() >= MANY_HOSTS && stored.judged_revision == stored.revision {
        let lag = Lag::read(&service.store, &judgement).await?;
        let took = stored.judged_at.zip(judgement.began_at).map(|(ended, began)| ended - began);
        if lag.age < GOOD_AT_MOST.min(GOOD_FOR + took.unwrap_or_default() * 2)
            && lag.backlogged.is_empty()
        {
            if lag.age > RENEWED_AFTER
                && is_watched(stored)
                && let Some(turn) = service.free_analysis_turn()
            {
                start(service, stored.clone(), turn);
            }
            return Ok(stored.clone());
        }
    }
    // Questions that wait together share one judgement.
    let turn = service.analysis_turn().await?;
    let rollout = find(service, &stored.id).await?;
    let is_recent = !is_watched(&rollout) || Judgement::of(&rollout).began_at >= asked_at;
    if is_recent && rollout.judged_revision == rollout.revision {
        return Ok(rollout);
    }
    start(service, rollout, turn).await?
}

/// A task of its own, so that a judgement which outlasts its question serves the next.
fn start(
    service: &Service,
    rollout: RolloutRow,
    turn: OwnedSemaphorePermit,
) -> JoinHandle<Result<RolloutRow>> {
    let service = service.clone();
    tokio::spawn(async move {
        let _turn = turn;
        with_deadline(LONGEST_JUDGEMENT, rejudge(&service, rollout)).await
    })
}
