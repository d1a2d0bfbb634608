//! One request to a collector, and what its answer means.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use patchwatch_proto::{Ack, Batch, PROTOBUF, Permit};
use prost::Message;
use url::Url;

use crate::config::AgentConfig;
use crate::root::Root;
use crate::sys::clock;
use crate::{http, text};

const TIMEOUT: Duration = Duration::from_secs(30);
const REPLY_BYTES: u64 = 2 << 20;

/// The status, any Retry-After, and the body.
type Answer = (u16, Option<Duration>, Vec<u8>);

pub(crate) struct CollectorClient {
    http: ureq::Agent,
    /// Never empty. The first is the one in use.
    collectors: Vec<Url>,
    token: Option<String>,
    token_file: Option<PathBuf>,
    root: Root,
}

/// Why a batch was not acknowledged. Its reports stay in the spool.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SendError {
    pub(super) cause: FailureKind,
    pub(super) retry_after: Option<Duration>,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FailureKind {
    Unreachable,
    Token,
    /// 429, which is routine when many agents send their backlogs at once.
    Busy,
    /// 400 or 413: a smaller batch may pass.
    Refused,
    Collector,
}

impl SendError {
    /// Whether asking again later may help.
    pub(crate) fn is_retryable(&self) -> bool {
        matches!(self.cause, FailureKind::Unreachable | FailureKind::Busy)
    }
}

impl FailureKind {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Token => "token",
            Self::Busy => "busy",
            Self::Refused => "refused",
            Self::Collector => "collector",
        }
    }
}

impl CollectorClient {
    pub(crate) fn new(config: &AgentConfig) -> anyhow::Result<Self> {
        let secure = config.collector.iter().any(|url| url.scheme() == "https");
        let mut client = Self {
            http: http::client(secure, config.ca_file.as_deref(), TIMEOUT)?,
            collectors: config.collector.clone(),
            token: None,
            token_file: config.token_file.clone(),
            root: config.root(),
        };
        client.read_token()?;
        Ok(client)
    }

    pub(crate) fn collector(&self) -> &str {
        self.collectors[0].as_str().trim_end_matches('/')
    }

    pub(super) fn collectors(&self) -> usize {
        self.collectors.len()
    }

    pub(crate) fn fail_over(&mut self) {
        self.collectors.rotate_left(1);
    }

    pub(crate) fn send(&mut self, agent_id: &str, reports: Vec<Vec<u8>>) -> Result<Ack, SendError> {
        let sent = reports.len();
        let body = Batch {
            agent_id: agent_id.into(),
            boot_id: self.root.boot_id(),
            sent_at: Some(clock::unix_ms()),
            uptime_ms: Some(clock::uptime_ms()),
            reports,
        };
        let (status, retry_after, reply) = self.post_batch(body).map_err(|error| {
            let remedy = if is_certificate_error(&error) {
                "pass its CA's certificate as --ca-file, and use a name that its own covers"
            } else {
                "check that it runs, and that --collector names it"
            };
            self.error(FailureKind::Unreachable, &format!("cannot be reached: {error}; {remedy}"))
        })?;
        let (cause, remedy) = match status {
            200 => return self.read_ack(&reply, sent),
            401 | 403 => {
                if let Err(error) = self.read_token() {
                    return Err(
                        self.error(FailureKind::Token, &format!("wants a token: {error:#}"))
                    );
                }
                (FailureKind::Token, "put a valid ingest token in PATCHWATCH_TOKEN or --token-file")
            }
            429 => (FailureKind::Busy, "the agent will try again"),
            400 | 413 => (FailureKind::Refused, "the agent will try smaller batches"),
            500.. => (FailureKind::Collector, "the agent will try again"),
            _ => (FailureKind::Collector, "check that --collector names a patchwatch collector"),
        };
        let problem = format!("answered {status}{}; {remedy}", detail(&reply));
        Err(SendError { retry_after, ..self.error(cause, &problem) })
    }

    /// Asks each collector in turn, until one answers.
    pub(crate) fn ask_permit(
        &mut self,
        host: &str,
        query: &[(&str, &str)],
    ) -> Result<Permit, SendError> {
        for _ in 1..self.collectors() {
            match self.ask_one(host, query) {
                Err(error) if error.is_retryable() => self.fail_over(),
                answer => return answer,
            }
        }
        self.ask_one(host, query)
    }

    fn ask_one(&self, host: &str, query: &[(&str, &str)]) -> Result<Permit, SendError> {
        let mut url = self.collectors[0].clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["api", "v1", "hosts", host, "permit"]);
        }
        url.query_pairs_mut().extend_pairs(query);
        let (status, _, reply) = self.post(url.into(), &[]).map_err(|error| {
            self.error(FailureKind::Unreachable, &format!("cannot be reached: {error}"))
        })?;
        let cause =
            if status == 429 || status >= 500 { FailureKind::Busy } else { FailureKind::Refused };
        let permit = serde_json::from_slice(&reply).ok().filter(|_| status == 200);
        permit.ok_or_else(|| self.error(cause, &format!("answered {status}{}", detail(&reply))))
    }

    fn post_batch(&self, batch: Batch) -> Result<Answer, ureq::Error> {
        let body = batch.encode_to_vec();
        drop(batch);
        self.post(format!("{}/api/v1/reports", self.collector()), &body)
    }

    fn post(&self, url: String, body: &[u8]) -> Result<Answer, ureq::Error> {
        let mut request = self.http.post(url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let mut response = request.content_type(PROTOBUF).send(body)?;
        let retry_after = response.headers().get("Retry-After");
        let retry_after = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
        let reply = response.body_mut().with_config().limit(REPLY_BYTES).read_to_vec()?;
        Ok((response.status().as_u16(), retry_after.map(Duration::from_secs), reply))
    }

    /// Requires the reply to account for every report, so that a proxy's empty 200 is not taken for
    /// an acknowledgement.
    fn read_ack(&self, reply: &[u8], sent: usize) -> Result<Ack, SendError> {
        let covered = |ack: &Ack| {
            u64::from(ack.stored) + u64::from(ack.duplicates) + ack.rejected.len() as u64
        };
        let ack = serde_json::from_slice(reply).ok().filter(|ack| covered(ack) == sent as u64);
        let problem = "answered 200 without acknowledging every report; \
                       check that --collector names a patchwatch collector";
        ack.ok_or_else(|| self.error(FailureKind::Collector, problem))
    }

    fn read_token(&mut self) -> anyhow::Result<()> {
        let token = match &self.token_file {
            Some(path) => std::fs::read_to_string(path).with_context(|| {
                format!("cannot read the token in {}; check --token-file", path.display())
            })?,
            None => std::env::var("PATCHWATCH_TOKEN").unwrap_or_default(),
        };
        let token = token.trim();
        let plain = token.bytes().all(|byte| byte.is_ascii_graphic());
        anyhow::ensure!(plain, "the token holds spaces or odd characters; give the token alone");
        self.token = Some(token.to_owned()).filter(|token| !token.is_empty());
        Ok(())
    }

    fn error(&self, cause: FailureKind, problem: &str) -> SendError {
        let message = format!("the collector at {} {problem}", self.collector());
        SendError { cause, retry_after: None, message }
    }
}

/// ureq passes on a failed handshake either as it is or inside an I/O error.
fn is_certificate_error(error: &ureq::Error) -> bool {
    let tls = match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    matches!(
        tls,
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented)
    )
}

/// The words of an RFC 9457 problem, in brackets.
fn detail(reply: &[u8]) -> String {
    #[derive(serde::Deserialize)]
    struct ProblemDetails {
        title: Option<String>,
        detail: Option<String>,
    }
    let words =
        serde_json::from_slice(reply).ok().and_then(|p: ProblemDetails| p.detail.or(p.title));
    words.map(|words| format!(" ({})", text::sentence(&words))).unwrap_or_default()
}
