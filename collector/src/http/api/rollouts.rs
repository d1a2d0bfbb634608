//! Rollouts: their verdicts, their gate, and declaring one.

use axum::Json;
use axum::http::StatusCode;
use patchwatch_service::page::{Page, PageQuery};
use patchwatch_service::rollouts;
use patchwatch_service::rollouts::{
    CampaignAnswer, CampaignQuery, DeclaredDate, Forecast, GateAnswer, GateQuery, Grouping,
    History, HistoryQuery, NewMark, Plan, PlanQuery, Rollout,
};
use utoipa_axum::routes;

use crate::http::access::{AdminAccess, ReadAccess, RolloutAccess};
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::downloads::{Download, folded_stacks, saved_report};
use crate::http::extract::{JsonBody, Path, Query};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_rollouts, mark))
        .routes(routes!(get_rollout))
        .routes(routes!(get_gate))
        .routes(routes!(get_campaign_gate))
        .routes(routes!(get_plan))
        .routes(routes!(get_forecast))
        .routes(routes!(get_report))
        .routes(routes!(get_stacks))
        .routes(routes!(list_marks, unmark))
        .routes(routes!(remove_mark))
        .routes(routes!(get_history))
}

/// Lists rollouts, earliest first, each with its latest stored verdicts.
#[utoipa::path(get, path = "/api/v1/rollouts", tag = "rollouts", params(PageQuery), responses((status = OK, body = Page<Rollout>)))]
async fn list_rollouts(
    _: ReadAccess,
    app: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Rollout>> {
    Ok(Json(rollouts::list(&app.service, &query).await?))
}

/// Declares the date of a patch that hosts cannot see.
#[utoipa::path(post, path = "/api/v1/rollouts", tag = "rollouts", request_body = NewMark, responses((status = CREATED, body = Rollout)))]
async fn mark(
    RolloutAccess(grant): RolloutAccess,
    app: State,
    JsonBody(new): JsonBody<NewMark>,
) -> Result<(StatusCode, Json<Rollout>), Problem> {
    Ok((StatusCode::CREATED, Json(rollouts::mark(&app.service, &grant.name, new).await?)))
}

/// Takes back a rollout's declared dates. A rollout that was only declared goes with them.
#[utoipa::path(delete, path = "/api/v1/rollouts/{id}/marks", tag = "rollouts", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn unmark(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    rollouts::unmark(&app.service, &actor, &id, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists a rollout's declared dates, earliest first.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/marks", tag = "rollouts",
    params(("id" = String, Path), PageQuery),
    responses((status = OK, body = Page<DeclaredDate>)))]
async fn list_marks(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<DeclaredDate>> {
    Ok(Json(query.slice(rollouts::marks(&app.service, &id).await?)?))
}

/// Takes back one declared date.
#[utoipa::path(delete, path = "/api/v1/rollouts/{id}/marks/{mark}", tag = "rollouts",
    params(("id" = String, Path), ("mark" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn remove_mark(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path((id, mark)): Path<(String, i64)>,
) -> Result<StatusCode, Problem> {
    rollouts::unmark(&app.service, &actor, &id, Some(mark)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns every rollout in brief, and what they have cost each instance type in all.
#[utoipa::path(get, path = "/api/v1/history", tag = "rollouts",
    params(HistoryQuery),
    responses((status = OK, body = History)))]
async fn get_history(
    _: ReadAccess,
    app: State,
    Query(query): Query<HistoryQuery>,
) -> Reply<History> {
    Ok(Json(rollouts::history(&app.service, &query).await?))
}

/// Returns one rollout, by id or name, with current verdicts.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}", tag = "rollouts", params(("id" = String, Path), Grouping), responses((status = OK, body = Rollout)))]
async fn get_rollout(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<Grouping>,
) -> Reply<Rollout> {
    Ok(Json(rollouts::rollout(&app.service, &id, query.by).await?))
}

/// Says whether the rollout may continue. Every decision is a 200, and no data is never a pass.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/gate", tag = "rollouts", params(("id" = String, Path), GateQuery), responses((status = OK, body = GateAnswer)))]
async fn get_gate(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<GateQuery>,
) -> Reply<GateAnswer> {
    Ok(Json(rollouts::gate(&app.service, &id, query).await?))
}

/// Says whether several rollouts may continue, or all that are in progress. The worst decides.
#[utoipa::path(get, path = "/api/v1/gate", tag = "rollouts", params(CampaignQuery), responses((status = OK, body = CampaignAnswer)))]
async fn get_campaign_gate(
    _: ReadAccess,
    app: State,
    Query(query): Query<CampaignQuery>,
) -> Reply<CampaignAnswer> {
    Ok(Json(rollouts::campaign(&app.service, query).await?))
}

/// Gives the waves in which to patch the fleet, and how long the gate will need.
#[utoipa::path(get, path = "/api/v1/plan", tag = "rollouts", params(PlanQuery), responses((status = OK, body = Plan)))]
async fn get_plan(_: ReadAccess, app: State, Query(query): Query<PlanQuery>) -> Reply<Plan> {
    Ok(Json(rollouts::plan(&app.service, &query).await?))
}

/// Forecasts every unpatched host afresh. A rollout's own `forecast` names only 200.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/forecast", tag = "rollouts", params(("id" = String, Path)), responses((status = OK, body = Forecast)))]
async fn get_forecast(_: ReadAccess, app: State, Path(id): Path<String>) -> Reply<Forecast> {
    Ok(Json(rollouts::forecast(&app.service, &id).await?))
}

/// Returns a rollout's verdicts, charts, forecast and advice as one HTML file that needs no server.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/report", tag = "rollouts", params(("id" = String, Path), Grouping), responses((status = OK, body = String, content_type = "text/html")))]
async fn get_report(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<Grouping>,
) -> Download {
    saved_report(&app.service, &id, &query.by).await
}

/// Returns the kernel's stacks as lines of `COHORT;caller;function BEFORE AFTER`, which flame graph
/// tools read. The figures are nanoseconds of CPU for each request, or each second.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/stacks", tag = "rollouts", params(("id" = String, Path), Grouping), responses((status = OK, body = String, content_type = "text/plain")))]
async fn get_stacks(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<Grouping>,
) -> Download {
    folded_stacks(&app.service, &id, query.by, "").await
}
