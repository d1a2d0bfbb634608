//! Instance types, and what their hosts have measured together.

use axum::Json;
use patchwatch_service::fleet::{InstanceType, LabelQuery};
use patchwatch_service::measurements::{Latency, Measured, SeriesView, Whose};
use patchwatch_service::page::Page;
use patchwatch_service::steps::StepView;
use patchwatch_service::{fleet, measurements, steps};
use utoipa_axum::routes;

use crate::http::access::ReadAccess;
use crate::http::api::range::{Range, TypeMetrics, TypeStreams};
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{Path, Query};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_instance_types))
        .routes(routes!(get_instance_type))
        .routes(routes!(instance_type_latency))
        .routes(routes!(instance_type_series))
        .routes(routes!(instance_type_steps))
}

/// Lists instance types by name. Hosts of unknown type are in none.
#[utoipa::path(get, path = "/api/v1/instance-types", tag = "instance types", params(LabelQuery), responses((status = OK, body = Page<InstanceType>)))]
async fn list_instance_types(
    _: ReadAccess,
    app: State,
    Query(query): Query<LabelQuery>,
) -> Reply<Page<InstanceType>> {
    Ok(Json(fleet::list_instance_types(&app.service, &query).await?))
}

/// Returns one instance type.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}", tag = "instance types", params(("type" = String, Path)), responses((status = OK, body = InstanceType)))]
async fn get_instance_type(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
) -> Reply<InstanceType> {
    Ok(Json(fleet::instance_type(&app.service, &name).await?))
}

/// Lists each latency stream's percentiles, from the merged histograms of all its hosts.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}/latency", tag = "instance types", params(("type" = String, Path), TypeStreams), responses((status = OK, body = Measured<Latency>)))]
async fn instance_type_latency(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): TypeStreams,
) -> Reply<Measured<Latency>> {
    Ok(Json(measurements::latency(&app.service, Whose::InstanceType(&name), &query).await?))
}

/// Lists each metric over time, for all its hosts together.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}/series", tag = "instance types", params(("type" = String, Path), TypeMetrics), responses((status = OK, body = Measured<SeriesView>)))]
async fn instance_type_series(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): TypeMetrics,
) -> Reply<Measured<SeriesView>> {
    Ok(Json(measurements::series(&app.service, Whose::InstanceType(&name), &query).await?))
}

/// Lists its hosts' steps in a range, earliest first.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}/steps", tag = "instance types", params(("type" = String, Path), TypeMetrics), responses((status = OK, body = Page<StepView>)))]
async fn instance_type_steps(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): TypeMetrics,
) -> Reply<Page<StepView>> {
    Ok(Json(steps::list(&app.service, Whose::InstanceType(&name), &query).await?))
}
