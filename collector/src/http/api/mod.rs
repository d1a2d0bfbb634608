//! The HTTP API. The OpenAPI document is generated from these same routes.

mod alerts;
mod corrections;
mod decisions;
mod follows;
mod health;
mod hosts;
mod imports;
mod instance_types;
mod no_query;
mod permits;
mod range;
mod reports;
mod rollouts;
mod tables;
mod tokens;
mod webhooks;

use std::sync::Arc;

use axum::Router;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, InfoBuilder, OpenApi, Ref, ResponseBuilder};

pub(super) use self::no_query::refuse_query;
use super::problem;
use crate::http::app::App;
use crate::http::problem::Problem;

type Routes = utoipa_axum::router::OpenApiRouter<Arc<App>>;
type Reply<T> = Result<axum::Json<T>, Problem>;

pub(super) fn routes() -> (Router<Arc<App>>, OpenApi) {
    let parts = [
        health::routes,
        reports::routes,
        hosts::routes,
        instance_types::routes,
        rollouts::routes,
        decisions::routes,
        permits::routes,
        corrections::routes,
        imports::routes,
        follows::routes,
        tables::routes,
        alerts::routes,
        webhooks::routes,
        tokens::routes,
    ];
    let empty = Routes::with_openapi(<Schemas as utoipa::OpenApi>::openapi());
    let (router, mut openapi) =
        parts.into_iter().fold(empty, |all, part| all.merge(part())).split_for_parts();
    describe(&mut openapi);
    (router, openapi)
}

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Problem, patchwatch_service::alerts::AlertState)))]
struct Schemas;

/// Adds what holds for every route: the bearer token, and problems as errors.
fn describe(openapi: &mut OpenApi) {
    openapi.info = InfoBuilder::new().title("patchwatch").version("1").build();
    openapi.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    openapi.components.get_or_insert_default().add_security_scheme("token", bearer);
    let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let problem = ResponseBuilder::new()
        .description("An error")
        .content(problem::MEDIA_TYPE, content)
        .build();
    for item in openapi.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
}
