//! The `patchwatch` program: the collector, and the commands that use it.

mod alerts;
mod api;
mod auth;
mod cli;
mod context;
mod ingest;
mod jobs;
mod login;
mod metrics;
mod offline;
mod patches;
mod rollup;
mod server;
mod tracks;
mod verdicts;
mod watch;
mod webhooks;

fn main() -> std::process::ExitCode {
    cli::run()
}
