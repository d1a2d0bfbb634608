//! Runs the real agent.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Process, eventually, run};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_patchwatch-agent");

pub(crate) struct Agent {
    pub(crate) process: Process,
    output: NamedTempFile,
    log: NamedTempFile,
}

/// The agent with these space-separated flags, and no settings from this machine.
pub(crate) fn command(flags: &str) -> Command {
    wrapped(&[BINARY], flags)
}

/// The same, started through another program. The last word of `wrapper` is the agent.
pub(crate) fn wrapped(wrapper: &[&str], flags: &str) -> Command {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).args(flags.split_ascii_whitespace()).env_clear();
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
        .env("PATCHWATCH_AGENT_CONFIG", "/dev/null")
        .env("PATCHWATCH_AGENT_METRICS_LISTEN", "off");
    command
}

/// An agent that reports to `collector` and keeps its state in `state`.
pub(crate) fn reporting(collector: &str, state: &Path, flags: &str) -> Command {
    command(&format!("--collector {collector} --state-dir {} {flags}", state.display()))
}

pub(crate) fn once(flags: &str) -> Value {
    serde_json::from_str(&run(command(flags).arg("--once"))).unwrap()
}

/// What a command that must fail prints.
pub(crate) fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{command:?}");
    String::from_utf8_lossy(&output.stderr).into()
}

impl Agent {
    /// Returns once the first interval has begun.
    pub(crate) fn start(command: &mut Command) -> Self {
        let [output, log] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(output.reopen().unwrap()).stderr(log.reopen().unwrap());
        let child = command.env("PATCHWATCH_AGENT_LOG_LEVEL", "debug").spawn().unwrap();
        let mut agent = Self { process: Process(child), output, log };
        eventually("the agent to start", || {
            let ended = agent.process.0.try_wait().unwrap();
            let began = agent.log().contains("the first interval begins");
            assert!(began || ended.is_none(), "the agent ended: {}", agent.log());
            began.then_some(())
        });
        agent
    }

    /// The report of an interval that ends when `work` does.
    pub(crate) fn once_around(command: &mut Command, work: impl FnOnce(&Self)) -> Value {
        let mut agent = Self::start(command.args(["--once", "--interval=5m"]));
        // A shorter interval would have no CPU time for its databases.
        std::thread::sleep(Duration::from_millis(60));
        work(&agent);
        agent.stop();
        serde_json::from_reader(File::open(agent.output.path()).unwrap()).unwrap()
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// The rest of the log line that has these words.
    pub(crate) fn logged(&self, words: &str) -> String {
        eventually(words, || Some(self.log().split_once(words)?.1.split_once('\n')?.0.to_owned()))
    }

    pub(crate) fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.0.wait().unwrap().success(), "{}", self.log());
    }

    pub(crate) fn kill(mut self) {
        self.process.signal(Signal::KILL);
        self.process.0.wait().unwrap();
    }
}
