//! The files that pages link to.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use patchwatch_service::measurements::{RangeQuery, Whose};
use patchwatch_service::overview;

use super::reply::{Name, PageReply};
use super::session::Viewer;
use crate::http::app::{App, State};
use crate::http::downloads;
use crate::http::extract::Query;
use crate::http::problem::Problem;
use crate::render::html::view::View;

type Range = Result<Query<RangeQuery>, Problem>;
type Subject = fn(&str) -> Whose;

pub(super) fn routes() -> Router<Arc<App>> {
    let mut router = Router::new()
        .route("/hosts.csv", get(hosts))
        .route("/rollouts.csv", get(history))
        .route("/rollouts/{id}/report", get(report))
        .route("/rollouts/{id}/stacks", get(stacks))
        .route("/rollouts/{id}/verdicts.csv", get(verdicts));
    let subjects: [(_, Subject); 2] = [
        ("/hosts/{name}", |name| Whose::Host(name)),
        ("/instance-types/{type}", |name| Whose::InstanceType(name)),
    ];
    for (path, whose) in subjects {
        let series = async move |_: Viewer, app: State, name: Name, range: Range| -> PageReply {
            Ok(downloads::series(&app.service, whose(&name?.0), &range?.0).await?)
        };
        let histograms =
            async move |_: Viewer, app: State, name: Name, range: Range| -> PageReply {
                Ok(downloads::histograms(&app.service, whose(&name?.0), &range?.0).await?)
            };
        router = router
            .route(&format!("{path}/series.csv"), get(series))
            .route(&format!("{path}/latency.hlog"), get(histograms));
    }
    router
}

async fn hosts(app: State, view: View) -> PageReply {
    Ok(downloads::hosts(&overview::all_found(&app.service, view.search()).await?)?)
}

async fn report(app: State, id: Name, view: View) -> PageReply {
    Ok(downloads::saved_report(&app.service, &id?.0, &view.by).await?)
}

async fn stacks(app: State, id: Name, view: View) -> PageReply {
    Ok(downloads::folded_stacks(&app.service, &id?.0, view.by, &view.cohort).await?)
}

async fn verdicts(app: State, id: Name, view: View) -> PageReply {
    Ok(downloads::verdicts(&app.service, &id?.0, view.by).await?)
}

async fn history(app: State, view: View) -> PageReply {
    Ok(downloads::history(&app.service, &view.history()).await?)
}
