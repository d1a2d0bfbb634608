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
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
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

async fn no_route(uri: Uri) -> Problem {
    Problem::not_found(format!(
        "there is no route {:?}; /api/v1/openapi.json lists them",
        uri.path()
    ))
}

async fn wrong_method(method: Method) -> Problem {
    let detail = format!("this route does not take {method}; use one that the Allow header names");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail)
}
