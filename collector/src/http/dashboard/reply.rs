//! Pages and problems as replies to a browser.

use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{AppendHeaders, Html, IntoResponse, Response};

use crate::http::extract::Path;
use crate::http::problem::Problem;
use crate::render::html::frame::{HtmlPage, served_policy};
use crate::render::html::pages::notices;

/// A problem, shown as a page.
pub(crate) struct Failure(Problem);

/// The name in a page's path. If it is malformed, the error is shown as a page too.
pub(super) type Name = Result<Path<String>, Problem>;
pub(super) type PageReply = Result<Response, Failure>;

pub(super) fn show(page: HtmlPage) -> PageReply {
    Ok(serve(page, StatusCode::OK, true))
}

pub(super) fn serve(page: HtmlPage, status: StatusCode, is_signed_in: bool) -> Response {
    let policy = served_policy();
    let headers = [
        (CONTENT_SECURITY_POLICY, policy.as_str()),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer"));
    (status, headers, AppendHeaders(challenge), Html(page.into_served(is_signed_in)))
        .into_response()
}

impl<E: Into<Problem>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::BAD_REQUEST);
        serve(
            notices::error(status.canonical_reason().unwrap_or("Error"), &self.0.detail),
            status,
            true,
        )
    }
}
