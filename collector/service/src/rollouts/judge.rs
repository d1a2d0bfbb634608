//! Keeping each rollout's verdicts current.

use std::time::{Duration, Instant};

use chrono::Utc;
use patchwatch_analysis::{Options, Verdict};
use patchwatch_store::RolloutRow;

use super::explain::{Explainer, Forecast};
use super::exposure::Exposure;
use super::exposure::WATCHED_FOR;
use super::judgement::Judgement;
use super::{imported, live};
use crate::rollouts::judgement::is_watched;
use crate::rollouts::lag::Lag;
use crate::service::{Backlog, Service};
use crate::{Error, Result, patches};

/// How long a collector that died while judging holds a rollout up.
const LEASE: Duration = Duration::from_secs(30);

/// Judges one rollout that is due.
pub(crate) async fn judge_next(service: &Service) -> Result<Backlog> {
    let Some(rollout) = service.store.claim_rollout(Utc::now() - WATCHED_FOR, LEASE).await? else {
        return Ok(Backlog::Empty);
    };
    let _turn = service.analysis_turn().await?;
    // Whoever had the turn before may have done the work.
    let is_owed = |now: &RolloutRow| {
        now.judged_at == rollout.judged_at || now.judged_revision != now.revision
    };
    if let Some(rollout) = service.store.rollout(&rollout.id).await?.filter(is_owed) {
        rejudge(service, rollout).await?;
    }
    Ok(Backlog::More)
}

/// The rollout with a judgement that takes in every patch event known, and any backlog.
pub(crate) async fn current(service: &Service, rollout: RolloutRow) -> Result<RolloutRow> {
    if !is_stale(service, &rollout).await? {
        return Ok(rollout);
    }
    let _turn = service.analysis_turn().await?;
    // Whoever had the turn before may have done the work.
    let rollout = service.store.rollout(&rollout.id).await?.unwrap_or(rollout);
    if is_stale(service, &rollout).await? { rejudge(service, rollout).await } else { Ok(rollout) }
}

async fn is_stale(service: &Service, rollout: &RolloutRow) -> Result<bool> {
    if rollout.judged_revision != rollout.revision || !is_watched(rollout) {
        return Ok(rollout.judged_revision != rollout.revision);
    }
    if rollout.judge_due <= Utc::now() {
        return Ok(true);
    }
    Ok(!Lag::read(&service.store, &Judgement::of(rollout)).await?.backlogged.is_empty())
}

/// Judges with cohorts formed by other labels, and stores nothing.
pub(crate) async fn judge_by(
    service: &Service,
    rollout: &RolloutRow,
    by: Vec<String>,
) -> Result<Judgement> {
    let _turn = service.analysis_turn().await?;
    let (judgement, _) = judge(service, rollout, Options { by, ..Options::default() }).await?;
    // A forecast is always by instance type.
    Ok(Judgement { forecast: Judgement::of(rollout).forecast, ..judgement })
}

pub(crate) async fn whole_forecast(service: &Service, rollout: &RolloutRow) -> Result<Forecast> {
    let _turn = service.analysis_turn().await?;
    Ok(judge(service, rollout, Options::default()).await?.0.forecast)
}

pub(crate) async fn rejudge(service: &Service, mut rollout: RolloutRow) -> Result<RolloutRow> {
    let started = Instant::now();
    let (mut judgement, good_for) = judge(service, &rollout, Options::default()).await?;
    judgement.forecast.abridge();
    let now = Utc::now();
    rollout.judgement = Some(serde_json::to_value(judgement)?);
    (rollout.judged_revision, rollout.judged_at) = (rollout.revision, Some(now));
    // However large the fleet, a rollout takes at most a tenth of the time.
    rollout.judge_due = now + good_for.max(started.elapsed() * 10);
    service.store.save_judgement(&rollout).await?;
    Ok(rollout)
}

/// Also returns how long it is until new data could change the judgement.
async fn judge(
    service: &Service,
    rollout: &RolloutRow,
    options: Options,
) -> Result<(Judgement, Duration)> {
    let (began_at, earlier) = (Utc::now(), Judgement::of(rollout).impacts);
    let exposure = Exposure::load(&service.store, rollout).await?;
    let mut judgement = Judgement {
        revision: rollout.revision,
        began_at: Some(began_at),
        progress: exposure.progress(),
        simulated: exposure.simulated,
        ..Judgement::default()
    };
    let (mut good_for, mut explainer) = (None, Explainer::default());
    let by_type = options.by == Options::default().by;
    for cohort in exposure.cohorts(&options.by) {
        let patched = cohort.hosts.iter().filter(|host| exposure.reached.contains_key(&host.id));
        judgement
            .patched_hosts
            .push((cohort.labels.clone(), patched.map(|host| host.name.clone()).collect()));
        judgement
            .cohort_progress
            .push((cohort.labels.clone(), exposure.progress_of(cohort.hosts.iter().copied())));
        let earlier = earlier.iter().find(|impact| impact.cohort == cohort.labels);
        let judged = live::judge(service, &exposure, cohort, &options, earlier).await?;
        judgement.health.push(judged.health);
        judgement.read.extend(judged.read);
        judgement.impacts.push(judged.basis.impact.clone());
        explainer.add(service, judged.basis, by_type).await?;
        judgement.coverage.push(judged.recency);
        good_for = Some(good_for.map_or(judged.good_for, |least| judged.good_for.min(least)));
    }
    if by_type {
        explainer.add_unreached(&service.store, &exposure.hosts).await?;
    }
    judgement.call_trees = explainer.take_call_trees();
    (judgement.explanations, judgement.forecast, judgement.advice) = explainer.conclude();
    for why in judgement.explanations.iter().filter(|why| why.separator.is_some()) {
        // Waiting does not make two kinds of host agree.
        let own = judgement.impacts.iter_mut().filter(|impact| impact.cohort == why.cohort);
        own.for_each(|impact| impact.needs_seconds = None);
    }
    let own_marks = exposure.marks.iter().filter(|mark| mark.rollout_id == rollout.id);
    let declared = own_marks.map(|mark| mark.time.timestamp_millis()).max();
    let imported::ImportedVerdicts { impacts, progress, until } =
        imported::judge(service, rollout, &exposure.marks, options).await?;
    let long_ago = (Utc::now() - WATCHED_FOR).timestamp_millis();
    let live = exposure.reached.values().map(|reach| reach.last.timestamp_millis()).max();
    let until = live.or(if impacts.is_empty() { declared } else { Some(until) });
    judgement.historical = until.is_some_and(|end| end < long_ago);
    if judgement.progress.total == 0 {
        judgement.progress = progress;
    }
    // Imported history is never spliced onto agents' series. It speaks where they cannot.
    for impact in impacts {
        match judgement.impacts.iter_mut().find(|live| live.cohort == impact.cohort) {
            Some(live) if live.verdict == Verdict::InsufficientData => *live = impact,
            Some(_) => {}
            None => judgement.impacts.push(impact),
        }
    }
    patchwatch_analysis::pool(&mut judgement.impacts);
    // A date that is still to come is news once it has.
    let due = exposure.marks.iter().filter_map(|mark| (mark.time - began_at).to_std().ok());
    Ok((judgement, due.fold(good_for.unwrap_or(Duration::from_secs(150)), Duration::min)))
}

pub(super) async fn find(service: &Service, id: &str) -> Result<RolloutRow> {
    let unknown =
        || Error::NotFound(format!("there is no rollout {id:?}; /api/v1/rollouts lists them"));
    service.store.rollout(id).await?.ok_or_else(unknown)
}

/// A rollout by id or name, judged with cohorts formed `by` these labels if there are any.
pub(crate) async fn judged(
    service: &Service,
    id: &str,
    by: Vec<String>,
) -> Result<(RolloutRow, Judgement)> {
    patches::examine(&service.store).await?;
    let row = find(service, id).await?;
    if by.is_empty() {
        let row = current(service, row).await?;
        let judgement = Judgement::of(&row);
        return Ok((row, judgement));
    }
    let judgement = judge_by(service, &row, by.clone()).await?;
    let is_unknown = |label: &&String| {
        judgement.impacts.iter().all(|impact| !impact.cohort.contains_key(*label))
    };
    match by.iter().find(is_unknown).filter(|_| !judgement.impacts.is_empty()) {
        Some(label) => Err(Error::invalid(format!(
            "no patched host has the label {label:?}; group by one that they have"
        ))),
        None => Ok((row, judgement)),
    }
}

/// For lists, which show stored verdicts however old, and judge only a rollout that has none.
pub(crate) async fn ever_judged(service: &Service, row: RolloutRow) -> Result<RolloutRow> {
    if row.judged_at.is_none() { current(service, row).await } else { Ok(row) }
}
