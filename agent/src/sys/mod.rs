//! Safe wrappers around kernel and libc calls. All of the agent's `unsafe` is below here.

pub(crate) mod bpf;
pub(crate) mod clock;
pub(crate) mod memory;
pub(crate) mod perf;
pub(crate) mod resolver;
pub(crate) mod signals;
pub(crate) mod socket;
