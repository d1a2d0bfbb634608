//! Has `cargo test` run more of this package's tests at once than there are cores.
//!
//! The end-to-end tests mostly wait for timers in the programs that they start. Cargo passes this
//! variable only to this package, so the agent's tests, which measure the machine, keep the default.
//! `-- --test-threads N` overrides it.

fn main() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // The upper bound keeps the collectors within the shared server's `max_connections`.
    println!("cargo::rustc-env=RUST_TEST_THREADS={}", (3 * cores).min(12));
    println!("cargo::rerun-if-changed=build.rs");
}
