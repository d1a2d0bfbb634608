//! The dashboard, and the same findings as one self-contained file.
//!
//! Pages are rendered here, and hold their charts as plotly figures. `static/dashboard.js` draws
//! those, and keeps the page fresh. All that a page shows is decided by its URL.

mod assets;
mod charts;
mod frame;
mod pages;
mod session;
mod view;
mod widgets;
mod words;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use utoipa_axum::routes;

pub(crate) use self::pages::analysis::analysis_page;
use self::pages::{fleet, host, hosts, instance_type, report, rollout};
pub(crate) use self::session::sign_in_link;
use crate::api::{Api, Routes};

pub(crate) fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/", get(fleet::page))
        .route("/hosts", get(hosts::page))
        .route("/hosts/{name}", get(host::page))
        .route("/instance-types/{type}", get(instance_type::page))
        .route("/rollouts/{id}", get(rollout::page))
        .route("/rollouts/{id}/report", get(report::download))
        .route("/sign-in", get(session::form).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/{name}", get(assets::serve))
}

pub(crate) fn api_routes() -> Routes {
    Routes::new().routes(routes!(report::get_report))
}
