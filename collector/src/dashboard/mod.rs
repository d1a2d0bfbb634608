//! The pages that a collector serves.

use std::sync::Arc;

use axum::Router;
use utoipa_axum::router::OpenApiRouter;

use crate::api::Api;

pub(crate) fn routes() -> Router<Arc<Api>> {
    Router::new()
}

pub(crate) fn api_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
}
