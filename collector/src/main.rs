//! The `patchwatch` program: the collector, and the commands that use it.

mod alerts;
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

/// glibc's allocator would take a quarter of the collector's CPU.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::run()
}
