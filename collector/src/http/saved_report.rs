//! A rollout as one self-contained file, for a postmortem.

use axum::http::header::{CACHE_CONTROL, CONTENT_DISPOSITION};
use axum::response::{Html, IntoResponse, Response};
use patchwatch_service::Service;
use patchwatch_service::overview::{self, Detailed};

use crate::http::problem::Problem;
use crate::render::html::pages::rollout::{DETAILS_IN_A_FILE, page};

pub(super) async fn saved_report(
    service: &Service,
    id: &str,
    by: &[String],
) -> Result<Response, Problem> {
    let found = overview::rollout(service, id, by, Detailed::Worst(DETAILS_IN_A_FILE)).await?;
    let name = id.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
    let headers = [
        (CONTENT_DISPOSITION, format!("attachment; filename=\"rollout-{name}.html\"")),
        (CACHE_CONTROL, "no-store".into()),
    ];
    Ok((headers, Html(page(&found, None, None).into_file())).into_response())
}
