//! The `patchwatch` program: the collector, and the commands that use it.

mod alerts;
mod allocator;
mod api;
mod auth;
mod cli;
mod context;
mod dashboard;
mod demo;
mod explain;
mod fleet;
mod http;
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
    allocator::tune();
    cli::run()
}
