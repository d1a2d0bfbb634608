//! Rollouts: their verdicts, their gate, and declaring one.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use patchwatch_analysis::{Decision, Impact};
use patchwatch_proto::{check_name, limits};
use patchwatch_store::{Mark, RolloutRow};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::access::{AdminAccess, ReadAccess};
use super::extract::{Json, Path, Query};
use super::page::{Page, PageQuery};
use super::{Api, Problem, Reply, State};
use crate::explain::{Advice, Explanation, Forecast};
use crate::patches::{self, Change, rollout_named};
use crate::verdicts::{self, Judgement, Limits, Progress};

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Rollout {
    /// Never changes.
    pub(crate) id: String,
    pub(crate) name: String,
    /// `kernel`, `microcode`, `setting`, `declared` or `imported`.
    pub(crate) kind: String,
    pub(crate) started_at: DateTime<Utc>,
    /// There was news of it within a day, or within a week while some hosts wait.
    pub(crate) in_progress: bool,
    /// It rests on imported files or declared dates over 14 days old, and so raises no alert.
    pub(crate) historical: bool,
    pub(crate) hosts: Progress,
    /// What it changed on most of its hosts.
    pub(crate) fingerprint_changes: Vec<Change>,
    pub(crate) judged_at: Option<DateTime<Utc>>,
    /// One for each patched cohort.
    pub(crate) impacts: Vec<Impact>,
    /// It is about the simulated fleet of `up --demo`.
    pub(crate) simulated: bool,
    /// Why, for each cohort of which there is something to say.
    pub(crate) explanations: Vec<Explanation>,
    pub(crate) forecast: Forecast,
    pub(crate) advice: Vec<Advice>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewMark {
    /// Marking a name again adds a wave to its rollout.
    pub(crate) name: String,
    /// An RFC 3339 time, or a date, whose whole day is then left out.
    pub(crate) at: String,
    /// Only hosts with all of these labels. `host` and `instance_type` are labels too.
    #[serde(default, rename = "where")]
    pub(crate) selector: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct GateAnswer {
    rollout: String,
    decision: Decision,
    max_change_pct: f64,
    /// Worst first.
    reasons: Vec<String>,
    silent_hosts: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct RolloutQuery {
    /// Form cohorts by this label, not by instance type. May be repeated.
    #[serde(default)]
    by: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct GateQuery {
    /// The cost allowed, in percent: 5 by default.
    max_change_pct: Option<f64>,
    /// The share of a cohort's patched hosts that may be silent, in percent: 10 by default.
    max_silent_pct: Option<f64>,
    /// Form cohorts by this label, not by instance type. May be repeated.
    #[serde(default)]
    by: Vec<String>,
}

/// Lists rollouts, earliest first, each with its latest stored verdicts.
#[utoipa::path(get, path = "/api/v1/rollouts", tag = "rollouts", params(PageQuery), responses((status = OK, body = Page<Rollout>)))]
pub(super) async fn list_rollouts(
    _: ReadAccess,
    api: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Rollout>> {
    let paging = query.paging::<String>()?;
    let items = rollouts(&api, paging.after.as_deref(), paging.fetch()).await?;
    Ok(axum::Json(paging.page(items, |rollout| rollout.id.clone())))
}

/// Rollouts, earliest first, from the one after the id `after`.
pub(crate) async fn rollouts(
    api: &Api,
    after: Option<&str>,
    limit: i64,
) -> Result<Vec<Rollout>, Problem> {
    patches::examine(&api.context.store).await?;
    let rows = api.context.store.rollouts(after, limit).await?;
    let mut items = Vec::new();
    for row in rows {
        let row =
            if row.judged_at.is_none() { verdicts::current(&api.context, row).await? } else { row };
        let judgement = Judgement::of(&row)?;
        items.push(view(api, row, judgement).await?);
    }
    Ok(items)
}

/// Declares the date of a patch that hosts cannot see.
#[utoipa::path(post, path = "/api/v1/rollouts", tag = "rollouts", request_body = NewMark, responses((status = CREATED, body = Rollout)))]
pub(super) async fn mark(
    _: AdminAccess,
    api: State,
    Json(new): Json<NewMark>,
) -> Result<(StatusCode, axum::Json<Rollout>), Problem> {
    check_name("name", &new.name)?;
    if new.selector.len() > limits::LABELS {
        return Err(Problem::bad_request(format!(
            "where has too many labels; give at most {}",
            limits::LABELS
        )));
    }
    for (label, value) in &new.selector {
        check_name("a label in where", label)?;
        check_name("a value in where", value)?;
    }
    let day = new.at.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN).and_utc());
    let time = day.or(DateTime::parse_from_rfc3339(&new.at).ok().map(|time| time.to_utc()));
    let time = time
        .filter(|time| (1970..3000).contains(&chrono::Datelike::year(time)))
        .ok_or_else(|| {
            Problem::bad_request(format!(
                "at is {:?}; write 2018-01-03 or 2018-01-03T14:00:00Z",
                new.at
            ))
        })?;
    let rollout = rollout_named(new.name, "declared");
    let mark = Mark {
        rollout_id: rollout.id.clone(),
        time,
        whole_day: day.is_some(),
        selector: new.selector,
    };
    api.context.store.mark(&rollout, &mark).await?;
    let (row, judgement) = judged(&api, &rollout.id, Vec::new()).await?;
    Ok((StatusCode::CREATED, axum::Json(view(&api, row, judgement).await?)))
}

/// Takes back a rollout's declared dates. A rollout that was only declared goes with them.
#[utoipa::path(delete, path = "/api/v1/rollouts/{id}/marks", tag = "rollouts", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn unmark(
    _: AdminAccess,
    api: State,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    if api.context.store.unmark(&find(&api, &id).await?.id).await? {
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(Problem::not_found(format!(
        "no date was declared for {id:?}; only a mark can be taken back"
    )))
}

/// Returns one rollout, by id or name, with current verdicts.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}", tag = "rollouts", params(("id" = String, Path), RolloutQuery), responses((status = OK, body = Rollout)))]
pub(super) async fn get_rollout(
    _: ReadAccess,
    api: State,
    Path(id): Path<String>,
    Query(query): Query<RolloutQuery>,
) -> Reply<Rollout> {
    rollout(&api, &id, query.by).await.map(axum::Json)
}

pub(crate) async fn rollout(api: &Api, id: &str, by: Vec<String>) -> Result<Rollout, Problem> {
    let (row, judgement) = judged(api, id, by).await?;
    view(api, row, judgement).await
}

/// Says whether the rollout may continue. Every decision is a 200, and no data is never a pass.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/gate", tag = "rollouts", params(("id" = String, Path), GateQuery), responses((status = OK, body = GateAnswer)))]
pub(super) async fn get_gate(
    _: ReadAccess,
    api: State,
    Path(id): Path<String>,
    Query(query): Query<GateQuery>,
) -> Reply<GateAnswer> {
    let max_change_pct = query.max_change_pct.unwrap_or(Limits::default().max_change_pct);
    let max_silent_pct = query.max_silent_pct.unwrap_or(Limits::default().max_silent_pct);
    if !(0.0..1e6).contains(&max_change_pct) || !(0.0..100.0).contains(&max_silent_pct) {
        return Err(Problem::bad_request(
            "give max_change_pct as a percentage from 0 up, and max_silent_pct from 0 to under 100",
        ));
    }
    let (row, judgement) = judged(&api, &id, query.by).await?;
    let limits = Limits { max_change_pct, max_silent_pct };
    let (gate, silent_hosts) =
        verdicts::gate(&api.context.store, &row, &judgement, &limits).await?;
    Ok(axum::Json(GateAnswer {
        rollout: row.id,
        decision: gate.decision,
        max_change_pct,
        reasons: gate.reasons,
        silent_hosts,
    }))
}

/// Forecasts every unpatched host afresh. A rollout's own `forecast` names only 200.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/forecast", tag = "rollouts", params(("id" = String, Path)), responses((status = OK, body = Forecast)))]
pub(super) async fn get_forecast(
    _: ReadAccess,
    api: State,
    Path(id): Path<String>,
) -> Reply<Forecast> {
    patches::examine(&api.context.store).await?;
    Ok(axum::Json(verdicts::whole_forecast(&api.context, &find(&api, &id).await?).await?))
}

async fn find(api: &Api, id: &str) -> Result<RolloutRow, Problem> {
    let unknown =
        || Problem::not_found(format!("there is no rollout {id:?}; /api/v1/rollouts lists them"));
    api.context.store.rollout(id).await?.ok_or_else(unknown)
}

async fn judged(api: &Api, id: &str, by: Vec<String>) -> Result<(RolloutRow, Judgement), Problem> {
    patches::examine(&api.context.store).await?;
    let row = find(api, id).await?;
    if by.is_empty() {
        let row = verdicts::current(&api.context, row).await?;
        let judgement = Judgement::of(&row)?;
        return Ok((row, judgement));
    }
    let judgement = verdicts::judge_by(&api.context, &row, by.clone()).await?;
    let is_unknown = |label: &&String| {
        judgement.impacts.iter().all(|impact| !impact.cohort.contains_key(*label))
    };
    match by.iter().find(is_unknown).filter(|_| !judgement.impacts.is_empty()) {
        Some(label) => Err(Problem::bad_request(format!(
            "no patched host has the label {label:?}; group by one that they have"
        ))),
        None => Ok((row, judgement)),
    }
}

async fn view(api: &Api, row: RolloutRow, judgement: Judgement) -> Result<Rollout, Problem> {
    Ok(Rollout {
        in_progress: judgement.is_in_progress(&row),
        historical: judgement.historical,
        fingerprint_changes: patches::typical_changes(&api.context.store, &row.id, None).await?,
        id: row.id,
        name: row.name,
        kind: row.kind,
        started_at: row.started_at,
        hosts: judgement.progress,
        judged_at: row.judged_at,
        impacts: judgement.impacts,
        simulated: judgement.simulated,
        explanations: judgement.explanations,
        forecast: judgement.forecast,
        advice: judgement.advice,
    })
}
