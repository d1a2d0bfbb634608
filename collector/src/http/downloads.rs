//! What the API and the dashboard both offer as a file.

use axum::http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, X_CONTENT_TYPE_OPTIONS};
use axum::response::{Html, IntoResponse, Response};
use patchwatch_service::overview::{self, Detailed};
use patchwatch_service::{Service, rollouts};

use crate::http::problem::Problem;
use crate::render::html::pages::rollout::{DETAILS_IN_A_FILE, page};

pub(super) type Download = Result<Response, Problem>;

/// A rollout as one self-contained file, for a postmortem.
pub(super) async fn saved_report(service: &Service, id: &str, by: &[String]) -> Download {
    let found = overview::rollout(service, id, by, Detailed::Worst(DETAILS_IN_A_FILE)).await?;
    Ok(attachment(&format!("rollout-{id}.html"), Html(page(&found, None, None).into_file())))
}

pub(super) async fn folded_stacks(service: &Service, id: &str, by: Vec<String>) -> Download {
    let lines = rollouts::stacks(service, id, by).await?;
    Ok(attachment(&format!("rollout-{id}.folded"), lines.join("\n") + "\n"))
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
