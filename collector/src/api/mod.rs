//! The HTTP API. The OpenAPI document is generated from these same routes.

pub(crate) mod access;
pub(crate) mod alerts;
mod coverage;
pub(crate) mod extract;
mod health;
pub(crate) mod hosts;
mod imports;
pub(crate) mod instance_types;
pub(crate) mod measurements;
mod no_query;
pub(crate) mod page;
pub(crate) mod problem;
mod range;
mod reports;
pub(crate) mod rollouts;
pub(crate) mod series;
pub(crate) mod steps;
mod tokens;
mod webhooks;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use tokio::sync::Semaphore;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, InfoBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::imports::{Import, Imported};
pub(crate) use self::problem::Problem;
pub(crate) use self::rollouts::{NewMark, Rollout, rollout};
use crate::auth::Tokens;
use crate::context::Context;
use crate::ingest::Ingest;

pub(crate) struct Api {
    pub(crate) context: Context,
    pub(crate) tokens: Tokens,
    ingest: Ingest,
    /// Queries that merge histograms, of which only a few run at once.
    merges: Semaphore,
    /// An import is held in memory whole, so one runs at a time.
    imports: Semaphore,
    openapi: OpenApi,
}

pub(crate) type Routes = OpenApiRouter<Arc<Api>>;
pub(crate) type State = axum::extract::State<Arc<Api>>;
type Reply<T> = Result<axum::Json<T>, Problem>;

const CONCURRENT_MERGES: usize = 2;

/// The API with `more` routes, and `pages` that its document leaves out.
pub(crate) fn router(
    context: Context,
    tokens: Tokens,
    more: Routes,
    pages: Router<Arc<Api>>,
) -> Router {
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
            .routes(routes!(rollouts::get_forecast))
            .routes(routes!(coverage::get_coverage))
            .routes(routes!(rollouts::unmark))
            .merge(imports::routes())
            .merge(alerts::routes())
            .merge(webhooks::routes())
            .routes(routes!(tokens::list_tokens, tokens::create_token))
            .routes(routes!(tokens::revoke_token))
            .merge(more)
            .split_for_parts();
    describe(&mut openapi);
    let ingest = Ingest::start(context.with_own_pool(3));
    let merges = Semaphore::new(CONCURRENT_MERGES);
    let api =
        Arc::new(Api { context, tokens, ingest, merges, imports: Semaphore::new(1), openapi });
    router
        .route_layer(from_fn_with_state(Arc::clone(&api), no_query::refuse_query))
        .merge(pages)
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .with_state(api)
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
