//! The query of the routes that read a range of time, and which of its filters each route has.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use patchwatch_store::Span;
use patchwatch_summary::{HostMetric, StreamMetric};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterIn};

use super::Problem;
use super::extract::{self, Query};
use super::page::Paging;
use crate::tracks::unit_of;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct RangeQuery {
    /// RFC 3339. By default an hour before `to`.
    from: Option<String>,
    /// RFC 3339. By default now.
    to: Option<String>,
    /// Only hosts with this label, as NAME=VALUE. May be repeated.
    #[serde(default)]
    pub(super) label: Vec<String>,
    /// Only this metric. May be repeated.
    #[serde(default)]
    pub(super) metric: Vec<String>,
    /// Only the streams of this name.
    pub(super) stream: Option<String>,
    /// Items in a page: 100 by default, at most 1000.
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

const UNFILTERED: u8 = 0;
const LABEL: u8 = 1;
const METRIC: u8 = 2;
const STREAM: u8 = 4;

/// The query of a route that has these `FILTERS`. It refuses the others, and documents only these.
pub(super) struct Range<const FILTERS: u8>(pub(super) RangeQuery);

pub(super) type HostCores = Range<UNFILTERED>;
pub(super) type HostStreams = Range<STREAM>;
pub(super) type HostMetrics = Range<{ METRIC | STREAM }>;
pub(super) type TypeStreams = Range<{ LABEL | STREAM }>;
pub(super) type TypeMetrics = Range<{ LABEL | METRIC | STREAM }>;

impl RangeQuery {
    pub(super) fn span(&self) -> Result<Span, Problem> {
        extract::span(self.from.as_deref(), self.to.as_deref())
    }

    pub(super) fn paging<K: std::str::FromStr + ToString>(&self) -> Result<Paging<K>, Problem> {
        Paging::new(self.limit, self.cursor.as_deref())
    }
}

impl<const FILTERS: u8> Range<FILTERS> {
    fn lacks(parameter: &str) -> bool {
        let filters = [("label", LABEL), ("metric", METRIC), ("stream", STREAM)];
        filters.iter().any(|(name, filter)| *name == parameter && FILTERS & filter == 0)
    }
}

impl<const FILTERS: u8, S: Sync> FromRequestParts<S> for Range<FILTERS> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Query(query) = Query::<RangeQuery>::from_request_parts(parts, state).await?;
        let mut given =
            url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        if let Some((name, _)) = given.find(|(name, _)| Self::lacks(name)) {
            return Err(Problem::bad_request(format!(
                "this route has no {name} filter; leave it out"
            )));
        }
        match query.metric.iter().find(|name| unit_of(name).is_none()) {
            Some(unknown) => Err(no_metric(unknown)),
            None => Ok(Self(query)),
        }
    }
}

impl<const FILTERS: u8> IntoParams for Range<FILTERS> {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let mut parameters = RangeQuery::into_params(place);
        parameters.retain(|parameter| !Self::lacks(&parameter.name));
        parameters
    }
}

fn no_metric(name: &str) -> Problem {
    let host = HostMetric::ALL.iter().map(|metric| metric.name());
    let known: Vec<_> = host.chain(StreamMetric::ALL.iter().map(|metric| metric.name())).collect();
    Problem::bad_request(format!("there is no metric {name:?}; choose from {}", known.join(", ")))
}
