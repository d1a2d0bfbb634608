//! Hosts, and what each has measured.

use axum::Json;
use axum::http::StatusCode;
use patchwatch_service::fleet::{Coverage, HostEvent, HostStatus, LabelQuery};
use patchwatch_service::measurements::{Core, HostProfile, Latency, Measured, SeriesView, Whose};
use patchwatch_service::page::{Page, PageQuery};
use patchwatch_service::steps::StepView;
use patchwatch_service::{fleet, labels, measurements, steps};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::http::access::{AdminAccess, ReadAccess};
use crate::http::api::range::{HostMetrics, HostStreams, Range, Unfiltered};
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{Path, Query};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_hosts))
        .routes(routes!(get_host))
        .routes(routes!(host_cpus))
        .routes(routes!(host_profile))
        .routes(routes!(host_latency))
        .routes(routes!(host_series))
        .routes(routes!(host_steps))
        .routes(routes!(host_events))
        .routes(routes!(retire_host))
        .routes(routes!(get_coverage))
}

/// Lists hosts by name.
#[utoipa::path(get, path = "/api/v1/hosts", tag = "hosts", params(LabelQuery), responses((status = OK, body = Page<HostStatus>)))]
async fn list_hosts(
    _: ReadAccess,
    app: State,
    Query(query): Query<LabelQuery>,
) -> Reply<Page<HostStatus>> {
    Ok(Json(fleet::list_hosts(&app.service, &query).await?))
}

/// Returns one host with its fingerprint.
#[utoipa::path(get, path = "/api/v1/hosts/{name}", tag = "hosts", params(("name" = String, Path)), responses((status = OK, body = HostStatus)))]
async fn get_host(_: ReadAccess, app: State, Path(name): Path<String>) -> Reply<HostStatus> {
    Ok(Json(fleet::host(&app.service, &name).await?))
}

/// Lists each core's time by mode over a range. A core that was offline is absent.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/cpus", tag = "hosts", params(("name" = String, Path), Unfiltered), responses((status = OK, body = Measured<Core>)))]
async fn host_cpus(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): Unfiltered,
) -> Reply<Measured<Core>> {
    Ok(Json(measurements::cores(&app.service, &name, &query).await?))
}

/// Lists the kernel functions in which its databases and interrupts spent time over a range.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/profile", tag = "hosts", params(("name" = String, Path), Unfiltered), responses((status = OK, body = HostProfile)))]
async fn host_profile(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): Unfiltered,
) -> Reply<HostProfile> {
    Ok(Json(measurements::profile(&app.service, &name, &query).await?))
}

/// Lists each latency stream's percentiles over a range, with those that other hosts record about it.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/latency", tag = "hosts", params(("name" = String, Path), HostStreams), responses((status = OK, body = Measured<Latency>)))]
async fn host_latency(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): HostStreams,
) -> Reply<Measured<Latency>> {
    Ok(Json(measurements::latency(&app.service, Whose::Host(&name), &query).await?))
}

/// Lists each metric over time.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/series", tag = "hosts", params(("name" = String, Path), HostMetrics), responses((status = OK, body = Measured<SeriesView>)))]
async fn host_series(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): HostMetrics,
) -> Reply<Measured<SeriesView>> {
    Ok(Json(measurements::series(&app.service, Whose::Host(&name), &query).await?))
}

/// Lists the steps in a range, earliest first.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/steps", tag = "hosts", params(("name" = String, Path), HostMetrics), responses((status = OK, body = Page<StepView>)))]
async fn host_steps(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): HostMetrics,
) -> Reply<Page<StepView>> {
    Ok(Json(steps::list(&app.service, Whose::Host(&name), &query).await?))
}

/// Lists all of a host's patch events and reboots, earliest first.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/events", tag = "hosts", params(("name" = String, Path), PageQuery), responses((status = OK, body = Page<HostEvent>)))]
async fn host_events(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<HostEvent>> {
    Ok(Json(fleet::host_events(&app.service, &name, &query).await?))
}

/// Retires a host that was removed or replaced, so that its silence holds up no gate.
///
/// Its data stays, and it returns to service if it reports again.
#[utoipa::path(post, path = "/api/v1/hosts/{name}/retire", tag = "hosts", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn retire_host(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    fleet::retire(&app.service, &actor, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct CoverageQuery {
    /// Only hosts with this label, as NAME=VALUE. May be repeated. Simulated hosts need `simulated=true`.
    #[serde(default)]
    label: Vec<String>,
}

/// Says which hosts are still vulnerable to what, and which have gone silent.
#[utoipa::path(get, path = "/api/v1/coverage", tag = "hosts", params(CoverageQuery), responses((status = OK, body = Coverage)))]
async fn get_coverage(
    _: ReadAccess,
    app: State,
    Query(query): Query<CoverageQuery>,
) -> Reply<Coverage> {
    Ok(Json(fleet::coverage(&app.service, &labels::parse(&query.label)?).await?))
}
