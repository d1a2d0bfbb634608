//! Client latency from StatsD timers, received over UDP.

mod line;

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
    filter: StreamFilter,
    malformed: u64,
    too_many_tags: u64,
    too_many_streams: u64,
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
        let received = Arc::new(Mutex::new(Received {
            streams: Streams::new(config.max_streams),
            filter: StreamFilter::new(config),
            malformed: 0,
            too_many_tags: 0,
            too_many_streams: 0,
        }));
        let (from, into) = (socket.clone(), received.clone());
        std::thread::Builder::new().name("statsd".into()).spawn(move || receive(&from, &into))?;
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
        sample.dropped("statsd_malformed", std::mem::take(&mut received.malformed));
        sample.dropped("statsd_too_many_tags", std::mem::take(&mut received.too_many_tags));
        sample.dropped("statsd_too_many_streams", std::mem::take(&mut received.too_many_streams));
        if let Some(drops) = socket::drops(&self.socket) {
            let before = std::mem::replace(&mut self.kernel_drops, drops);
            sample.dropped("statsd_datagrams", drops.wrapping_sub(before).into());
        }
        Ok(())
    }
}

fn receive(socket: &UdpSocket, received: &Mutex<Received>) {
    let mut datagram = vec![0; 1 << 16];
    loop {
        match socket.recv(&mut datagram) {
            Ok(length) => received.lock().add(&String::from_utf8_lossy(&datagram[..length])),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

impl Received {
    fn add(&mut self, datagram: &str) {
        let lines = datagram.lines().map(str::trim).filter(|text| !text.is_empty());
        for reading in lines.flat_map(line::parse) {
            match reading {
                StatsdLine::Timer { id, nanos, weight } => {
                    match self.filter.apply(id).map(|id| self.streams.get(id)) {
                        Ok(Some(timings)) => nanos.iter().for_each(|&n| timings.record(n, weight)),
                        Ok(None) => self.too_many_streams += nanos.len() as u64,
                        Err(LeftOut::TooManyTags) => self.too_many_tags += 1,
                        Err(LeftOut::Skipped) => {}
                    }
                }
                StatsdLine::Other => {}
                StatsdLine::Malformed => self.malformed += 1,
            }
        }
    }
}
