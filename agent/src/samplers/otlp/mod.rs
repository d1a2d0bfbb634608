//! Client latency from OpenTelemetry's histograms, received over HTTP.
//!
//! `server` hands each export to `intake`, on a thread of their own. That locks what was measured for
//! one point at a time, so sampling never waits for an export.

mod cumulative;
mod encoding;
mod intake;
mod messages;
mod origin;
mod point;
mod repeats;
mod server;
mod streams;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use patchwatch_proto::Unavailable;

use self::intake::{Intake, Measured};
use super::{HostSample, Sampler};
use crate::config::AgentConfig;

pub(super) struct Otlp(Arc<Mutex<Measured>>);

impl Otlp {
    pub(super) fn start(address: SocketAddr, config: &AgentConfig) -> Result<Self> {
        let listener = TcpListener::bind(address).with_context(|| {
            format!("cannot receive OTLP on {address}; choose another address with --otlp")
        })?;
        tracing::info!("receiving OTLP on {}", listener.local_addr()?);
        let intake = Intake::new(config)?;
        let measured = intake.measured.clone();
        server::start(listener, intake)?;
        Ok(Self(measured))
    }
}

impl Sampler for Otlp {
    fn name(&self) -> &str {
        "otlp"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let mut measured = self.0.lock();
        sample.measurements.streams.extend(measured.streams.take(sample.measurements.millis));
        for (reason, count) in std::mem::take(&mut measured.dropped) {
            sample.dropped(reason, count);
        }
        Ok(())
    }
}
