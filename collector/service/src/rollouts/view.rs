//! Rollouts as they are listed and served.

use chrono::{DateTime, Utc};
use patchwatch_analysis::{Impact, cohort_name, folded_stacks};
use patchwatch_store::RolloutRow;
use patchwatch_summary::RolloutKind;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::explain::{self, Advice, Explained, Explanation, Forecast};
use super::exposure::Progress;
use super::judge::{ever_judged, judged};
use super::judgement::Judgement;
use crate::page::{Page, PageQuery};
use crate::patches::Change;
use crate::{Error, Result, Service, patches};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    /// Never changes.
    pub id: String,
    pub name: String,
    /// `kernel`, `microcode`, `setting`, `declared` or `imported`.
    #[schema(value_type = String)]
    pub kind: RolloutKind,
    pub started_at: DateTime<Utc>,
    /// Some hosts have it, and either others wait for it or it was active within the last day.
    pub in_progress: bool,
    /// All its declared dates are still to come.
    #[serde(default)]
    pub scheduled: bool,
    /// No host waits for it, and its patch events, imported files or declared dates are over 14
    /// days old. It raises no alert.
    pub historical: bool,
    /// Why it was dismissed, if it is.
    #[serde(default)]
    pub dismissed: Option<String>,
    pub hosts: Progress,
    /// What it changed on most of its hosts.
    pub fingerprint_changes: Vec<Change>,
    pub judged_at: Option<DateTime<Utc>>,
    /// One for each patched cohort.
    pub impacts: Vec<Impact>,
    /// It is about the simulated fleet of `up --demo`.
    pub simulated: bool,
    /// Why, for each cohort of which there is something to say.
    pub explanations: Vec<Explanation>,
    pub forecast: Forecast,
    pub advice: Vec<Advice>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Grouping {
    /// Form cohorts by this label, not by instance type. May be repeated.
    #[serde(default)]
    pub by: Vec<String>,
}

/// Earliest first, each with its latest stored verdicts.
pub async fn list(service: &Service, query: &PageQuery) -> Result<Page<Rollout>> {
    let (paging, mut items) = (query.paging::<String>()?, Vec::new());
    patches::examine_all(&service.store).await?;
    for row in service.store.rollouts(paging.after.as_deref(), paging.fetch()).await? {
        let row = ever_judged(service, row).await?;
        let explained = explain::stored(&service.store, &row.id).await?;
        items.push(view(service, &row, Judgement::of(&row), explained).await?);
    }
    Ok(paging.page(items, |rollout| rollout.id.clone()))
}

/// One rollout, by id or name, with current verdicts.
pub async fn rollout(service: &Service, id: &str, by: Vec<String>) -> Result<Rollout> {
    let judged = judged(service, id, by.clone()).await?;
    let explained = explain::now(service, &judged, &by).await?;
    view(service, &judged.row, judged.judgement, explained).await
}

/// Each cohort's kernel stacks without the patch and with it, as lines of folded stacks.
/// `only` is a cohort's name, or empty.
pub async fn stacks(
    service: &Service,
    id: &str,
    by: Vec<String>,
    only: &str,
) -> Result<Vec<String>> {
    let mut trees =
        explain::now(service, &judged(service, id, by.clone()).await?, &by).await?.call_trees;
    trees.retain(|(cohort, _)| only.is_empty() || cohort_name(cohort) == only);
    if trees.is_empty() {
        return Err(Error::NotFound(
            "no cohort of this rollout has compared profiles: none has moved, or its agents have sent too few"
                .into(),
        ));
    }
    Ok(trees
        .iter()
        .flat_map(|(cohort, frames)| folded_stacks(&cohort_name(cohort), frames))
        .collect())
}

/// Forecasts every unpatched host afresh.
pub async fn forecast(service: &Service, id: &str) -> Result<Forecast> {
    let judged = judged(service, id, Vec::new()).await?;
    Ok(explain::work_out(service, &judged, &[]).await?.forecast)
}

pub(crate) async fn view(
    service: &Service,
    row: &RolloutRow,
    mut judgement: Judgement,
    explained: Explained,
) -> Result<Rollout> {
    for why in explained.explanations.iter().filter(|why| why.separator.is_some()) {
        // Two groups of hosts respond differently, so waiting for more data would not settle the verdict.
        let own = judgement.impacts.iter_mut().filter(|impact| impact.cohort == why.cohort);
        own.for_each(|impact| impact.needs_seconds = None);
    }
    Ok(Rollout {
        in_progress: judgement.is_in_progress(row),
        scheduled: row.started_at > Utc::now(),
        historical: judgement.historical,
        dismissed: row.dismissed.clone(),
        fingerprint_changes: patches::typical_changes(&service.store, &row.id, None).await?,
        id: row.id.clone(),
        name: row.name.clone(),
        kind: row.kind,
        started_at: row.started_at,
        hosts: judgement.progress,
        judged_at: row.judged_at,
        impacts: judgement.impacts,
        simulated: judgement.simulated,
        explanations: explained.explanations,
        forecast: explained.forecast,
        advice: explained.advice,
    })
}
