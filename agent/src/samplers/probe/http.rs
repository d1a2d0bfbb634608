//! Probes any HTTP server, such as ArangoDB, with a `GET` on a connection that stays open.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Session;
use super::connection::{busy, refused};
use super::target::ProbeTarget;

/// A longer reply is not read to its end, so its connection is not used again.
const REPLY_BYTES: u64 = 1 << 20;

pub(super) struct HttpSession {
    client: ureq::Agent,
    url: String,
    authorization: Option<String>,
}

impl HttpSession {
    pub(super) fn connect(
        target: &ProbeTarget,
        client: &ureq::Agent,
        url: &str,
    ) -> io::Result<Self> {
        let password = target.password()?.unwrap_or_default();
        let login =
            target.user.as_ref().map(|user| BASE64_STANDARD.encode(format!("{user}:{password}")));
        let authorization = login.map(|login| format!("Basic {login}"));
        Ok(Self { client: client.clone(), url: url.into(), authorization })
    }
}

impl Session for HttpSession {
    fn ping(&mut self) -> io::Result<()> {
        let mut request = self.client.get(&self.url);
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.call().map_err(describe)?;
        let mut body = response.body_mut().as_reader().take(REPLY_BYTES);
        io::copy(&mut body, &mut io::sink()).map_err(|error| describe(error.into()))?;
        match response.status() {
            status if status.is_success() => Ok(()),
            status if matches!(status.as_u16(), 401 | 403 | 429) => {
                Err(refused(status.to_string().as_bytes()))
            }
            status => Err(busy(status.to_string().as_bytes())),
        }
    }
}

fn describe(error: ureq::Error) -> io::Error {
    match error {
        ureq::Error::Timeout(_) => io::ErrorKind::TimedOut.into(),
        ureq::Error::Io(error) => error,
        // These would quote the URL, whose query may hold a key.
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => io::Error::other("the URL is not usable"),
        other => io::Error::other(other),
    }
}
