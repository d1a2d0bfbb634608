//! Probes any HTTP server, such as ArangoDB, with a `GET` on a connection that stays open.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Session;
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
        let mut session = Self { client: client.clone(), url: url.into(), authorization };
        // The first request opens the connection, so it is not timed.
        session.ping().map(|()| session)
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
            status => Err(io::Error::other(format!("the server answers {status}"))),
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
