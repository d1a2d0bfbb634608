//! `patchwatch-agent`: samples a database host and reports to a collector.
//!
//! A report moves one way: `samplers` -> `reporter` -> `spool` -> `sender`.

mod check;
mod config;
mod http;
mod manual;
mod metrics;
mod once;
mod permit;
mod reporter;
mod root;
mod run;
mod samplers;
mod sender;
mod spool;
mod state;
mod sys;
mod text;
mod throttled_log;
mod tls;
mod unread;

use std::process::ExitCode;

use config::{AgentCommand, AgentConfig};

fn main() -> ExitCode {
    sys::memory::keep_heap_small();
    sys::resolver::load_no_modules();
    start().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn start() -> anyhow::Result<ExitCode> {
    // Before any thread starts, so that all of them inherit the mask.
    let signals = sys::signals::Signals::block()?;
    let config = AgentConfig::load()?;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(config.log_level)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    match &config.command {
        Some(AgentCommand::Manual { dir }) => manual::write(dir)?,
        Some(AgentCommand::Check) => return check::run(config, &signals),
        Some(AgentCommand::Permit { wait, rollout, back }) => {
            return permit::run(&config, (*wait, rollout.as_deref(), *back), &signals);
        }
        None if config.once => once::run(&config, &signals)?,
        None => run::run(&config, &signals)?,
    }
    Ok(ExitCode::SUCCESS)
}
