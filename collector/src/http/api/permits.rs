//! Starting a rollout, and the permits that it hands out.

use axum::Json;
use axum::http::StatusCode;
use patchwatch_proto::Permit;
use patchwatch_service::access::Scope;
use patchwatch_service::rollouts::steer::{self, Asker, NewStart, Pause, PermitQuery, Started};
use utoipa_axum::routes;

use crate::http::access::{AdminAccess, PermitAccess, ReadAccess, RolloutAccess};
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{JsonBody, Path, Query};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_start, start))
        .routes(routes!(pause, resume))
        .routes(routes!(get_permit, permit, release))
}

/// Starts a rollout, before its first host is patched or later, or turns it round.
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/start", tag = "permits",
    params(("id" = String, Path)), request_body = NewStart,
    responses((status = OK, body = Started)))]
async fn start(
    RolloutAccess(grant): RolloutAccess,
    app: State,
    Path(id): Path<String>,
    JsonBody(new): JsonBody<NewStart>,
) -> Reply<Started> {
    Ok(Json(
        steer::start(&app.service, (&grant.name, grant.scope == Scope::Admin), &id, new).await?,
    ))
}

/// Says where a started rollout stands, and which hosts may go next.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/start", tag = "permits",
    params(("id" = String, Path)),
    responses((status = OK, body = Started)))]
async fn get_start(_: ReadAccess, app: State, Path(id): Path<String>) -> Reply<Started> {
    Ok(Json(steer::started(&app.service, &id).await?))
}

/// Gives no more permits until the rollout is resumed.
#[utoipa::path(post, path = "/api/v1/rollouts/{id}/pause", tag = "permits",
    params(("id" = String, Path)), request_body = Pause,
    responses((status = NO_CONTENT)))]
async fn pause(
    RolloutAccess(grant): RolloutAccess,
    app: State,
    Path(id): Path<String>,
    JsonBody(new): JsonBody<Pause>,
) -> Result<StatusCode, Problem> {
    steer::pause(&app.service, &grant.name, &id, new).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Resumes a rollout that was paused.
#[utoipa::path(delete, path = "/api/v1/rollouts/{id}/pause", tag = "permits",
    params(("id" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn resume(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    steer::resume(&app.service, &actor, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Asks whether a host may go now, and if so leases it. Every decision is a 200. An ingest token asks
/// for the host that reports under this name.
#[utoipa::path(post, path = "/api/v1/hosts/{name}/permit", tag = "permits",
    params(("name" = String, Path), PermitQuery),
    responses((status = OK, body = Permit)))]
async fn permit(
    PermitAccess(grant): PermitAccess,
    app: State,
    Path(name): Path<String>,
    Query(query): Query<PermitQuery>,
) -> Reply<Permit> {
    if let Some(own) = grant.binding.as_ref().map(|one| &one.host).filter(|own| **own != name) {
        let detail = format!("this token may ask only for {own:?}; use that host's own token");
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    let asker = match grant.scope {
        Scope::Ingest => Asker::Agent(&grant.name),
        _ => Asker::Tool(&grant.name),
    };
    Ok(Json(steer::permit(&app.service, asker, &name, &query).await?))
}

/// Says whether a host has returned: `done` once it holds no permit, `stop` if it is lost, else `wait`.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/permit", tag = "permits",
    params(("name" = String, Path)),
    responses((status = OK, body = Permit)))]
async fn get_permit(_: ReadAccess, app: State, Path(name): Path<String>) -> Reply<Permit> {
    Ok(Json(steer::returned(&app.service, &name).await?))
}

/// Ends a host's permit, whatever its state.
#[utoipa::path(delete, path = "/api/v1/hosts/{name}/permit", tag = "permits",
    params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn release(
    RolloutAccess(grant): RolloutAccess,
    app: State,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    steer::release(&app.service, &grant.name, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
