//! The pages, and the sections that they are made of.

mod alerts;
pub(super) mod analysis;
mod cohorts;
mod coverage;
pub(super) mod fleet;
mod histograms;
pub(super) mod host;
pub(super) mod hosts;
pub(super) mod instance_type;
mod measured;
mod outlook;
mod peaks;
pub(super) mod report;
pub(super) mod rollout;
mod timeline;
mod verdicts;
