//! Paths, queries and bodies, read within limits and refused as problems.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use chrono::{DateTime, Utc};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use patchwatch_store::{Labels, Span};
use patchwatch_summary::{DAY, HOUR};
use serde::de::DeserializeOwned;

use super::Problem;

pub(crate) struct Path<T>(pub(crate) T);
pub(crate) struct Query<T>(pub(crate) T);
pub(crate) struct Json<T>(pub(crate) T);

const JSON_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_RANGE_DAYS: i64 = 800;

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Problem::bad_request(error.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = parts.uri.query().unwrap_or_default();
        let form = serde_html_form::Deserializer::from_bytes(query.as_bytes());
        serde_path_to_error::deserialize(form).map(Self).map_err(|error| {
            Problem::bad_request(format!(
                "the query cannot be read ({error}); see /api/v1/openapi.json"
            ))
        })
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        parse_json(&read_body(request.into_body(), JSON_BYTES, BODY_TIMEOUT).await?).map(Self)
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body)).map_err(
        |error| {
            Problem::bad_request(format!(
                "the body cannot be read ({error}); see /api/v1/openapi.json"
            ))
        },
    )
}

/// The most that a body can turn out to hold, or a refusal if it says that it is over `most`.
pub(crate) fn body_size(body: &Body, most: usize) -> Result<usize, Problem> {
    match body.size_hint().exact() {
        Some(size) if size > most as u64 => Err(too_large(most)),
        size => Ok(size.map_or(most, |size| size as usize)),
    }
}

pub(crate) async fn read_body(
    body: Body,
    most: usize,
    timeout: Duration,
) -> Result<Bytes, Problem> {
    body_size(&body, most)?;
    match tokio::time::timeout(timeout, Limited::new(body, most).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large(most)),
        Ok(Err(error)) => {
            Err(Problem::bad_request(format!("the body broke off ({error}); send it again")))
        }
        Err(_) => Err(Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took over {} s to arrive; send less at a time", timeout.as_secs()),
        )),
    }
}

fn too_large(most: usize) -> Problem {
    Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over {most} bytes; send less at a time"),
    )
}

/// Filters given as `label=NAME=VALUE`.
pub(crate) fn labels(filters: &[String]) -> Result<Labels, Problem> {
    let mut labels = Labels::new();
    for filter in filters {
        let (name, value) = filter.split_once('=').ok_or_else(|| {
            Problem::bad_request(format!("label {filter:?} has no value; write label=NAME=VALUE"))
        })?;
        if labels.insert(name.into(), value.into()).is_some_and(|other| other != value) {
            return Err(Problem::bad_request(format!(
                "label {name:?} is given two values, and nothing has both; ask once for each"
            )));
        }
    }
    Ok(labels)
}

/// The range that `from` and `to` give, by default the last hour.
pub(crate) fn span(from: Option<&str>, to: Option<&str>) -> Result<Span, Problem> {
    let read = |name: &str, text: Option<&str>| {
        // An offset's "+" that was not escaped arrives as a space.
        let parse = |text: &str| {
            DateTime::parse_from_rfc3339(text)
                .or_else(|_| DateTime::parse_from_rfc3339(&text.replace(' ', "+")))
        };
        text.map(|text| parse(text).map(|time| time.timestamp_millis())).transpose().map_err(|_| {
            Problem::bad_request(format!(
                "{name} is not an RFC 3339 time; write it as 2018-01-03T10:00:00Z"
            ))
        })
    };
    let to = read("to", to)?.unwrap_or(Utc::now().timestamp_millis() + 1);
    let span = Span { from: read("from", from)?.unwrap_or(to - HOUR), to };
    if span.length() <= 0 {
        Err(Problem::bad_request(
            "from is not before to, which is now by default; swap or change them",
        ))
    } else if span.length() > LONGEST_RANGE_DAYS * DAY {
        Err(Problem::bad_request(format!("the range is over {LONGEST_RANGE_DAYS} days; narrow it")))
    } else {
        Ok(span)
    }
}
