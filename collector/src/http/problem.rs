//! Errors as RFC 9457 problems.

use std::time::Duration;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use patchwatch_service::Error;
use patchwatch_service::ingest::IngestError;

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug, serde::Serialize, utoipa::ToSchema)]
pub(super) struct Problem {
    r#type: &'static str,
    title: &'static str,
    pub(super) status: u16,
    /// The cause, and what to do about it.
    pub(super) detail: String,
    #[serde(skip)]
    retry_after: Option<Duration>,
}

const RETRY_SOON: Duration = Duration::from_secs(2);

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or("Error"),
            status: status.as_u16(),
            detail: detail.into(),
            retry_after: [429, 503].contains(&status.as_u16()).then_some(RETRY_SOON),
        }
    }

    pub(super) fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(super) fn not_found(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, axum::Json(&self)).into_response();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        if let Some(wait) = self.retry_after {
            headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil().max(1.0) as u64).into());
        }
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, remedy) = match &error {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, ""),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, ""),
            Error::Conflict(_) => (StatusCode::CONFLICT, ""),
            Error::Busy(_) => (StatusCode::TOO_MANY_REQUESTS, ""),
            Error::Database(cause) if cause.remedy().is_some() => {
                (StatusCode::SERVICE_UNAVAILABLE, cause.remedy().unwrap_or_default())
            }
            Error::Database(_) | Error::Internal(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "please report this")
            }
        };
        if status.is_server_error() {
            tracing::warn!("{error}");
        }
        Self::new(
            status,
            if remedy.is_empty() { error.to_string() } else { format!("{error}; {remedy}") },
        )
    }
}

impl From<IngestError> for Problem {
    fn from(error: IngestError) -> Self {
        let (status, wait) = match error {
            IngestError::Malformed(_) => (StatusCode::BAD_REQUEST, None),
            IngestError::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None),
            IngestError::WrongHost { .. } | IngestError::TooManyHosts(_) => {
                (StatusCode::FORBIDDEN, None)
            }
            IngestError::Overloaded => (StatusCode::TOO_MANY_REQUESTS, Some(RETRY_SOON)),
            IngestError::NameInUse(wait) => (StatusCode::TOO_MANY_REQUESTS, Some(wait)),
            IngestError::Database(..) => (StatusCode::SERVICE_UNAVAILABLE, Some(RETRY_SOON)),
        };
        Self { retry_after: wait, ..Self::new(status, error.to_string()) }
    }
}
