//! The flags of `serve` and `up`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use patchwatch_proto::limits::{MAX_INTERVAL_MS, MIN_INTERVAL_MS};
use patchwatch_service::{Retention, Settings};

#[derive(Debug, clap::Args)]
pub(crate) struct ServeArgs {
    /// A TOML file of settings, prices and webhooks. Flags and variables win over it
    #[arg(long, value_name = "FILE", env = "PATCHWATCH_CONFIG")]
    pub(crate) config: Option<PathBuf>,
    /// Your own Postgres, as postgres://USER:PASSWORD@HOST:PORT/NAME [default: a private one]
    #[arg(long, value_name = "URL", env = "PATCHWATCH_DATABASE_URL", hide_env_values = true)]
    pub(super) database_url: Option<String>,
    /// Where the admin token and the private Postgres are kept [default: ~/.local/share/patchwatch]
    #[arg(long, value_name = "DIR", env = "PATCHWATCH_DATA_DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, value_name = "ADDR", env = "PATCHWATCH_LISTEN", default_value = "127.0.0.1:7741")]
    pub(super) listen: String,
    /// Where people reach the dashboard, for the links in alerts [default: the address listened on]
    #[arg(long, value_name = "URL", env = "PATCHWATCH_PUBLIC_URL", value_parser = origin)]
    public_url: Option<String>,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", env = "PATCHWATCH_TLS_CERT", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", env = "PATCHWATCH_TLS_KEY", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// Serve TLS with a private certificate for this name or address. Hosts then trust ca.pem in the data folder. May be repeated
    #[arg(long, value_name = "NAME", env = "PATCHWATCH_TLS_NAME", value_delimiter = ',', value_parser = server_name)]
    pub(super) tls_name: Vec<String>,
    /// How long to keep single reports
    #[arg(long, value_name = "TIME", env = "PATCHWATCH_KEEP_REPORTS", default_value = "4h", value_parser = keep)]
    keep_reports: Duration,
    /// How long to keep rollups by the minute
    #[arg(long, value_name = "TIME", env = "PATCHWATCH_KEEP_MINUTES", default_value = "24h", value_parser = keep)]
    keep_minutes: Duration,
    /// How long to keep rollups by the hour
    #[arg(long, value_name = "TIME", env = "PATCHWATCH_KEEP_HOURS", default_value = "400d", value_parser = keep)]
    keep_hours: Duration,
    /// Retire a host that has been silent this long
    #[arg(long, value_name = "TIME", env = "PATCHWATCH_RETIRE_AFTER", default_value = "7d", value_parser = keep)]
    retire_after: Duration,
    /// How long a host and its database may take to come back from a patch
    #[arg(long, value_name = "TIME", env = "PATCHWATCH_BOOT_TIME", default_value = "15m", value_parser = humantime::parse_duration)]
    boot_time: Duration,
    /// The most hosts in service
    #[arg(long, value_name = "N", env = "PATCHWATCH_MAX_HOSTS", default_value_t = 200_000)]
    max_hosts: u32,
    /// The most open connections
    #[arg(long, value_name = "N", env = "PATCHWATCH_MAX_CONNECTIONS", default_value_t = 30_000)]
    pub(super) max_connections: u32,
}

#[derive(Debug, clap::Args)]
pub(crate) struct UpArgs {
    #[command(flatten)]
    pub(crate) local: LocalArgs,
    #[command(flatten)]
    pub(crate) serve: ServeArgs,
}

/// What `up` brings along.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct LocalArgs {
    /// The time between this machine's reports
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = interval)]
    pub(super) interval: Duration,
    /// Add a simulated fleet in mid-rollout. The next `up` removes it
    #[arg(long)]
    pub(super) demo: bool,
}

impl ServeArgs {
    pub(super) fn settings(&self, prices: BTreeMap<String, f64>, own_url: String) -> Settings {
        let retention = Retention {
            reports: self.keep_reports,
            minutes: self.keep_minutes,
            hours: self.keep_hours,
        };
        Settings {
            retention,
            retire_after: self.retire_after,
            boot_time: self.boot_time,
            max_hosts: self.max_hosts.into(),
            prices,
            public_url: self.public_url.clone().unwrap_or(own_url),
        }
    }
}

fn server_name(text: &str) -> Result<String, &'static str> {
    let name = rustls::pki_types::ServerName::try_from(text).map(|_| text.to_owned());
    name.map_err(|_| "give a DNS name or an IP address, with no scheme and no port")
}

fn origin(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("write it as https://patchwatch.example")?;
    let origin = url.origin().ascii_serialization();
    (url.as_str() == format!("{origin}/"))
        .then_some(origin)
        .ok_or("the dashboard cannot lie below a path; give only the scheme, host and port")
}

fn keep(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_secs(1), Duration::from_secs(36_525 * 86_400))
}

fn interval(text: &str) -> Result<Duration, String> {
    let [least, most] =
        [MIN_INTERVAL_MS, MAX_INTERVAL_MS].map(|ms| Duration::from_millis(ms.into()));
    duration_within(text, least, most)
}

fn duration_within(text: &str, least: Duration, most: Duration) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).ok().filter(|time| (least..=most).contains(time));
    let [least, most] = [least, most].map(humantime::format_duration);
    duration.ok_or_else(|| format!("give a time with its unit, from {least} to {most}"))
}
