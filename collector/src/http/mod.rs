//! The routes. Each extracts its request, makes one call of the service, and shapes the reply.

mod access;
mod api;
mod app;
mod dashboard;
mod downloads;
mod extract;
mod problem;

use std::sync::Arc;

use axum::Router;
use axum::http::header::ACCEPT;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use patchwatch_service::Service;
use patchwatch_service::access::Access;
use patchwatch_service::ingest::Ingest;

pub(crate) use self::dashboard::sign_in_link;
use crate::http::app::App;
use crate::http::problem::Problem;

pub(crate) fn router(service: Service, access: Access) -> Router {
    let (api, openapi) = api::routes();
    let app = Arc::new(App { ingest: Ingest::start(&service), service, access, openapi });
    api.route_layer(from_fn_with_state(Arc::clone(&app), api::refuse_query))
        .merge(dashboard::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .with_state(app)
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
