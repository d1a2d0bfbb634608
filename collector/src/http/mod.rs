//! The routes. Each extracts its request, makes one call of the service, and shapes the reply.

mod access;
mod api;
mod app;
mod dashboard;
mod downloads;
mod extract;
mod problem;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::header::ACCEPT;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use patchwatch_service::access::Access;
use patchwatch_service::ingest::Ingest;
use patchwatch_service::{Service, with_deadline};

pub(crate) use self::dashboard::sign_in_link;
use crate::http::app::App;
use crate::http::problem::Problem;

pub(crate) fn router(service: Service, access: Access) -> Router {
    let (api, openapi) = api::routes();
    let app = Arc::new(App { ingest: Ingest::start(&service), service, access, openapi });
    api.route_layer(from_fn_with_state(Arc::clone(&app), api::refuse_query))
        .merge(dashboard::routes())
        .route_layer(from_fn(limit_time))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .with_state(app)
}

/// No request waits for good on a connection that has died. Those that only read give up sooner.
async fn limit_time(request: Request, next: Next) -> Result<Response, Problem> {
    let deadline = Duration::from_secs(if request.method() == Method::GET { 100 } else { 290 });
    Ok(with_deadline(deadline, async { Ok(next.run(request).await) }).await?)
}

async fn no_route(uri: Uri, request: HeaderMap) -> Response {
    let is_browser =
        request.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"));
    if is_browser && !uri.path().starts_with("/api/") {
        return dashboard::no_page(uri.path());
    }
    Problem::not_found(format!(
        "there is no route {:?}; /api/v1/openapi.json lists them",
        uri.path()
    ))
    .into_response()
}

async fn wrong_method(method: Method) -> Problem {
    let detail = format!("this route does not take {method}; use one that the Allow header names");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail)
}
