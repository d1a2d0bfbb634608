//! Reads a probe's URL. No error quotes it, since it may hold a password.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use super::connection::Connection;
use super::{Session, aerospike, http, mongodb, mysql, postgres, redis};
use crate::{text, tls};

const SCHEMES: &str = "postgres, mysql, redis, rediss, mongodb, aerospike, http or https";
const OPTIONS: &str = "about, host, port, user, password_file, tls or ca_file";

pub(super) struct ProbeTarget {
    protocol: Protocol,
    /// A name or address, or the path of a Unix socket (for Postgres, of its folder).
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: Option<String>,
    password: Option<String>,
    password_file: Option<PathBuf>,
    pub(super) database: Option<String>,
    pub(super) tls: Option<Arc<rustls::ClientConfig>>,
    pub(super) about: Option<String>,
    pub(super) timeout: Duration,
}

enum Protocol {
    Postgres,
    Mysql,
    Redis,
    Mongodb,
    Aerospike,
    /// The URL has lost its login and the agent's own options.
    Http {
        client: ureq::Agent,
        url: String,
    },
}

impl ProbeTarget {
    pub(super) fn parse(text: &str, timeout: Duration) -> anyhow::Result<Self> {
        // libpq allows `postgres://user@/db?host=/dir`, but a URL with a user needs a host.
        let url = Url::parse(text).or_else(|_| Url::parse(&text.replacen("@/", "@localhost/", 1)));
        let url = url.map_err(|error| {
            anyhow!(
                "{error}; write SCHEME://USER:PASSWORD@HOST:PORT, with odd characters %-encoded"
            )
        })?;
        let (protocol, port) = match url.scheme() {
            "postgres" | "postgresql" => (Protocol::Postgres, 5432),
            "mysql" | "mariadb" => (Protocol::Mysql, 3306),
            "redis" | "rediss" => (Protocol::Redis, 6379),
            "mongodb" => (Protocol::Mongodb, 27017),
            "aerospike" => (Protocol::Aerospike, 3000),
            "http" | "https" => (Protocol::http(&url, timeout)?, 0),
            _ => bail!("the URL's scheme is unknown; use {SCHEMES}"),
        };
        let host = match url.host() {
            Some(Host::Ipv6(address)) => Some(address.to_string()),
            _ => url.host_str().and_then(decoded),
        };
        let mut target = Self {
            protocol,
            host: host.unwrap_or_else(|| "localhost".into()),
            port: url.port().unwrap_or(port),
            user: decoded(url.username()),
            password: url.password().and_then(decoded),
            password_file: None,
            database: decoded(url.path().trim_start_matches('/')),
            tls: None,
            about: None,
            timeout,
        };
        let (mut secure, mut any_name, mut ca_file) = (url.scheme() == "rediss", false, None);
        for (key, value) in url.query_pairs() {
            match &*key {
                "about" => target.about = Some(text::name(&value)).filter(|host| !host.is_empty()),
                "password_file" => target.password_file = Some(PathBuf::from(&*value)),
                _ if matches!(target.protocol, Protocol::Http { .. }) => {}
                "ca_file" | "sslrootcert" => ca_file = Some(PathBuf::from(&*value)),
                "host" | "socket" => target.host = value.into(),
                "port" => target.port = value.parse().context("port must be from 1 to 65535")?,
                "user" => target.user = Some(value.into()),
                "password" => target.password = Some(value.into()),
                "tls" | "sslmode" if matches!(&*value, "ca" | "verify-ca") => any_name = true,
                "tls" => secure = value.parse().context("write tls=true, tls=ca or tls=false")?,
                "sslmode" => secure = !matches!(&*value, "disable" | "allow" | "prefer"),
                // An unencoded `?` in a password makes the rest of it look like an option.
                _ if url.query().is_some_and(|query| query.contains('@')) => {
                    bail!("the URL has an unknown option; write a `?` in a password as %3F")
                }
                _ => bail!("unknown option `{key}`; use {OPTIONS}"),
            }
        }
        target.password()?;
        // Trusting the system's CAs without checking the host name would accept anybody's certificate.
        ensure!(
            !any_name || ca_file.is_some(),
            "a check of the CA alone needs the CA; add ca_file"
        );
        if secure || ca_file.is_some() {
            ensure!(!target.is_unix(), "a Unix socket takes no TLS; drop the TLS options");
            target.tls = Some(tls::client_config(ca_file.as_deref(), any_name)?);
        }
        Ok(target)
    }

    /// Connects and logs in. If a connection is left in `waiting`, the caller must pass it to the next call.
    pub(super) fn connect(&self, waiting: &mut Option<Connection>) -> io::Result<Box<dyn Session>> {
        Ok(match &self.protocol {
            Protocol::Postgres => Box::new(postgres::PostgresSession::connect(self)?),
            Protocol::Mysql => Box::new(mysql::MysqlSession::connect(self, waiting)?),
            Protocol::Redis => Box::new(redis::RedisSession::connect(self)?),
            Protocol::Mongodb => Box::new(mongodb::MongodbSession::connect(self)?),
            Protocol::Aerospike => Box::new(aerospike::AerospikeSession::connect(self)?),
            Protocol::Http { client, url } => {
                Box::new(http::HttpSession::connect(self, client, url)?)
            }
        })
    }

    /// Whether the server blocks a client for handshakes that it leaves unfinished.
    pub(super) fn counts_handshakes(&self) -> bool {
        matches!(self.protocol, Protocol::Mysql)
    }

    pub(super) fn is_unix(&self) -> bool {
        self.host.starts_with('/')
    }

    /// A file is read at each login, so that its password can be rotated.
    pub(super) fn password(&self) -> io::Result<Option<String>> {
        let Some(path) = &self.password_file else { return Ok(self.password.clone()) };
        let password = std::fs::read_to_string(path).map_err(|error| {
            io::Error::other(format!("cannot read password_file {}: {error}", path.display()))
        })?;
        Ok(Some(password.trim_end_matches(['\r', '\n']).into()))
    }
}

impl Protocol {
    fn http(url: &Url, timeout: Duration) -> anyhow::Result<Self> {
        let ca_file = url.query_pairs().find(|(key, _)| key == "ca_file");
        let ca_file = ca_file.map(|(_, path)| PathBuf::from(&*path));
        let client = crate::http::client(url.scheme() == "https", ca_file.as_deref(), timeout)?;
        let own = |pair: &&str| {
            matches!(pair.split('=').next(), Some("about" | "password_file" | "ca_file"))
        };
        let query = url
            .query()
            .map(|query| Vec::from_iter(query.split('&').filter(|pair| !own(pair))).join("&"));
        let query = query.filter(|query| !query.is_empty()).map(|query| format!("?{query}"));
        let place = &url[Position::BeforeHost..Position::AfterPath];
        Ok(Self::Http {
            client,
            url: format!("{}://{place}{}", url.scheme(), query.unwrap_or_default()),
        })
    }
}

fn decoded(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> anyhow::Result<ProbeTarget> {
        ProbeTarget::parse(url, Duration::from_secs(1))
    }

    #[test]
    fn a_socket_folder_is_a_host_or_an_option() {
        for url in ["postgres://me@%2Frun%2FPg/db", "postgres://me@/db?host=/run/Pg"] {
            let target = parse(url).unwrap();
            assert_eq!((&*target.host, target.port), ("/run/Pg", 5432));
            assert_eq!(
                (target.user.unwrap(), target.database.unwrap()),
                ("me".into(), "db".into())
            );
        }
    }

    #[test]
    fn no_error_quotes_the_password() {
        for url in [
            "postgres://me:hunter2@db:port/x",
            "gopher://me:hunter2@db",
            "postgres://me:hunter2@db?tsl=true",
            "postgres://me:1?hunter2@db",
            "me:hunter2@db",
        ] {
            let error = format!("{:#}", parse(url).err().unwrap());
            assert!(!error.contains("hunter2") && error.contains(';'), "{error}");
        }
    }
}
