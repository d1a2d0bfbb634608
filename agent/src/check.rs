//! `check`: says what works on this host, and why the rest does not.

use std::fmt::Write as _;
use std::io::Write as _;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::process::ExitCode;
use std::time::Duration;

use patchwatch_proto::Report;

use crate::config::AgentConfig;
use crate::metrics::AgentMetrics;
use crate::reporter::Reporter;
use crate::sender::CollectorClient;
use crate::state::{self, InUse, StateDir};
use crate::sys::signals::Signals;

/// Fails only if reports could not be kept or delivered: a host may lack any sampler.
pub(crate) fn run(mut config: AgentConfig, signals: &Signals) -> anyhow::Result<ExitCode> {
    config.interval = Duration::from_secs(1);
    let mut table = CheckTable::default();
    // If an agent is running it holds these addresses. Report that, and still run the other checks.
    let mut drop_if_held =
        |name: &str,
         setting: &mut Option<SocketAddr>,
         bind: fn(SocketAddr) -> Option<std::io::Error>| {
            if let Some((address, error)) = setting.zip(setting.and_then(bind)) {
                table.row("missing", name, &format!("cannot listen on {address}: {error}"));
                table.row(
                    "",
                    "",
                    &format!("that is expected while an agent runs; otherwise change --{name}"),
                );
                *setting = None;
            }
        };
    drop_if_held("statsd", &mut config.statsd, |address| UdpSocket::bind(address).err());
    drop_if_held("otlp", &mut config.otlp, |address| TcpListener::bind(address).err());
    let mut reporter = Reporter::start(&config, &AgentMetrics::new()?)?;
    reporter.wait(signals);
    let report = reporter.report();
    table.samplers(reporter.sampler_names(), report);
    drop(reporter);

    table.outcome("state_dir", state_dir(&config));
    let mut client = CollectorClient::new(&config)?;
    let agent_id = state::random_id()?;
    for _ in &config.collector {
        let works = format!("{} accepts this agent's token", client.collector());
        table.outcome(
            "collector",
            client.send(&agent_id, Vec::new()).map(|_| works).map_err(Into::into),
        );
        client.fail_over();
    }
    std::io::stdout().write_all(table.text.as_bytes())?;
    Ok(if table.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn state_dir(config: &AgentConfig) -> anyhow::Result<String> {
    let dir = config.state_dir()?;
    // The folder is not created here: if `check` ran as another user, the service could not write
    // to it.
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(".".as_ref());
    if let Err(error) = rustix::fs::access(existing, rustix::fs::Access::WRITE_OK) {
        anyhow::bail!(
            "cannot write to {}: {error}; choose another --state-dir",
            existing.display()
        );
    }
    match dir.join("spool").exists().then(|| StateDir::open(&dir)) {
        Some(Err(error)) if error.is::<InUse>() => Ok(format!("{}, in use", dir.display())),
        Some(Err(error)) => Err(error),
        _ => Ok(dir.display().to_string()),
    }
}

#[derive(Default)]
struct CheckTable {
    text: String,
    failed: bool,
}

impl CheckTable {
    fn samplers<'a>(&mut self, names: impl Iterator<Item = &'a str>, report: Report) {
        let (host, measured) = (report.host.unwrap_or_default(), report.measurements);
        let measured = measured.unwrap_or_default();
        let print = host.fingerprint.unwrap_or_default();
        let list =
            |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let databases = |keep: fn(&patchwatch_proto::Database) -> bool| {
            list(measured.databases.iter().filter(|d| keep(d)).map(|d| &*d.name).collect())
        };
        for name in names.filter(|name| !host.unavailable.contains_key(*name)) {
            let detail = match name {
                "cpu" => format!("{} cores", measured.cpus.len()),
                "fingerprint" => format!("Linux {}", print.kernel.as_deref().unwrap_or("unknown")),
                "instance_type" => host.instance_type.clone().unwrap_or_default(),
                "disks" => list(measured.disks.iter().map(|disk| &*disk.name).collect()),
                "databases" => databases(|_| true),
                "server_latency" => databases(|database| database.requests.is_some()),
                _ => String::new(),
            };
            self.row("ok", name, &detail);
        }
        for (name, why) in &host.unavailable {
            self.row("missing", name, &why.reason);
            self.row("", "", &why.remedy);
        }
    }

    fn outcome(&mut self, name: &str, outcome: anyhow::Result<String>) {
        self.failed |= outcome.is_err();
        match outcome {
            Ok(detail) => self.row("ok", name, &detail),
            Err(error) => self.row("FAILED", name, &format!("{error:#}")),
        }
    }

    fn row(&mut self, status: &str, name: &str, detail: &str) {
        let _ = writeln!(self.text, "{}", format!("{status:8} {name:24} {detail}").trim_end());
    }
}
