//! Where agents send their reports.

use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName};
use patchwatch_proto::{Ack, PROTOBUF, limits};
use patchwatch_service::ingest::{JsonBatch, inflate};
use utoipa_axum::routes;

use crate::http::access::IngestAccess;
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{body_size, read_body};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(send_reports))
}

const BODY_TIMEOUT: Duration = Duration::from_secs(20);

/// Stores a batch of reports, and answers once they are committed.
///
/// A report that was stored before is counted as a duplicate. One that can never be stored is
/// listed under `rejected`, and its neighbours go through. A JSON batch with nothing but rejected
/// reports is answered with 400.
#[utoipa::path(
    post, path = "/api/v1/reports", tag = "reports",
    request_body(content((JsonBatch = "application/json"), ("application/x-protobuf"))),
    responses((status = OK, body = Ack)),
)]
async fn send_reports(
    IngestAccess(grant): IngestAccess,
    app: State,
    request: Request,
) -> Reply<Ack> {
    let encoding = encoding(request.headers())?;
    let body = request.into_body();
    let size = body_size(&body, limits::BODY_BYTES)?;
    let mut reservation = app.ingest.reserve(size)?;
    let mut body = read_body(body, limits::BODY_BYTES, BODY_TIMEOUT).await?;
    if encoding.gzip {
        body = inflate(&body)?;
        drop(reservation);
        reservation = app.ingest.reserve(body.len())?;
    }
    let ack = app.ingest.accept(reservation, body, encoding.json, grant.binding.as_deref()).await?;
    // A person's script checks the status. An agent must be told to let such reports go.
    match ack.rejected.first() {
        Some(first) if encoding.json && ack.stored + ack.duplicates == 0 => Err(
            Problem::bad_request(format!("report {} is malformed: {}", first.index, first.reason)),
        ),
        _ => Ok(Json(ack)),
    }
}

struct Encoding {
    json: bool,
    gzip: bool,
}

fn encoding(headers: &HeaderMap) -> Result<Encoding, Problem> {
    let header = |name: HeaderName| {
        let text = headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        text.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    };
    let unsupported = |detail: &str| Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
    let json = match header(CONTENT_TYPE).as_str() {
        "application/json" => true,
        PROTOBUF | "application/protobuf" => false,
        _ => return unsupported("set Content-Type to application/json or application/x-protobuf"),
    };
    match header(CONTENT_ENCODING).as_str() {
        "" | "identity" => Ok(Encoding { json, gzip: false }),
        "gzip" => Ok(Encoding { json, gzip: true }),
        _ => unsupported("that Content-Encoding is unknown; use gzip, or none"),
    }
}
