//! What the API and the dashboard both offer as a file.

use axum::http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{Html, IntoResponse, Response};
use patchwatch_analysis::label;
use patchwatch_service::fleet::HostStatus;
use patchwatch_service::measurements::{self, RangeQuery, Whose};
use patchwatch_service::overview::{self, Detailed};
use patchwatch_service::{Error, Service, compute, rollouts};

use crate::http::problem::Problem;
use crate::render::csv;
use crate::render::html::pages::rollout::{DETAILS_IN_A_FILE, page};
use crate::render::interval_log::interval_log;

pub(super) type Download = Result<Response, Problem>;

/// A rollout as one self-contained file, for a postmortem.
pub(super) async fn saved_report(service: &Service, id: &str, by: &[String]) -> Download {
    let found = overview::rollout(service, id, by, Detailed::Worst(DETAILS_IN_A_FILE)).await?;
    Ok(attachment(&format!("rollout-{id}.html"), Html(page(&found, None, None).into_file())))
}

/// Of the `cohort` of that name, or of all if it is empty.
pub(super) async fn folded_stacks(
    service: &Service,
    id: &str,
    by: Vec<String>,
    cohort: &str,
) -> Download {
    let lines = rollouts::stacks(service, id, by, cohort).await?;
    Ok(attachment(&format!("rollout-{id}.folded"), lines.join("\n") + "\n"))
}

pub(super) async fn series(service: &Service, whose: Whose<'_>, query: &RangeQuery) -> Download {
    let subject = subject(whose);
    table(
        &format!("{}-series.csv", subject.1),
        csv::series(subject, &measurements::all_series(service, whose, query).await?),
    )
}

pub(super) fn hosts(hosts: &[HostStatus]) -> Download {
    table("hosts.csv", csv::hosts(hosts))
}

pub(super) async fn history(service: &Service, query: &rollouts::HistoryQuery) -> Download {
    table("rollouts.csv", csv::history(&rollouts::history(service, query).await?))
}

pub(super) async fn verdicts(service: &Service, id: &str, by: Vec<String>) -> Download {
    table(&format!("rollout-{id}.csv"), csv::verdicts(&rollouts::rollout(service, id, by).await?))
}

pub(super) async fn histograms(
    service: &Service,
    whose: Whose<'_>,
    query: &RangeQuery,
) -> Download {
    let blocks = measurements::intervals(service, whose, query).await?;
    let log = compute(move || interval_log(&blocks))
        .await?
        .map_err(|cause| Error::Internal(cause.into()))?;
    Ok(attachment(
        &format!("{}.hlog", subject(whose).1),
        ([(CONTENT_TYPE, "text/plain; charset=utf-8")], log),
    ))
}

fn subject(whose: Whose<'_>) -> (&str, &str) {
    match whose {
        Whose::Host(name) => (label::HOST, name),
        Whose::InstanceType(name) => (label::INSTANCE_TYPE, name),
    }
}

fn table(name: &str, written: ::csv::Result<Vec<u8>>) -> Download {
    let bytes = written.map_err(|cause| Error::Internal(cause.into()))?;
    Ok(attachment(name, ([(CONTENT_TYPE, "text/csv; charset=utf-8")], bytes)))
}

fn attachment(name: &str, body: impl IntoResponse) -> Response {
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
    let headers = [
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        (CACHE_CONTROL, "no-store".into()),
        (X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
    ];
    (headers, body).into_response()
}
