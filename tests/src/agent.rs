//! The real `patchwatch-agent` program.

use std::path::{Path, PathBuf};
use std::process::Command;

use patchwatch_proto::Report;
use prost::Message;
use tempfile::TempDir;

use crate::collector::ADMIN_TOKEN;
use crate::http::Client;
use crate::process::{Process, Signal, free_port, program};

pub struct Agent {
    pub process: Process,
    pub metrics: Client,
    state: TempDir,
    command: Command,
}

impl Agent {
    /// It watches no database but those that `arguments` name.
    pub fn start(name: &str, collectors: &str, arguments: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), name, collectors, arguments)
    }

    pub fn start_in(state: TempDir, name: &str, collectors: &str, arguments: &[&str]) -> Self {
        let listen = format!("127.0.0.1:{}", free_port());
        let mut command = program("patchwatch-agent", state.path());
        command.args([
            "--name",
            name,
            "--collector",
            collectors,
            "--no-discovery",
            "--metrics-listen",
            &listen,
        ]);
        command
            .arg("--state-dir")
            .arg(state.path())
            .args(arguments)
            .env("PATCHWATCH_TOKEN", ADMIN_TOKEN);
        let metrics = Client::new(&format!("http://{listen}"), None);
        Self { process: Process::spawn(&mut command), metrics, state, command }
    }

    /// Starts it again on the same state folder, killing it first if it still runs.
    pub fn restart(&mut self) {
        self.process.stop(Signal::SIGKILL);
        self.process = Process::spawn(&mut self.command);
    }

    pub fn state(&self) -> &Path {
        self.state.path()
    }

    /// The spool's files, oldest first.
    pub fn segments(&self) -> Vec<PathBuf> {
        let files = std::fs::read_dir(self.state().join("spool")).into_iter().flatten().flatten();
        let mut segments: Vec<_> = files.map(|entry| entry.path()).collect();
        segments.sort();
        segments
    }

    /// The sequence numbers of the whole reports in the spool, delivered or not.
    pub fn spooled(&self) -> Vec<u64> {
        let mut sequences = Vec::new();
        for bytes in self.segments().iter().filter_map(|path| std::fs::read(path).ok()) {
            let mut rest = bytes.get(8..).unwrap_or_default();
            while let Some((head, tail)) = rest.split_first_chunk::<13>()
                && let length = u32::from_le_bytes([head[5], head[6], head[7], head[8]])
                && let Some((report, tail)) = tail.split_at_checked(length as usize)
                && let Ok(Report { sequence, measurements: Some(_), .. }) = Report::decode(report)
            {
                sequences.push(sequence);
                rest = tail;
            }
        }
        sequences
    }
}
