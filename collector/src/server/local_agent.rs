//! The agent that `up` runs, so that this machine is the first host.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::Signal;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::child;
use super::data_dir::DataDir;
use super::login::Login;

pub(super) struct LocalAgent(Child);

const PROGRAM: &str = "patchwatch-agent";

impl LocalAgent {
    pub(super) fn start(
        folder: &DataDir,
        Login { url, token, ca_file }: &Login,
        database_url: &str,
        interval: Duration,
    ) -> anyhow::Result<Self> {
        let beside = std::env::current_exe().ok().map(|own| own.with_file_name(PROGRAM));
        let mut command =
            Command::new(beside.filter(|path| path.exists()).unwrap_or(PathBuf::from(PROGRAM)));
        command.args(["--collector", url, "--interval", &format!("{}ms", interval.as_millis())]);
        command.arg("--state-dir").arg(folder.path().join("agent"));
        if let Some(file) = ca_file {
            command.arg("--ca-file").arg(file);
        }
        // Secrets go in the environment, which other users cannot read as they can arguments.
        command.env("PATCHWATCH_AGENT_PROBE", format!("postgres={database_url}"));
        command.env("PATCHWATCH_TOKEN", token);
        let spawned = child::die_with_parent(&mut command, Signal::SIGTERM).spawn();
        spawned.map(Self).with_context(|| {
            format!("cannot start {PROGRAM}; install it beside patchwatch or on PATH, or use `patchwatch serve`")
        })
    }

    /// Stops the agent when told to, while the collector can still take its last report.
    pub(super) async fn run_until(&mut self, stop: &CancellationToken) -> anyhow::Result<()> {
        tokio::select! {
            status = self.0.wait() => bail!("the local agent stopped ({}); its message is above", status?),
            () = stop.cancelled() => {}
        }
        child::stop(&mut self.0, &[Signal::SIGTERM], Duration::from_secs(10)).await;
        Ok(())
    }
}
