//! The `patchwatch` program: the collector, and the commands that use it.

mod allocator;
mod cli;
mod http;
mod render;
mod server;

fn main() -> std::process::ExitCode {
    allocator::tune();
    cli::run()
}
