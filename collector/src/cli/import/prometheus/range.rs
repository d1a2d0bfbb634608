//! Prometheus's `query_range`, asked in pieces that it is willing to answer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use patchwatch_analysis::Labels;
use patchwatch_service::imports::Import;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Client, StatusCode};
use serde::Deserialize;
use url::Url;

use crate::cli::files::progress_bar;

/// The label that holds a metric's name.
pub(super) const NAME: &str = "__name__";

/// Prometheus refuses over 11,000 steps, and far fewer if they touch too many samples.
const PIECE_STEPS: i64 = 2000;
const PIECE_BYTES: usize = 256 << 20;
/// Patch levels come for every machine, not only for the hosts that are imported.
const MOST_SAMPLES: usize = 20 * Import::MOST_POINTS;
/// Longer than the two minutes after which Prometheus gives up by itself.
const TIMEOUT: Duration = Duration::from_secs(180);

/// Each series' Unix milliseconds and values, in time order.
pub(super) type Matrix = BTreeMap<Labels, Vec<(i64, f64)>>;

/// Unix milliseconds. Both ends count.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub(super) first: i64,
    pub(super) last: i64,
    pub(super) step: i64,
}

pub(super) struct PrometheusApi {
    http: Client,
    /// It may hold a password, so only [`PrometheusApi::name`] is ever shown.
    url: Url,
    token: Option<String>,
    pub(super) warnings: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RangeReply {
    status: String,
    error: String,
    warnings: BTreeSet<String>,
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    result: Vec<RangeSeries>,
}

#[derive(Deserialize)]
struct RangeSeries {
    metric: Labels,
    /// Absent from a native histogram.
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl Steps {
    pub(super) fn count(self) -> i64 {
        (self.last - self.first) / self.step + 1
    }
}

impl PrometheusApi {
    pub(super) fn new(
        url: &str,
        headers: &[(String, String)],
        ca_file: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.context("--url is no URL; write it as http://127.0.0.1:9090")?;
        url.set_path(&format!("{}/api/v1/query_range", url.path().trim_end_matches('/')));
        let mut sent = HeaderMap::new();
        for (name, value) in headers {
            let header = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            let (name, value) =
                header.with_context(|| format!("--header {name:?} is no valid header"))?;
            sent.append(name, value);
        }

        let http = patchwatch_service::http_client::client(ca_file, |http| {
            if patchwatch_service::http_client::is_loopback(&url) { http.no_proxy() } else { http }
                .timeout(TIMEOUT)
                .default_headers(sent.clone())
        })?;
        let token = std::env::var("PROMETHEUS_TOKEN").ok().filter(|token| !token.trim().is_empty());
        Ok(Self { http, url, token, warnings: BTreeSet::new() })
    }

    pub(super) fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(super) async fn range(&mut self, query: &str, steps: Steps) -> anyhow::Result<Matrix> {
        let progress = progress_bar(steps.count().unsigned_abs(), "querying step {pos} of {len}");
        let (mut matrix, mut samples) = (Matrix::new(), 0);
        let (mut first, mut size) = (steps.first, PIECE_STEPS);
        while first <= steps.last {
            let piece =
                Steps { first, last: steps.last.min(first + (size - 1) * steps.step), ..steps };
            let (status, reply) = self.ask(query, piece).await?;
            if may_be_too_much(status) && piece.count() > 10 {
                size = piece.count() / 4;
                continue;
            }
            self.check(status, &reply)?;
            self.warnings.extend(reply.warnings);
            for RangeSeries { metric, values } in reply.data.result {
                samples += values.len();
                let read =
                    values.iter().map(|(time, value)| ((time * 1e3).round() as i64, number(value)));
                let within = read.filter(|(time, _)| (piece.first..=piece.last).contains(time));
                matrix.entry(metric).or_default().extend(within);
            }
            ensure!(
                samples <= MOST_SAMPLES,
                "it gives over {MOST_SAMPLES} samples; select fewer series, or give a longer --step"
            );
            progress.inc(piece.count().unsigned_abs());
            first = piece.last + steps.step;
        }
        Ok(matrix)
    }

    async fn ask(&self, query: &str, piece: Steps) -> anyhow::Result<(StatusCode, RangeReply)> {
        let times = [("start", piece.first), ("end", piece.last), ("step", piece.step)];
        let times = times.map(|(name, millis)| (name, millis as f64 / 1e3));
        let mut request = self.http.get(self.url.clone()).query(&[("query", query)]).query(&times);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let unreachable = |error: reqwest::Error| {
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            anyhow!("cannot reach Prometheus at {} ({cause}); check --url", self.name())
        };
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(&chunk);
            if body.len() > PIECE_BYTES {
                let error = "the answer has too many samples".to_owned();
                return Ok((
                    StatusCode::UNPROCESSABLE_ENTITY,
                    RangeReply { error, ..RangeReply::default() },
                ));
            }
        }
        Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
    }

    fn check(&self, status: StatusCode, reply: &RangeReply) -> anyhow::Result<()> {
        let name = self.name();
        match status {
            StatusCode::OK if reply.status == "success" => Ok(()),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!(
                "{name} answered {status}; set PROMETHEUS_TOKEN, or put USER:PASSWORD@ in the URL"
            ),
            _ if !reply.error.is_empty() => bail!("Prometheus refused it: {}", reply.error),
            _ => bail!(
                "{name} answered {status}, and not as Prometheus does; --url must be all that comes \
                 before /api/v1"
            ),
        }
    }
}

/// Whether a shorter range might be answered. Servers refuse a range that is too large with 400 or
/// 422, or time out, and only their prose tells that from a bad query. A bad query is refused at
/// any size, so it costs only a few quick requests more.
fn may_be_too_much(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 422 | 503 | 504)
}

/// Nine digits of a value. Prometheus sums in no fixed order, so the last ones vary between asks,
/// and a second import would store the point again.
fn number(text: &str) -> f64 {
    text.parse().and_then(|value: f64| format!("{value:.8e}").parse()).unwrap_or(f64::NAN)
}
