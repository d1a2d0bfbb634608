//! The query of the routes that read a range of time, and which of its filters each route has.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use patchwatch_service::measurements::RangeQuery;
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterIn};

use crate::http::extract::Query;
use crate::http::problem::Problem;

const UNFILTERED: u8 = 0;
const LABEL: u8 = 1;
const METRIC: u8 = 2;
const STREAM: u8 = 4;

/// The query of a route that has these `FILTERS`. It refuses the others, and documents only these.
pub(super) struct Range<const FILTERS: u8>(pub(super) RangeQuery);

pub(super) type Unfiltered = Range<UNFILTERED>;
pub(super) type HostStreams = Range<STREAM>;
pub(super) type HostMetrics = Range<{ METRIC | STREAM }>;
pub(super) type TypeStreams = Range<{ LABEL | STREAM }>;
pub(super) type TypeMetrics = Range<{ LABEL | METRIC | STREAM }>;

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
        query.check()?;
        Ok(Self(query))
    }
}

impl<const FILTERS: u8> IntoParams for Range<FILTERS> {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let mut parameters = RangeQuery::into_params(place);
        parameters.retain(|parameter| !Self::lacks(&parameter.name));
        parameters
    }
}
