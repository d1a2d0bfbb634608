//! Hosts, series, verdicts and histograms as files for other tools.

use patchwatch_service::measurements::Whose;
use patchwatch_service::rollouts::Grouping;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::http::access::ReadAccess;
use crate::http::api::Routes;
use crate::http::api::range::{HostMetrics, HostStreams, Range, TypeMetrics, TypeStreams};
use crate::http::app::State;
use crate::http::downloads::{self, Download};
use crate::http::extract::{Path, Query};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(hosts_csv))
        .routes(routes!(host_series_csv))
        .routes(routes!(instance_type_series_csv))
        .routes(routes!(host_interval_log))
        .routes(routes!(instance_type_interval_log))
        .routes(routes!(verdicts_csv))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct LabelFilter {
    /// Only hosts with this label, as NAME=VALUE. May be repeated.
    #[serde(default)]
    label: Vec<String>,
}

/// Returns all hosts as CSV.
#[utoipa::path(get, path = "/api/v1/hosts.csv", tag = "downloads", params(LabelFilter), responses((status = OK, body = String, content_type = "text/csv")))]
async fn hosts_csv(_: ReadAccess, app: State, Query(query): Query<LabelFilter>) -> Download {
    downloads::hosts(&patchwatch_service::fleet::all_hosts(&app.service, &query.label).await?)
}

/// Returns a host's metrics over time as CSV, a row for each point.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/series.csv", tag = "downloads", params(("name" = String, Path), HostMetrics), responses((status = OK, body = String, content_type = "text/csv")))]
async fn host_series_csv(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): HostMetrics,
) -> Download {
    downloads::series(&app.service, Whose::Host(&name), &query).await
}

/// Returns an instance type's metrics over time as CSV.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}/series.csv", tag = "downloads", params(("type" = String, Path), TypeMetrics), responses((status = OK, body = String, content_type = "text/csv")))]
async fn instance_type_series_csv(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): TypeMetrics,
) -> Download {
    downloads::series(&app.service, Whose::InstanceType(&name), &query).await
}

/// Returns a host's streams as an HdrHistogram interval log, in nanoseconds.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/latency.hlog", tag = "downloads", params(("name" = String, Path), HostStreams), responses((status = OK, body = String, content_type = "text/plain")))]
async fn host_interval_log(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): HostStreams,
) -> Download {
    downloads::histograms(&app.service, Whose::Host(&name), &query).await
}

/// Returns an instance type's streams as an HdrHistogram interval log.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}/latency.hlog", tag = "downloads", params(("type" = String, Path), TypeStreams), responses((status = OK, body = String, content_type = "text/plain")))]
async fn instance_type_interval_log(
    _: ReadAccess,
    app: State,
    Path(name): Path<String>,
    Range(query): TypeStreams,
) -> Download {
    downloads::histograms(&app.service, Whose::InstanceType(&name), &query).await
}

/// Returns a rollout's verdicts as CSV, a row for each metric of each cohort.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/verdicts.csv", tag = "downloads", params(("id" = String, Path), Grouping), responses((status = OK, body = String, content_type = "text/csv")))]
async fn verdicts_csv(
    _: ReadAccess,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<Grouping>,
) -> Download {
    downloads::verdicts(&app.service, &id, query.by).await
}
