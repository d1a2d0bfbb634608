//! The allowed cost, what people decide about a rollout, and its timeline.

use axum::Json;
use axum::http::StatusCode;
use patchwatch_service::page::{Page, PageQuery};
use patchwatch_service::policy::{self, Allowance, NewRule};
use patchwatch_service::rollouts::decisions::{self, Dismissal, NewAcceptance, Note};
use patchwatch_service::rollouts::waivers::{self, NewWaiver, Waiver};
use patchwatch_service::rollouts::{self, Entry};
use utoipa_axum::routes;

use crate::http::access::{AdminAccess, ReadAccess};
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{JsonBody, Path, Query};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_rules, set_rule))
        .routes(routes!(remove_rule))
        .routes(routes!(list_acceptances, accept))
        .routes(routes!(withdraw))
        .routes(routes!(list_waivers, waive))
        .routes(routes!(dismiss, restore))
        .routes(routes!(get_timeline, add_note))
}

type Created = Result<(StatusCode, Json<Allowance>), Problem>;

/// Lists the rules of the policy. A host that none selects is allowed 5%.
#[utoipa::path(get, path = "/api/v1/policy", tag = "decisions",
    params(PageQuery),
    responses((status = OK, body = Page<Allowance>)))]
async fn list_rules(
    _: ReadAccess,
    app: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Allowance>> {
    Ok(Json(policy::list(&app.service, &query).await?))
}

/// Sets the allowed cost for hosts with some labels, or for all.
#[utoipa::path(post, path = "/api/v1/policy", tag = "decisions",
    request_body = NewRule,
    responses((status = CREATED, body = Allowance)))]
async fn set_rule(
    AdminAccess(actor): AdminAccess,
    app: State,
    JsonBody(new): JsonBody<NewRule>,
) -> Created {
    Ok((StatusCode::CREATED, Json(policy::set(&app.service, &actor, new).await?)))
}

/// Removes a rule of the policy.
#[utoipa::path(delete, path = "/api/v1/policy/{rule}", tag = "decisions",
    params(("rule" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn remove_rule(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(rule): Path<i64>,
) -> Result<StatusCode, Problem> {
    policy::remove(&app.service, &actor, rule).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the costs that were accepted for a rollout.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/acceptances", tag = "decisions",
    params(("id" = String, Path), PageQuery),
    responses((status = OK, body = Page<Allowance>)))]
async fn list_acceptances(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Allowance>> {
    Ok(Json(query.slice(decisions::acceptances(&app.service, &id).await?)?))
}

/// Allows a rollout's cost up to a size: its gate opens and its alert resolves, until it costs more.
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/acceptances", tag = "decisions",
    params(("id" = String, Path)), request_body = NewAcceptance,
    responses((status = CREATED, body = Allowance)))]
async fn accept(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(id): Path<String>,
    JsonBody(new): JsonBody<NewAcceptance>,
) -> Created {
    Ok((StatusCode::CREATED, Json(decisions::accept(&app.service, &actor, &id, new).await?)))
}

/// Takes an acceptance back.
#[utoipa::path(delete, path = "/api/v1/rollouts/{id}/acceptances/{acceptance}", tag = "decisions",
    params(("id" = String, Path), ("acceptance" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn withdraw(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path((id, acceptance)): Path<(String, i64)>,
) -> Result<StatusCode, Problem> {
    decisions::withdraw(&app.service, &actor, &id, acceptance).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the checks that are set aside for a rollout.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/waivers", tag = "decisions",
    params(("id" = String, Path), PageQuery),
    responses((status = OK, body = Page<Waiver>)))]
async fn list_waivers(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Waiver>> {
    Ok(Json(query.slice(waivers::list(&app.service, &id).await?)?))
}

/// Sets one check aside for a time. The gate still says what that check finds.
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/waivers", tag = "decisions",
    params(("id" = String, Path)), request_body = NewWaiver,
    responses((status = CREATED, body = Waiver)))]
async fn waive(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(id): Path<String>,
    JsonBody(new): JsonBody<NewWaiver>,
) -> Result<(StatusCode, Json<Waiver>), Problem> {
    Ok((StatusCode::CREATED, Json(waivers::waive(&app.service, &actor, &id, new).await?)))
}

/// Dismisses a rollout. It raises no alert and is not in progress, until its hosts have doubled.
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/dismissal", tag = "decisions",
    params(("id" = String, Path)), request_body = Dismissal,
    responses((status = NO_CONTENT)))]
async fn dismiss(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(id): Path<String>,
    JsonBody(new): JsonBody<Dismissal>,
) -> Result<StatusCode, Problem> {
    decisions::dismiss(&app.service, &actor, &id, new).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Restores a rollout that was dismissed.
#[utoipa::path(delete, path = "/api/v1/rollouts/{id}/dismissal", tag = "decisions",
    params(("id" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn restore(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    decisions::restore(&app.service, &actor, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists a rollout's waves, its gate's changes, its alerts, decisions and notes, earliest first.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/timeline", tag = "decisions",
    params(("id" = String, Path), PageQuery),
    responses((status = OK, body = Page<Entry>)))]
async fn get_timeline(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Entry>> {
    Ok(Json(query.slice(rollouts::timeline(&app.service, &id).await?)?))
}

/// Adds a note to a rollout's timeline.
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/timeline", tag = "decisions",
    params(("id" = String, Path)), request_body = Note,
    responses((status = NO_CONTENT)))]
async fn add_note(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(id): Path<String>,
    JsonBody(new): JsonBody<Note>,
) -> Result<StatusCode, Problem> {
    decisions::note(&app.service, &actor, &id, new).await?;
    Ok(StatusCode::NO_CONTENT)
}
