//! Prometheus's HTTP API. Ranges are asked in pieces that the server is willing to answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use patchwatch_store::{Labels, Span};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};
use url::Url;

use super::labels::{NAME, is_name};
use super::quoting::Secrets;
use super::replies::{Matrix, RangeData, Reply};
use crate::{Error, Result, address, http_client};

/// Prometheus refuses over 11,000 steps, and far fewer if they touch too many samples.
const PIECE_STEPS: i64 = 2000;
const PIECE_BYTES: usize = 24 << 20;
/// The most quotes and braces in one answer. Once parsed, each string or object takes many times its size in JSON.
const MAX_JSON_DELIMITERS: [(u8, usize); 2] = [(b'"', 2_400_000), (b'{', 150_000)];
/// The longest pause in the middle of an answer.
const STALL: Duration = Duration::from_secs(15);
/// Longer than the two minutes after which Prometheus gives up by itself.
const TIMEOUT: Duration = Duration::from_secs(180);
/// A longer query is posted, since proxies refuse a long URL.
const LONGEST_GET: usize = 2000;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.');

/// All of it but the URL's origin and path may be secret.
pub struct Access {
    pub url: String,
    pub token: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// PEM certificates.
    pub ca: Option<String>,
}

/// Unix milliseconds. Both ends count.
#[derive(Clone, Copy)]
pub struct Steps {
    pub first: i64,
    pub last: i64,
    pub step: i64,
}

pub struct Prometheus {
    http: Client,
    /// It may hold a password, so only [`Prometheus::name`] is ever shown.
    url: Url,
    token: Option<String>,
    secrets: Secrets,
    /// Whether an answer that may lack data is an error, or only a warning.
    needs_whole: bool,
    pub warnings: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The query may be too large. Servers use the same status codes for that as for an invalid query, and only the
    /// message differs. So we retry in smaller pieces, which wastes only a few requests if the query is invalid.
    #[error("{0}")]
    MayBeTooMuch(String),
    #[error("{0}")]
    Failed(String),
}

impl Steps {
    pub fn count(self) -> i64 {
        (self.last - self.first) / self.step + 1
    }
}

impl Prometheus {
    /// For a command that a user runs, which uses their proxy.
    pub fn for_user(access: &Access) -> Result<Self> {
        let url =
            Url::parse(&access.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url
            .ok_or_else(|| Error::invalid("--url is no URL; write it as http://127.0.0.1:9090"))?;
        let is_local = http_client::is_loopback(&url);
        Self::new(access, url, |http| if is_local { http.no_proxy() } else { http })
    }

    /// For the collector, which guards the address and stores only whole answers.
    pub(crate) fn for_collector(access: &Access) -> Result<Self> {
        let url = address::check_url(&access.url)
            .map_err(|why| Error::invalid(format!("url cannot be used: {why}")))?;
        let server = Self::new(access, url, |http| {
            http.no_proxy().dns_resolver(Arc::new(address::Resolver))
        })?;
        Ok(Self { needs_whole: true, ..server })
    }

    fn new(
        access: &Access,
        url: Url,
        route: impl Fn(ClientBuilder) -> ClientBuilder,
    ) -> Result<Self> {
        let mut headers = HeaderMap::new();
        for (name, value) in &access.headers {
            let header = name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
            let (name, value) =
                header.ok_or_else(|| Error::invalid(format!("{name:?} is no valid header")))?;
            headers.append(name, value);
        }
        let http = http_client::client(access.ca.as_deref(), |http| {
            route(http).timeout(TIMEOUT).default_headers(headers.clone())
        })?;
        Ok(Self {
            http,
            secrets: Secrets::of(&url, access.token.iter().chain(access.headers.values())),
            url,
            token: access.token.clone(),
            needs_whole: false,
            warnings: BTreeSet::new(),
        })
    }

    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// A label's name as this server's queries write it. Prometheus 3 quotes one that has dots, and
    /// older releases of VictoriaMetrics take it only bare.
    pub(crate) async fn spell(&mut self, label: &str) -> Result<String, QueryError> {
        if is_name(label) {
            return Ok(label.into());
        }
        let quoted = serde_json::Value::from(label).to_string();
        match self
            .ask::<IgnoredAny>("query", ("query", &format!("up{{{quoted}=\"a\"}}")), &[])
            .await
        {
            Err(QueryError::MayBeTooMuch(_)) => Ok(label.into()),
            other => other.map(|_| quoted),
        }
    }

    /// `progress` is told how many steps each piece had.
    pub async fn range(
        &mut self,
        query: &str,
        steps: Steps,
        most_samples: usize,
        progress: impl Fn(i64),
    ) -> Result<Matrix, QueryError> {
        let (mut matrix, mut samples) = (Matrix::new(), 0);
        let (mut first, mut size) = (steps.first, PIECE_STEPS);
        while first <= steps.last {
            let piece =
                Steps { first, last: steps.last.min(first + (size - 1) * steps.step), ..steps };
            let times =
                [("start", piece.first), ("end", piece.last), ("step", piece.step)].map(in_seconds);
            let data: RangeData = match self.ask("query_range", ("query", query), &times).await {
                Err(QueryError::MayBeTooMuch(_)) if piece.count() > 4 => {
                    size = piece.count() / 4;
                    continue;
                }
                other => other?,
            };
            samples += data.add_to(&mut matrix, |time| (piece.first..=piece.last).contains(&time));
            if samples > most_samples {
                return Err(QueryError::MayBeTooMuch(format!(
                    "it gives over {most_samples} samples; select fewer series, or give a longer --step"
                )));
            }
            progress(piece.count());
            first = piece.last + steps.step;
        }
        Ok(matrix)
    }

    /// This method and the next two read only the index, so they may return results from hours outside the span.
    pub(crate) async fn label_names(
        &mut self,
        selector: &str,
        span: Span,
    ) -> Result<BTreeSet<String>, QueryError> {
        let mut names: BTreeSet<String> = self.look_up("labels", selector, span).await?;
        // VictoriaMetrics lists this one even where no series matches.
        names.remove(NAME);
        Ok(names)
    }

    pub(crate) async fn label_values(
        &mut self,
        label: &str,
        selector: &str,
        span: Span,
    ) -> Result<Vec<String>, QueryError> {
        self.look_up(
            &format!("label/{}/values", utf8_percent_encode(label, IN_PATH)),
            selector,
            span,
        )
        .await
    }

    pub(crate) async fn series(
        &mut self,
        selector: &str,
        span: Span,
    ) -> Result<Vec<Labels>, QueryError> {
        self.look_up("series", selector, span).await
    }

    async fn look_up<T: Default + DeserializeOwned>(
        &mut self,
        route: &str,
        selector: &str,
        span: Span,
    ) -> Result<T, QueryError> {
        self.ask(
            route,
            ("match[]", selector),
            &[("start", span.from), ("end", span.to)].map(in_seconds),
        )
        .await
    }

    async fn ask<T: Default + DeserializeOwned>(
        &mut self,
        route: &str,
        (key, query): (&str, &str),
        times: &[(&str, String)],
    ) -> Result<T, QueryError> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/api/v1/{route}", url.path().trim_end_matches('/')));
        let mut fields = vec![(key, query)];
        fields.extend(times.iter().map(|(name, seconds)| (*name, seconds.as_str())));
        // Thanos and VictoriaMetrics each have a parameter that forbids partial answers. Other servers ignore them.
        fields.extend(
            [("partial_response", "false"), ("deny_partial_response", "1")]
                .iter()
                .filter(|_| self.needs_whole),
        );
        let mut request = if query.len() > LONGEST_GET {
            self.http.post(url).form(&fields)
        } else {
            self.http.get(url).query(&fields)
        };
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if matches!(status.as_u16(), 401 | 403)
            && response.headers().contains_key("x-amzn-errortype")
        {
            return Err(QueryError::Failed(format!(
                "{} answered {status}; Amazon's Prometheus takes only signed requests, so run aws-sigv4-proxy and give its address as --url",
                self.name()
            )));
        }
        let body = self.body(response).await?;
        self.unwrap(status, serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn body(&self, mut response: reqwest::Response) -> Result<Vec<u8>, QueryError> {
        let stalled =
            |_| QueryError::Failed(format!("{} stopped in the middle of an answer", self.name()));
        let too_much =
            || QueryError::MayBeTooMuch("the answer has too many series; select fewer".into());
        let mut body = Vec::new();
        while let Some(chunk) = tokio::time::timeout(STALL, response.chunk())
            .await
            .map_err(stalled)?
            .map_err(|error| self.unreachable(error))?
        {
            body.extend(&chunk);
            if body.len() > PIECE_BYTES {
                return Err(too_much());
            }
        }
        let is_over =
            |(mark, most): (u8, usize)| body.iter().filter(|byte| **byte == mark).count() > most;
        if MAX_JSON_DELIMITERS.into_iter().any(is_over) { Err(too_much()) } else { Ok(body) }
    }

    fn unreachable(&self, error: reqwest::Error) -> QueryError {
        let error = error.without_url();
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        QueryError::Failed(format!(
            "cannot reach Prometheus at {} ({cause}); check --url",
            self.name()
        ))
    }

    fn unwrap<T: Default>(&mut self, status: StatusCode, reply: Reply<T>) -> Result<T, QueryError> {
        let (name, warnings) = (self.name(), reply.warnings.unwrap_or_default());
        // The query engine's own remarks carry this prefix. Any other warning is from the storage.
        let lacking =
            warnings.iter().map(String::as_str).find(|words| !words.starts_with("PromQL "));
        let lacking = lacking.or(reply.is_partial.then_some("a storage node is away"));
        let why = match (status.as_u16(), lacking) {
            (200, Some(cause)) if self.needs_whole || reply.is_partial => {
                format!(
                    "{name} gave a partial answer, which is not stored: {}",
                    self.secrets.quote(cause)
                )
            }
            (200, _) if reply.status == "success" => {
                self.warnings
                    .extend(warnings.iter().take(10).map(|words| self.secrets.quote(words)));
                return Ok(reply.data.unwrap_or_default());
            }
            (401 | 403, _) => format!(
                "{name} answered {status}; set PROMETHEUS_TOKEN, put USER:PASSWORD@ in the URL, or name a tenant with --header X-Scope-OrgID=NAME"
            ),
            _ if !reply.error.is_empty() => {
                format!("Prometheus refused it: {}", self.secrets.quote(&reply.error))
            }
            (429 | 500.., _) => {
                format!("{name} answered {status}; it may be starting or overloaded")
            }
            _ => format!(
                "{name} answered {status}, and not as Prometheus does; --url must be all that comes before /api/v1"
            ),
        };
        Err(if matches!(status.as_u16(), 400 | 413 | 422 | 503 | 504) {
            QueryError::MayBeTooMuch(why)
        } else {
            QueryError::Failed(why)
        })
    }
}

fn in_seconds((name, millis): (&str, i64)) -> (&str, String) {
    (name, (millis as f64 / 1e3).to_string())
}

impl From<QueryError> for Error {
    fn from(error: QueryError) -> Self {
        Self::Invalid(error.to_string())
    }
}
