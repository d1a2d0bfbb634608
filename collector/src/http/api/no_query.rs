//! Refusing a query on a route that takes none. A filter that is ignored would answer for, or
//! remove, more than was meant. The other routes refuse what they do not know as they read it.

use axum::extract::{MatchedPath, Request};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::ParameterIn;

use crate::http::app::State;
use crate::http::problem::Problem;

pub(in crate::http) async fn refuse_query(
    app: State,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (route, method) = (route.as_str(), request.method());
    let query = request.uri().query().unwrap_or_default();
    // Probes and scrapers add parameters of their own.
    if !query.is_empty() && route.starts_with("/api/") && takes_none(&app, method, route) {
        return Err(Problem::bad_request(format!(
            "{method} {route} takes no query, and was given {query:?}; leave it out"
        )));
    }
    Ok(next.run(request).await)
}

fn takes_none(app: &State, method: &Method, route: &str) -> bool {
    let operation = app.openapi.paths.get_path_item(route).and_then(|item| match *method {
        Method::GET | Method::HEAD => item.get.as_ref(),
        Method::POST => item.post.as_ref(),
        Method::DELETE => item.delete.as_ref(),
        _ => None,
    });
    operation.is_some_and(|operation| {
        operation
            .parameters
            .iter()
            .flatten()
            .all(|one| matches!(one, RefOr::T(one) if one.parameter_in != ParameterIn::Query))
    })
}
