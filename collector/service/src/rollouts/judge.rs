//! Judging a rollout, and keeping its stored verdicts current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures_util::{StreamExt, TryStreamExt, stream};
use patchwatch_analysis::{Options, Verdict};
use patchwatch_store::{Labels, RolloutRow};

use super::exposure::{Exposure, WATCHED_FOR};
use super::judgement::{Judgement, is_watched};
use super::{imported, live};
use crate::labels::matches;
use crate::policy::{Allowed, Policy};
use crate::service::Service;
use crate::{Error, Result, patches};

/// The time between judgements of a rollout that has no live cohort.
const LONGEST_REST: Duration = Duration::from_secs(150);

/// One is read from the database while another is analysed.
const COHORTS_AT_ONCE: usize = 2;

/// How to judge, where that is not as usual. Such a judgement is not stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Terms {
    /// The labels that form the cohorts, if not the instance type.
    pub(crate) by: Vec<String>,
    /// `by` may name context facts too. Never for the gate: a fact that the patch itself changes would
    /// part the patched hosts from their controls.
    pub(crate) by_context: bool,
    /// Only hosts with these labels.
    pub(crate) selector: Labels,
    /// Overrides the stored policy.
    pub(crate) max_change_pct: Option<f64>,
    pub(crate) max_silent_pct: Option<f64>,
}

/// A judgement, with the hosts and the limits that it is of.
pub(crate) struct Judged {
    pub(crate) row: RolloutRow,
    pub(crate) judgement: Judgement,
    pub(super) exposure: Exposure,
    pub(crate) allowed: Arc<Allowed>,
}

impl Judged {
    /// As it was last stored.
    pub(crate) async fn stored(service: &Service, row: RolloutRow, terms: &Terms) -> Result<Self> {
        let mut exposure = Exposure::load(&service.store, &row).await?;
        exposure.narrow(&terms.selector);
        if terms.by_context {
            exposure.label_with_context(&service.store, &terms.by).await?;
        }
        let policy = Policy::load(&service.store).await?;
        let allowed = policy.allowed(&row.id, exposure.concerned(), &terms.by);
        let allowed = Arc::new(allowed.overridden(terms.max_change_pct, terms.max_silent_pct));
        Ok(Self { judgement: Judgement::of(&row), row, exposure, allowed })
    }

    /// Judges with every report that was acknowledged before the call. A rollout that is over keeps
    /// its stored verdicts.
    pub(crate) async fn now(service: &Service, id: &str, terms: &Terms) -> Result<Self> {
        let asked_at = Some(Utc::now());
        let _turn = service.analysis_turn().await?;
        let (row, is_usual) = (find(service, id).await?, *terms == Terms::default());
        let (started, began_at) = (Instant::now(), Utc::now());
        let mut judged = Self::stored(service, row, terms).await?;
        // Questions that wait together share one judgement.
        let is_shared = (asked_at..=Some(began_at)).contains(&judged.judgement.began_at);
        let stands = is_shared || !is_watched(&judged.row);
        if is_usual && stands && judged.row.judged_revision == judged.row.revision {
            return Ok(judged);
        }
        let good_for = judged.judge(service, terms).await?;
        judged.judgement.began_at = Some(began_at);
        judged.row.judged_at = Some(began_at);
        judged.row.judged_revision = judged.row.revision;
        judged.row.awaited = judged.exposure.is_awaited;
        if is_usual {
            judged.row.judgement = Some(serde_json::to_value(&judged.judgement)?);
            // However large the fleet, judging one rollout takes up at most about a tenth of the time.
            service.store.save_judgement(&judged.row, good_for.max(started.elapsed() * 10)).await?;
        }
        Ok(judged)
    }

    /// Returns how long it is until new data could change the judgement.
    async fn judge(&mut self, service: &Service, terms: &Terms) -> Result<Duration> {
        let (exposure, now, mut options) = (&self.exposure, Utc::now(), Options::default());
        if !terms.by.is_empty() {
            options.by.clone_from(&terms.by);
        }
        let (progress, simulated) = (exposure.progress(), exposure.simulated);
        let mut new = Judgement { progress, simulated, ..Judgement::default() };
        let mut good_for = LONGEST_REST;
        let (cohorts, mut judging) = (exposure.cohorts(&options.by), Vec::new());
        for cohort in &cohorts {
            let earlier = self.judgement.impacts.iter().find(|one| one.cohort == cohort.labels);
            judging.push(live::judge(
                service,
                (exposure, cohort),
                (&options, &self.allowed),
                earlier,
            ));
        }
        let verdicts: Vec<_> =
            stream::iter(judging).buffered(COHORTS_AT_ONCE).try_collect().await?;
        for (cohort, live) in cohorts.into_iter().zip(verdicts) {
            new.cohort_progress
                .push((cohort.labels, exposure.progress_of(cohort.hosts.into_iter())));
            new.impacts.push(live.impact);
            new.recency.fresh.extend(live.recency.fresh);
            new.recency.quiet.extend(live.recency.quiet);
            good_for = good_for.min(live.good_for);
        }

        let own_marks = exposure.marks.iter().filter(|mark| mark.rollout_id == self.row.id);
        let declared = own_marks.map(|mark| mark.time.timestamp_millis()).max();
        let imported::ImportedVerdicts { impacts, progress, until } =
            imported::judge(service, &self.row, &exposure.marks, (options, &self.allowed)).await?;
        let live = exposure.reached.values().map(|reach| reach.last.timestamp_millis()).max();
        let until = live.or(if impacts.is_empty() { declared } else { Some(until) });
        let long_ago = (now - WATCHED_FOR).timestamp_millis();
        new.historical = !exposure.is_awaited && until.is_some_and(|end| end < long_ago);
        if new.progress.total == 0 {
            new.progress = progress;
        }
        // Imported history is never joined to agents' series. It is used only for cohorts with too little live data.
        for mut impact in impacts.into_iter().filter(|one| matches(&one.cohort, &terms.selector)) {
            match new.impacts.iter_mut().find(|live| live.cohort == impact.cohort) {
                Some(live) if live.verdict == Verdict::InsufficientData => {
                    impact.findings.append(&mut live.findings);
                    *live = impact;
                }
                Some(_) => {}
                None => new.impacts.push(impact),
            }
        }
        patchwatch_analysis::pool(&mut new.impacts);

        let is_unknown =
            |label: &&String| new.impacts.iter().all(|one| !one.cohort.contains_key(*label));
        if let Some(label) = terms.by.iter().find(is_unknown).filter(|_| !new.impacts.is_empty()) {
            return Err(Error::invalid(format!(
                "no patched host has the label {label:?}; group by one that they have"
            )));
        }
        self.judgement = new;
        // A marked date in the future calls for a new judgement when it arrives.
        let due = exposure.marks.iter().filter_map(|mark| (mark.time - now).to_std().ok());
        Ok(due.fold(good_for, Duration::min))
    }
}

pub(crate) async fn find(service: &Service, id: &str) -> Result<RolloutRow> {
    if let Some(row) = service.store.rollout(id).await? {
        return Ok(row);
    }
    // Its first host may have reported only just now.
    patches::examine_all(&service.store).await?;
    let unknown =
        || Error::NotFound(format!("there is no rollout {id:?}; /api/v1/rollouts lists them"));
    service.store.rollout(id).await?.ok_or_else(unknown)
}

/// A rollout by id or name, with cohorts formed `by` these labels if there are any.
pub(crate) async fn judged(service: &Service, id: &str, by: Vec<String>) -> Result<Judged> {
    patches::examine_all(&service.store).await?;
    Judged::now(service, id, &Terms { by_context: !by.is_empty(), by, ..Terms::default() }).await
}

/// The rollout with a judgement that takes in every patch event and decision, though not every report.
pub(crate) async fn current(service: &Service, row: RolloutRow) -> Result<RolloutRow> {
    if row.judged_revision == row.revision {
        return Ok(row);
    }
    Ok(Judged::now(service, &row.id, &Terms::default()).await?.row)
}

/// For lists, which show stored verdicts however old, and judge only a rollout that has none.
pub(crate) async fn ever_judged(service: &Service, row: RolloutRow) -> Result<RolloutRow> {
    if row.judged_at.is_none() { current(service, row).await } else { Ok(row) }
}
