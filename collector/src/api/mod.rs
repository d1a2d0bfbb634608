//! The HTTP API. The OpenAPI document is generated from these same routes.

mod access;
mod alerts;
mod extract;
mod health;
mod hosts;
mod imports;
mod instance_types;
mod measurements;
mod page;
mod problem;
mod reports;
mod rollouts;
mod series;
mod steps;
mod tokens;
mod webhooks;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use tokio::sync::Semaphore;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, InfoBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::imports::{Import, Imported};
use self::problem::Problem;
pub(crate) use self::rollouts::{NewMark, Rollout};
use crate::auth::Tokens;
use crate::context::Context;
use crate::ingest::Ingest;

pub(crate) struct Api {
    context: Context,
    tokens: Tokens,
    ingest: Ingest,
    /// Queries that merge histograms, of which only a few run at once.
    merges: Semaphore,
    /// An import is held in memory whole, so one runs at a time.
    imports: Semaphore,
    openapi: OpenApi,
}

type State = axum::extract::State<Arc<Api>>;
type Reply<T> = Result<axum::Json<T>, Problem>;

const CONCURRENT_MERGES: usize = 2;

pub(crate) fn router(context: Context, tokens: Tokens) -> Router {
    let (router, mut openapi) =
        OpenApiRouter::with_openapi(<Schemas as utoipa::OpenApi>::openapi())
            .routes(routes!(health::alive))
            .routes(routes!(health::ready))
            .routes(routes!(health::metrics))
            .routes(routes!(health::openapi))
            .routes(routes!(reports::send_reports))
            .routes(routes!(hosts::list_hosts))
            .routes(routes!(hosts::get_host))
            .routes(routes!(hosts::host_cpus))
            .routes(routes!(hosts::host_latency))
            .routes(routes!(hosts::host_series))
            .routes(routes!(hosts::host_steps))
            .routes(routes!(hosts::host_events))
            .routes(routes!(hosts::retire_host))
            .routes(routes!(instance_types::list_instance_types))
            .routes(routes!(instance_types::get_instance_type))
            .routes(routes!(instance_types::instance_type_latency))
            .routes(routes!(instance_types::instance_type_series))
            .routes(routes!(instance_types::instance_type_steps))
            .routes(routes!(rollouts::list_rollouts, rollouts::mark))
            .routes(routes!(rollouts::get_rollout))
            .routes(routes!(rollouts::get_gate))
            .routes(routes!(rollouts::unmark))
            .routes(routes!(imports::import, imports::remove_imports))
            .routes(routes!(alerts::list_alerts))
            .routes(routes!(webhooks::list_webhooks, webhooks::add_webhook))
            .routes(routes!(webhooks::remove_webhook))
            .routes(routes!(webhooks::list_deliveries))
            .routes(routes!(tokens::list_tokens, tokens::create_token))
            .routes(routes!(tokens::revoke_token))
            .split_for_parts();
    describe(&mut openapi);
    let ingest = Ingest::start(context.with_own_pool(3));
    let merges = Semaphore::new(CONCURRENT_MERGES);
    router.fallback(no_route).method_not_allowed_fallback(wrong_method).with_state(Arc::new(Api {
        context,
        tokens,
        ingest,
        merges,
        imports: Semaphore::new(1),
        openapi,
    }))
}

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Problem, crate::alerts::AlertState)))]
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
