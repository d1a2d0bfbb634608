//! Every use case and background job of the collector, a folder each.
//!
//! A use case is a function that takes the [`Service`], and returns plain data or an [`Error`].
//! Nothing here knows of routes, flags or HTML.

pub mod access;
mod address;
pub mod alerts;
mod assessments;
pub mod digest;
mod error;
pub mod fleet;
pub mod follows;
pub mod http_client;
mod import_cache;
pub mod imports;
pub mod ingest;
pub mod jobs;
mod journal;
pub mod labels;
pub mod links;
pub mod measurements;
pub mod overview;
mod pace;
pub mod page;
mod panel;
pub mod patches;
pub mod policy;
pub mod promql;
pub mod rollouts;
mod service;
pub mod simulation;
pub mod steps;
mod telemetry;
pub mod webhooks;

pub use patchwatch_store::{Labels, Retention, Span, Time, time_of};

pub use self::error::{Error, Result};
pub use self::pace::Pace;
pub use self::service::{Service, Settings, compute, with_deadline};
pub use self::telemetry::Telemetry;
