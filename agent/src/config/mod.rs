//! The agent's settings. Each is a flag, a key of the TOML file and an environment variable.

mod sources;
mod values;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use patchwatch_proto::limits;
pub(crate) use sources::command;
use url::Url;
pub(crate) use values::{Budget, Listen, SyscallCounter};

use crate::root::Root;

pub(crate) const DEFAULT_METRICS: &str = "127.0.0.1:7742";
/// Databases watched at once. The syscall hook has a row of counters for each.
pub(crate) const DATABASES: usize = 16;
const PROBES: usize = 32;

/// Samples a database host and reports to a patchwatch collector.
///
/// Flags win over the environment, which wins over the file. The token comes from
/// PATCHWATCH_TOKEN or --token-file.
#[derive(Clone, clap::Parser)]
#[command(name = "patchwatch-agent", version)]
pub(crate) struct AgentConfig {
    #[command(subcommand)]
    pub(crate) command: Option<AgentCommand>,

    /// TOML file whose keys are these flags [default: /etc/patchwatch/agent.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Sample one interval, print it as JSON and exit
    #[arg(long)]
    pub(crate) once: bool,

    /// Where reports go; repeat it, or separate with commas, to fail over
    #[arg(long, value_name = "URL", env = "PATCHWATCH_URL", value_delimiter = ',')]
    #[arg(default_value = "http://127.0.0.1:7741", value_parser = values::collector)]
    pub(crate) collector: Vec<Url>,
    /// File that holds the ingest token; read again when the token is refused
    #[arg(long, value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,
    /// PEM certificates to trust for the collector, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
    /// Folder for the agent's id and spool [default: /var/lib/patchwatch-agent for root, else
    /// ~/.local/state/patchwatch-agent]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Most disk space for unsent reports, such as 200MiB [default: room for 72 hours]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    spool_size: Option<u64>,

    /// This host's name [default: its hostname]
    #[arg(long, value_parser = values::host_name)]
    name: Option<String>,
    /// A label of this host; instance_type=TYPE sets its type
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label)]
    pub(crate) label: Vec<(String, String)>,
    /// Time between reports
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::interval)]
    pub(crate) interval: Duration,
    /// Folder that holds proc and sys; turns off all that needs the running kernel
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,

    /// Time requests to a local TCP port in the kernel
    #[arg(long, value_name = "NAME=PORT", value_parser = values::watch_port)]
    pub(crate) watch_port: Vec<(String, u16)>,
    /// Do not look for databases; watch only those named by --watch-port
    #[arg(long)]
    pub(crate) no_discovery: bool,
    /// Share of the watched work that kernel hooks may cost, or `off` to count exactly at any
    /// cost [default: 0.5%, and off with --once]
    #[arg(long, value_name = "PERCENT", value_parser = values::budget)]
    overhead_budget: Option<Budget>,
    /// How syscalls are counted
    #[arg(long, value_name = "HOW", default_value = "auto")]
    pub(crate) syscall_counter: SyscallCounter,
    /// Do not run the syscall benchmark, which times a syscall, a VM exit and a context switch
    #[arg(long)]
    pub(crate) no_canaries: bool,
    /// Do not sample which kernel functions the databases spend their time in
    #[arg(long)]
    pub(crate) no_profile: bool,

    // Parsed by the sampler, because clap's errors would print a password.
    /// Time requests of the agent's own to a postgres, mysql, redis, mongodb, aerospike or
    /// http(s) URL
    #[arg(long, value_name = "NAME=URL")]
    pub(crate) probe: Vec<String>,
    /// Time between the requests of each probe
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = values::wait)]
    pub(crate) probe_period: Duration,
    /// How long a probe waits for a reply
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = values::wait)]
    pub(crate) probe_timeout: Duration,
    /// UDP address on which to receive StatsD timers, such as 127.0.0.1:8125
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pub(crate) statsd: Option<SocketAddr>,
    /// Address on which to receive OpenTelemetry histograms over HTTP, such as 127.0.0.1:4318
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pub(crate) otlp: Option<SocketAddr>,
    /// The OTLP attribute that names the database host; the first that a point has is used
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(default_value = "server.address,net.peer.name,network.peer.address")]
    pub(crate) host_attribute: Vec<String>,
    /// Follow an HdrHistogram interval log; add ?unit=ns, us or ms unless its header tells
    #[arg(long, value_name = "NAME=FILE")]
    pub(crate) hdr_log: Vec<String>,
    /// The database host that applications' timings and probes are about, unless they name one
    #[arg(long, value_name = "HOST", value_parser = values::host_name)]
    pub(crate) about: Option<String>,
    /// Map the name that applications use for a database host to the host's own name, as in '*.internal=*'
    #[arg(long, value_name = "FROM=TO", value_parser = values::label)]
    pub(crate) rename_host: Vec<(String, String)>,
    /// Take only the StatsD and OTLP timings whose name matches; `*` stands for any text
    /// [default: StatsD timers, and OTLP histograms about databases]
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub(crate) only_stream: Vec<String>,
    /// Leave out the timings whose name matches, such as sizes that are sent as histograms
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub(crate) skip_stream: Vec<String>,
    /// Merge streams that differ only in such a tag, as is done for version, pod and the like
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub(crate) drop_tag: Vec<String>,
    /// Keep such a tag, even if it is one to drop
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub(crate) keep_tag: Vec<String>,
    /// Most streams from StatsD, from OTLP and from each log; timings of further streams are counted as
    /// dropped
    #[arg(long, value_name = "COUNT", default_value = "100")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=limits::STREAMS as i64))]
    pub(crate) max_streams: u16,

    /// Address of the agent's own /metrics, or `off` [default: 127.0.0.1:7742]
    #[arg(long, value_name = "ADDR", value_parser = values::listen)]
    pub(crate) metrics_listen: Option<Listen>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: tracing::Level,
}

#[derive(Clone, clap::Subcommand)]
pub(crate) enum AgentCommand {
    /// Say what works on this host, and why the rest does not
    Check,
    /// Ask whether this host may be patched now: exit 0 go, 1 stopped, 3 not now, 4 already patched,
    /// 5 switch over first, 2 error
    Permit {
        /// Keep asking this long while the answer is "not now"
        #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
        wait: Duration,
        /// The rollout's id or name [default: the latest started one that has this host still to patch]
        #[arg(long)]
        rollout: Option<String>,
        /// Ask for a permit to roll back
        #[arg(long)]
        back: bool,
    },
    /// Write man pages and shell completions into a folder
    #[command(hide = true)]
    Manual { dir: PathBuf },
}

impl AgentConfig {
    pub(crate) fn load() -> anyhow::Result<Self> {
        let config = sources::merge()?;
        config.validate()?;
        Ok(config)
    }

    fn file(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| "/etc/patchwatch/agent.toml".into())
    }

    /// The config file's modification time and size, used to detect a change. `None` if the file does not exist.
    pub(crate) fn file_stamp(&self) -> Option<(std::time::SystemTime, u64)> {
        let file = std::fs::metadata(self.file()).ok()?;
        Some((file.modified().ok()?, file.len()))
    }

    pub(crate) fn root(&self) -> Root {
        self.root.clone().map_or_else(Root::live, Root::new)
    }

    pub(crate) fn host_name(&self) -> anyhow::Result<String> {
        let name = self.name.clone().or_else(|| self.root().value("proc/sys/kernel/hostname"));
        let name = name.or_else(|| sysinfo::System::host_name().ok()).unwrap_or_default();
        values::host_name(&name).ok().context("this host has no usable hostname; pass --name")
    }

    /// A file in the state folder. `None` in a run that reports to no collector, and so keeps nothing.
    pub(crate) fn state_file(&self, name: &str) -> Option<PathBuf> {
        let is_reporting = !self.once && self.command.is_none();
        self.state_dir().ok().filter(|_| is_reporting).map(|dir| dir.join(name))
    }

    pub(crate) fn state_dir(&self) -> anyhow::Result<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        if let Some(dir) = &self.state_dir {
            return Ok(dir.clone());
        }
        let base = if rustix::process::geteuid().is_root() {
            Some("/var/lib".into())
        } else {
            variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")))
        };
        Ok(base.context("HOME is not set; pass --state-dir")?.join("patchwatch-agent"))
    }

    /// The spool's size limit. The default holds 72 hours of 20 KiB reports, three times the size
    /// that a 16-core host sends.
    pub(crate) fn spool_bytes(&self) -> u64 {
        let reports = 72.0 * 3600.0 / self.interval.as_secs_f64();
        self.spool_size.unwrap_or(((reports * 20480.0) as u64).clamp(64 << 20, 8 << 30))
    }

    pub(crate) fn budget(&self) -> Budget {
        self.overhead_budget.unwrap_or(if self.once { Budget::Off } else { Budget::Share(0.005) })
    }

    fn validate(&self) -> anyhow::Result<()> {
        if let Some(root) = &self.root {
            let problem = "has no proc folder; name the folder that holds proc and sys";
            ensure!(root.join("proc").is_dir(), "--root {} {problem}", root.display());
        }
        for (flag, given, most) in [
            ("--label", self.label.len(), limits::LABELS),
            ("--watch-port", self.watch_port.len(), DATABASES),
            ("--probe", self.probe.len(), PROBES),
            ("--hdr-log", self.hdr_log.len(), PROBES),
        ] {
            ensure!(given <= most, "{flag} is given {given} times; give it at most {most} times");
        }
        let (mut names, mut ports) = (BTreeSet::new(), BTreeSet::new());
        for (name, port) in &self.watch_port {
            let new = names.insert(name) && ports.insert(port);
            ensure!(new, "--watch-port {name}={port} repeats a name or port; give each once");
        }
        Ok(())
    }
}
