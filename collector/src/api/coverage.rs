//! How far the fleet is protected.

use serde::Deserialize;
use utoipa::IntoParams;

use super::access::ReadAccess;
use super::extract::{self, Query};
use super::{Reply, State};
use crate::explain::{self, Coverage};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct CoverageQuery {
    /// Only hosts with this label, as NAME=VALUE. May be repeated. Simulated hosts need `simulated=true`.
    #[serde(default)]
    label: Vec<String>,
}

/// Says which hosts are still vulnerable to what, and which have gone silent.
#[utoipa::path(get, path = "/api/v1/coverage", tag = "hosts", params(CoverageQuery), responses((status = OK, body = Coverage)))]
pub(super) async fn get_coverage(
    _: ReadAccess,
    api: State,
    Query(query): Query<CoverageQuery>,
) -> Reply<Coverage> {
    Ok(axum::Json(explain::coverage(&api.context.store, &extract::labels(&query.label)?).await?))
}
