//! Errors as RFC 9457 problems.

use std::time::Duration;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::ingest::Refusal;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug, serde::Serialize, utoipa::ToSchema)]
pub(crate) struct Problem {
    r#type: &'static str,
    title: &'static str,
    pub(crate) status: u16,
    /// The cause, and what to do about it.
    pub(crate) detail: String,
    #[serde(skip)]
    retry_after: Option<Duration>,
}

const RETRY_SOON: Duration = Duration::from_secs(2);

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or("Error"),
            status: status.as_u16(),
            detail: detail.into(),
            retry_after: [429, 503].contains(&status.as_u16()).then_some(RETRY_SOON),
        }
    }

    pub(crate) fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn not_found(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub(crate) fn busy(with: &str) -> Self {
        let detail =
            format!("the collector is busy with other {with}; ask again after Retry-After");
        Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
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

impl From<patchwatch_store::Error> for Problem {
    fn from(error: patchwatch_store::Error) -> Self {
        if error.is_about_data() && !matches!(error, patchwatch_store::Error::Damaged(_)) {
            return Self::bad_request(format!("a value in the request cannot be used ({error})"));
        }
        tracing::warn!("{error}");
        let detail = format!("{error}; check that Postgres runs and has room, and ask again");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        error.downcast::<patchwatch_store::Error>().map_or_else(
            |error| {
                tracing::error!("{error:#}");
                Self::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    format!("{error:#}; please report this"),
                )
            },
            Self::from,
        )
    }
}

/// Stored JSON that does not decode.
impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<patchwatch_proto::Invalid> for Problem {
    fn from(error: patchwatch_proto::Invalid) -> Self {
        Self::bad_request(error.to_string())
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (status, wait) = match refusal {
            Refusal::Malformed(_) => (StatusCode::BAD_REQUEST, None),
            Refusal::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None),
            Refusal::WrongHost { .. } | Refusal::TooManyHosts(_) => (StatusCode::FORBIDDEN, None),
            Refusal::Overloaded => (StatusCode::TOO_MANY_REQUESTS, Some(RETRY_SOON)),
            Refusal::NameInUse(wait) => (StatusCode::TOO_MANY_REQUESTS, Some(wait)),
            Refusal::Database(_) => (StatusCode::SERVICE_UNAVAILABLE, Some(RETRY_SOON)),
        };
        Self { retry_after: wait, ..Self::new(status, refusal.to_string()) }
    }
}
