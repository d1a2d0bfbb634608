//! The pages, and the sections that they are made of.

mod alerts;
pub(crate) mod analysis;
mod cohorts;
mod coverage;
pub(crate) mod fleet;
mod forms;
mod functions;
pub(crate) mod history;
pub(crate) mod host;
pub(crate) mod hosts;
pub(crate) mod instance_type;
mod measured;
mod members;
pub(crate) mod notices;
mod outlook;
pub(crate) mod plan;
mod progress;
pub(crate) mod rollout;
mod steps;
mod timeline;
mod verdicts;
