//! What every handler can reach.

use std::sync::Arc;

use patchwatch_service::Service;
use patchwatch_service::access::Access;
use patchwatch_service::ingest::Ingest;

pub(super) struct App {
    pub(super) service: Service,
    pub(super) access: Access,
    pub(super) ingest: Ingest,
    pub(super) openapi: utoipa::openapi::OpenApi,
}

pub(super) type State = axum::extract::State<Arc<App>>;
