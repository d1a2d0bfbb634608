//! The flags that say how to reach a Prometheus.

use std::path::PathBuf;

use patchwatch_service::http_client::read_authorities;
use patchwatch_service::promql::Access;

#[derive(Debug, clap::Args)]
pub(super) struct AccessArgs {
    /// The server, with any user and password. A bearer token is read from PROMETHEUS_TOKEN
    #[arg(long, env = "PROMETHEUS_URL", hide_env_values = true)]
    url: String,
    /// Send this header, such as X-Scope-OrgID=team. May be repeated
    #[arg(long, value_name = "K=V", value_parser = super::key_value)]
    header: Vec<(String, String)>,
    /// Trust this PEM certificate authority for Prometheus
    #[arg(long, value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
}

impl AccessArgs {
    pub(super) fn read(&self) -> anyhow::Result<Access> {
        Ok(Access {
            url: self.url.clone(),
            token: std::env::var("PROMETHEUS_TOKEN").ok().filter(|token| !token.trim().is_empty()),
            headers: self.header.iter().cloned().collect(),
            ca: read_authorities(self.prometheus_ca_file.as_deref())?,
        })
    }
}
