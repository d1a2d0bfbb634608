//! Paths, queries and bodies, read within limits and refused as problems.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use crate::http::problem::Problem;

pub(super) struct Path<T>(pub(super) T);
pub(super) struct Query<T>(pub(super) T);
pub(super) struct JsonBody<T>(pub(super) T);

const JSON_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(20);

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

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        parse_json(&read_body(request.into_body(), JSON_BYTES, BODY_TIMEOUT).await?).map(Self)
    }
}

pub(super) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body)).map_err(
        |error| {
            Problem::bad_request(format!(
                "the body cannot be read ({error}); see /api/v1/openapi.json"
            ))
        },
    )
}

/// The most that a body can turn out to hold, or a refusal if it says that it is over `most`.
pub(super) fn body_size(body: &Body, most: usize) -> Result<usize, Problem> {
    match body.size_hint().exact() {
        Some(size) if size > most as u64 => Err(too_large(most)),
        size => Ok(size.map_or(most, |size| size as usize)),
    }
}

pub(super) async fn read_body(
    body: Body,
    most: usize,
    timeout: Duration,
) -> Result<Bytes, Problem> {
    body_size(&body, most)?;
    // Each piece is let go as it comes, so that a large body is in memory only once.
    let (mut body, mut bytes) = (Limited::new(body, most), Vec::new());
    let read = async {
        while let Some(frame) = body.frame().await {
            bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        Ok::<_, axum::BoxError>(())
    };
    match tokio::time::timeout(timeout, read).await {
        Ok(Ok(())) => Ok(bytes.into()),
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
