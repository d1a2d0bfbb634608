//! Finding a collector, and calling its API.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use patchwatch_service::rollouts::Rollout;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::server::Login;

const DEFAULT_URL: &str = "http://127.0.0.1:7741";

/// The token comes from PATCHWATCH_TOKEN, since a flag would show in the process list.
#[derive(Debug, clap::Args)]
pub(super) struct ClientArgs {
    /// The collector. Its token is read from PATCHWATCH_TOKEN [default: the one you run here]
    #[arg(long, value_name = "URL", env = "PATCHWATCH_URL", global = true)]
    collector: Option<String>,
    /// Trust this PEM certificate authority too
    #[arg(long, value_name = "FILE", env = "PATCHWATCH_CA_FILE", global = true)]
    ca_file: Option<PathBuf>,
}

pub(super) struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error(
        "cannot reach a collector at {url} ({cause}); start one with `patchwatch up`, or set PATCHWATCH_URL"
    )]
    Unreachable { url: Url, cause: String },
    #[error(
        "cannot trust the collector at {url} ({cause}); give its certificate authority with --ca-file, and use a name that its certificate has"
    )]
    Untrusted { url: Url, cause: String },
    #[error("{detail}")]
    Refused { status: StatusCode, detail: String },
    #[error("{url} did not answer as a patchwatch collector does ({cause}); check PATCHWATCH_URL")]
    Garbled { url: Url, cause: String },
}

impl ClientArgs {
    pub(super) fn connect(&self) -> anyhow::Result<Client> {
        let running = Login::running();
        let url = match (self.collector.as_deref().filter(|url| !url.is_empty()), &running[..]) {
            (Some(url), _) => url,
            (None, [only]) => &only.url,
            (None, all) if all.is_empty() || all.iter().any(|login| login.url == DEFAULT_URL) => {
                DEFAULT_URL
            }
            (None, all) => {
                let urls: Vec<_> = all.iter().map(|login| login.url.as_str()).collect();
                bail!(
                    "several collectors run here ({}); set PATCHWATCH_URL to one",
                    urls.join(", ")
                );
            }
        };
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.with_context(|| {
            format!("{url:?} is not a collector's URL; write it as {DEFAULT_URL}")
        })?;
        let origin = base.origin().ascii_serialization().replace("//localhost:", "//127.0.0.1:");
        let login = running.iter().find(|login| login.url == origin);
        let local = login.map(|login| login.token.clone());
        let ca_file = self.ca_file.as_deref().or_else(|| login?.ca_file.as_deref());
        let given = std::env::var("PATCHWATCH_TOKEN").ok().filter(|token| !token.trim().is_empty());

        let is_local = local.is_some() || patchwatch_service::http_client::is_loopback(&base);
        let authorities = patchwatch_service::http_client::read_authorities(ca_file)?;
        let http = patchwatch_service::http_client::client(authorities.as_deref(), |http| {
            if is_local { http.no_proxy() } else { http }.timeout(Duration::from_secs(300))
        })?;
        Ok(Client { http, base, token: given.or(local) })
    }
}

impl Client {
    /// A request to the route below `/api/v1` that `segments` name. They are escaped.
    pub(super) fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["api", "v1"]).extend(segments);
        }
        let request = self.http.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token.trim()),
            None => request,
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, CallError> {
        let body = self.fetch(request).await?;
        let garbled = |error: serde_json::Error| CallError::Garbled {
            url: self.base.clone(),
            cause: error.to_string(),
        };
        serde_json::from_slice(&body).map_err(garbled)
    }

    /// A reply with no content reads as JSON's `null`.
    pub(super) async fn fetch(&self, request: RequestBuilder) -> Result<bytes::Bytes, CallError> {
        let url = self.base.clone();
        let unreachable = |error: reqwest::Error| {
            let error = anyhow::Error::from(error);
            let cause = error.root_cause().to_string();
            if error.chain().any(is_certificate_error) {
                return CallError::Untrusted { url: url.clone(), cause };
            }
            CallError::Unreachable { url: url.clone(), cause }
        };
        let reply = request.send().await.map_err(unreachable)?;
        let (status, body) = (reply.status(), reply.bytes().await.map_err(unreachable)?);
        if !status.is_success() {
            let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
            let detail = problem["detail"]
                .as_str()
                .map_or(format!("{url} answered {status}"), str::to_owned);
            return Err(CallError::Refused { status, detail });
        }
        Ok(if status == StatusCode::NO_CONTENT { "null".into() } else { body })
    }

    /// Every item of a list, over all its pages.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        route: &[&str],
    ) -> Result<Vec<T>, CallError> {
        self.list_where(route, &[]).await
    }

    pub(super) async fn list_where<T: DeserializeOwned>(
        &self,
        route: &[&str],
        query: &[(&str, String)],
    ) -> Result<Vec<T>, CallError> {
        #[derive(serde::Deserialize)]
        struct ListPage<T> {
            items: Vec<T>,
            next: Option<String>,
        }
        let (mut all, mut cursor) = (Vec::new(), None);
        loop {
            let request =
                self.request(Method::GET, route).query(query).query(&[("cursor", cursor)]);
            let page: ListPage<T> = self.call(request).await?;
            all.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(all);
            }
        }
    }

    /// The id of the one real rollout in progress, if there is any. In a collector that knows only
    /// imported history, that history stands in for it.
    pub(super) async fn rollout_in_progress(&self) -> anyhow::Result<Option<String>> {
        let mut rollouts = self.list::<Rollout>(&["rollouts"]).await?;
        rollouts.retain(|rollout| !rollout.simulated && rollout.dismissed.is_none());
        if !rollouts.iter().all(|rollout| rollout.historical) {
            rollouts.retain(|rollout| rollout.in_progress);
        }
        let mut ids: Vec<_> = rollouts.into_iter().map(|rollout| rollout.id).collect();
        if ids.len() > 1 {
            bail!(
                "several rollouts are in progress; name one of: {}. The gate also takes --all",
                ids.join(", ")
            );
        }
        Ok(ids.pop())
    }
}

/// Asks again, for as long as `wait`, while the answer `is_open` or the collector is away.
pub(super) async fn keep_asking<T>(
    wait: Duration,
    ask: impl AsyncFn() -> anyhow::Result<T>,
    is_open: impl Fn(&T) -> bool,
    why: impl Fn(&T) -> String,
) -> anyhow::Result<T> {
    let started = Instant::now();
    // It draws only where standard error is a terminal.
    let progress = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} Waiting for {elapsed}. {wide_msg}")?)
        .with_finish(ProgressFinish::AndClear);
    loop {
        let (asked, left) = (ask().await, wait.saturating_sub(started.elapsed()));
        if left.is_zero() || !asked.as_ref().map_or_else(is_transient, &is_open) {
            return asked;
        }
        let reason = asked.as_ref().map_or_else(ToString::to_string, &why);
        progress.set_message(super::inert(&reason).replace('\n', " "));
        progress.enable_steady_tick(Duration::from_millis(200));
        tokio::time::sleep(patchwatch_proto::pause_after(started.elapsed()).min(left)).await;
    }
}

/// A collector that is restarting, or a rollout whose first host is still rebooting, is worth
/// waiting for.
fn is_transient(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(CallError::Unreachable { .. }) => true,
        Some(CallError::Refused { status, .. }) => {
            status.is_server_error()
                || [StatusCode::NOT_FOUND, StatusCode::TOO_MANY_REQUESTS].contains(status)
        }
        _ => false,
    }
}

/// rustls's error comes wrapped in I/O errors, which skip their own contents when asked for a source.
fn is_certificate_error(error: &(dyn std::error::Error + 'static)) -> bool {
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || wrapped.is_some_and(|inner| is_certificate_error(inner))
}
