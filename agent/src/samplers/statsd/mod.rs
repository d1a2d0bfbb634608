//! Client latency from StatsD timers, received over UDP.

mod line;

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use line::StatsdLine;
use parking_lot::Mutex;
use patchwatch_proto::{Source, Unavailable};
use rustix::net::sockopt;

use super::stream_filter::{LeftOut, StreamFilter};
use super::timings::Streams;
use super::{HostSample, Sampler};
use crate::config::AgentConfig;
use crate::sys::socket;

/// Datagrams wait here while the agent is off the CPU.
const SOCKET_BUFFER: usize = 4 << 20;

pub(super) struct Statsd {
    socket: Arc<UdpSocket>,
    received: Arc<Mutex<Received>>,
    kernel_drops: u32,
}

struct Received {
    streams: Streams,
    dropped: BTreeMap<&'static str, u64>,
}

impl Statsd {
    pub(super) fn start(address: SocketAddr, config: &AgentConfig) -> anyhow::Result<Self> {
        let socket = Arc::new(UdpSocket::bind(address).with_context(|| {
            format!("cannot receive StatsD on {address}; choose another address with --statsd")
        })?);
        // Only CAP_NET_ADMIN may pass net.core.rmem_max.
        sockopt::set_socket_recv_buffer_size_force(&socket, SOCKET_BUFFER)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER))?;
        tracing::info!("receiving StatsD on {}", socket.local_addr()?);
        let streams = Streams::new(config.max_streams);
        let received = Arc::new(Mutex::new(Received { streams, dropped: BTreeMap::new() }));
        let (from, filter, into) = (socket.clone(), StreamFilter::new(config), received.clone());
        std::thread::Builder::new()
            .name("statsd".into())
            .spawn(move || receive(&from, &filter, &into))?;
        Ok(Self { socket, received, kernel_drops: 0 })
    }
}

impl Sampler for Statsd {
    fn name(&self) -> &str {
        "statsd"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let mut received = self.received.lock();
        sample.measurements.streams.extend(received.streams.take(Source::Statsd));
        for (reason, count) in std::mem::take(&mut received.dropped) {
            sample.dropped(reason, count);
        }
        if let Some(drops) = socket::drops(&self.socket) {
            let before = std::mem::replace(&mut self.kernel_drops, drops);
            sample.dropped("statsd_datagrams", drops.wrapping_sub(before).into());
        }
        Ok(())
    }
}

fn receive(socket: &UdpSocket, filter: &StreamFilter, received: &Mutex<Received>) {
    let mut datagram = vec![0; 1 << 16];
    loop {
        match socket.recv(&mut datagram) {
            Ok(length) => add(&String::from_utf8_lossy(&datagram[..length]), filter, received),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Adds a datagram's readings. It locks for one reading at a time, so sampling never waits for a whole datagram.
fn add(datagram: &str, filter: &StreamFilter, received: &Mutex<Received>) {
    let lines = datagram.lines().map(str::trim).filter(|text| !text.is_empty());
    for reading in lines.flat_map(|line| line::parse(line, |name| filter.is_asked_for(name))) {
        let (reason, count) = match reading {
            StatsdLine::Timer { id, nanos, weight } => match filter.apply(id) {
                Ok(id) => match received.lock().streams.get(id) {
                    Some(timings) => {
                        nanos.iter().for_each(|&one| timings.record(one, weight));
                        continue;
                    }
                    None => ("statsd_too_many_streams", nanos.len() as u64),
                },
                Err(LeftOut::TooManyTags) => ("statsd_too_many_tags", 1),
                Err(LeftOut::Skipped) => continue,
            },
            StatsdLine::Other => continue,
            StatsdLine::NotLatency => ("statsd_not_latency", 1),
            StatsdLine::TooManyTags => ("statsd_too_many_tags", 1),
            StatsdLine::Malformed => ("statsd_malformed", 1),
        };
        *received.lock().dropped.entry(reason).or_default() += count;
    }
}
