//! Keeping each rollout's verdicts current.

mod coverage;
mod exposure;
mod gate;
mod imported;
mod live;
pub(crate) mod observed;

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::{Impact, Options, Verdict};
use patchwatch_store::{Labels, RolloutRow};
use serde::{Deserialize, Serialize};

use self::exposure::Exposure;
pub(crate) use self::exposure::Progress;
pub(crate) use self::gate::{Limits, gate};
pub(crate) use self::imported::register_imported;
use crate::context::Context;
use crate::explain::{Advice, Explanation, Forecast, Inquiry};

use crate::jobs::Round;

/// A rollout is judged until this long after the last news of it. Then its verdicts stand.
pub(crate) const WATCHED_FOR: TimeDelta = TimeDelta::days(14);
/// How long a collector that died while judging holds a rollout up.
const LEASE: Duration = Duration::from_secs(30);

/// All that is known of a rollout's cost. It is stored, and outlives the data behind it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Judgement {
    pub(crate) impacts: Vec<Impact>,
    pub(crate) progress: Progress,
    /// One for each cohort of live hosts.
    coverage: Vec<coverage::Coverage>,
    /// It reached no live host, and its imported files, or else its dates, are too old to be news.
    pub(crate) historical: bool,
    pub(crate) simulated: bool,
    /// Each live cohort with all the hosts that were patched, of which its impact may list a sample.
    pub(crate) patched_hosts: Vec<(Labels, Vec<String>)>,
    pub(crate) explanations: Vec<Explanation>,
    pub(crate) forecast: Forecast,
    pub(crate) advice: Vec<Advice>,
}

impl Judgement {
    pub(crate) fn of(rollout: &RolloutRow) -> serde_json::Result<Self> {
        rollout.judgement.as_ref().map_or(Ok(Self::default()), Self::deserialize)
    }

    /// Whether hosts are likely still being patched: there was news within a day, or within a week
    /// while some wait.
    pub(crate) fn is_in_progress(&self, rollout: &RolloutRow) -> bool {
        let Progress { patched, rolled_back, total } = self.progress;
        let days = if patched > 0 && patched + rolled_back < total { 7 } else { 1 };
        !self.historical && Utc::now() - rollout.active_at < TimeDelta::days(days)
    }
}

/// Judges one rollout that is due.
pub(crate) async fn judge_next(context: &Context) -> anyhow::Result<Round> {
    let Some(rollout) = context.store.claim_rollout(Utc::now() - WATCHED_FOR, LEASE).await? else {
        return Ok(Round::Done);
    };
    let _turn = context.analysis.acquire().await?;
    rejudge(context, rollout).await?;
    Ok(Round::Again)
}

/// The rollout with a judgement that takes in every patch event known.
pub(crate) async fn current(context: &Context, rollout: RolloutRow) -> anyhow::Result<RolloutRow> {
    let is_stale = |rollout: &RolloutRow| {
        let now = Utc::now();
        let overdue = rollout.judge_due <= now && now - rollout.active_at < WATCHED_FOR;
        overdue || rollout.judged_revision != rollout.revision
    };
    if !is_stale(&rollout) {
        return Ok(rollout);
    }
    let _turn = context.analysis.acquire().await?;
    // Whoever had the turn before may have done the work.
    let rollout = context.store.rollout(&rollout.id).await?.unwrap_or(rollout);
    if is_stale(&rollout) { rejudge(context, rollout).await } else { Ok(rollout) }
}

/// Judges with cohorts formed by other labels, and stores nothing.
pub(crate) async fn judge_by(
    context: &Context,
    rollout: &RolloutRow,
    by: Vec<String>,
) -> anyhow::Result<Judgement> {
    let _turn = context.analysis.acquire().await?;
    let (judgement, _) = judge(context, rollout, Options { by, ..Options::default() }).await?;
    // A forecast is always by instance type.
    Ok(Judgement { forecast: Judgement::of(rollout)?.forecast, ..judgement })
}

pub(crate) async fn whole_forecast(
    context: &Context,
    rollout: &RolloutRow,
) -> anyhow::Result<Forecast> {
    let _turn = context.analysis.acquire().await?;
    Ok(judge(context, rollout, Options::default()).await?.0.forecast)
}

pub(crate) async fn rejudge(
    context: &Context,
    mut rollout: RolloutRow,
) -> anyhow::Result<RolloutRow> {
    let started = Instant::now();
    let (mut judgement, good_for) = judge(context, &rollout, Options::default()).await?;
    judgement.forecast.abridge();
    let now = Utc::now();
    rollout.judgement = Some(serde_json::to_value(judgement)?);
    (rollout.judged_revision, rollout.judged_at) = (rollout.revision, Some(now));
    // However large the fleet, a rollout takes at most a tenth of the time.
    rollout.judge_due = now + good_for.max(started.elapsed() * 10);
    context.store.save_judgement(&rollout).await?;
    Ok(rollout)
}

/// Also returns how long it is until new data could change the judgement.
async fn judge(
    context: &Context,
    rollout: &RolloutRow,
    options: Options,
) -> anyhow::Result<(Judgement, Duration)> {
    let exposure = Exposure::load(&context.store, rollout).await?;
    let mut judgement = Judgement {
        progress: exposure.progress(),
        simulated: exposure.simulated,
        ..Judgement::default()
    };
    let (mut good_for, mut inquiry) = (None, Inquiry::default());
    let by_type = options.by == Options::default().by;
    for cohort in exposure.cohorts(&options.by) {
        let patched = cohort.hosts.iter().filter(|host| exposure.reached.contains_key(&host.id));
        judgement
            .patched_hosts
            .push((cohort.labels.clone(), patched.map(|host| host.name.clone()).collect()));
        let judged = live::judge(context, &exposure, cohort, &options).await?;
        judgement.impacts.push(judged.basis.impact.clone());
        inquiry.add(context, judged.basis, by_type).await?;
        judgement.coverage.push(judged.coverage);
        good_for = Some(good_for.map_or(judged.good_for, |least| judged.good_for.min(least)));
    }
    if by_type {
        inquiry.add_unreached(&context.store, &exposure.hosts).await?;
    }
    (judgement.explanations, judgement.forecast, judgement.advice) = inquiry.conclude();
    for why in judgement.explanations.iter().filter(|why| why.separator.is_some()) {
        // Waiting does not make two kinds of host agree.
        let own = judgement.impacts.iter_mut().filter(|impact| impact.cohort == why.cohort);
        own.for_each(|impact| impact.needs_seconds = None);
    }
    let own_marks = exposure.marks.iter().filter(|mark| mark.rollout_id == rollout.id);
    let declared = own_marks.map(|mark| mark.time.timestamp_millis()).max();
    let imported::Judged { impacts, progress, until } =
        imported::judge(&context.store, rollout, exposure.marks, options).await?;
    let long_ago = (Utc::now() - WATCHED_FOR).timestamp_millis();
    let until = if impacts.is_empty() { declared } else { Some(until) };
    judgement.historical = exposure.reached.is_empty() && until.is_some_and(|end| end < long_ago);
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
    Ok((judgement, good_for.unwrap_or(Duration::from_secs(150))))
}
