//! Client timings that arrive as StatsD timers.

use std::net::UdpSocket;

use patchwatch_proto::Histogram;
use rustix::process::Signal;

use crate::captured;
use crate::support::agent::{Agent, reporting};
use crate::support::collector::MockCollector;
use crate::support::eventually;

struct StreamSetup {
    agent: Agent,
    collector: MockCollector,
    client: UdpSocket,
    _state: tempfile::TempDir,
}

impl StreamSetup {
    fn start(flags: &str) -> Self {
        let (state, collector) = (tempfile::tempdir().unwrap(), MockCollector::start(None));
        let flags =
            format!("--interval 100ms --statsd 127.0.0.1:0 {} {flags}", captured("6.1-default"));
        let agent = Agent::start(&mut reporting(&collector.url, state.path(), &flags));
        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        client.connect(agent.logged("receiving StatsD on ")).unwrap();
        Self { agent, collector, client, _state: state }
    }

    /// All timings so far, and the count of what was dropped for `reason`.
    fn totals(&self, reason: &str) -> (Histogram, u64) {
        let (mut timings, mut dropped) = (Histogram::default(), 0);
        for measured in self.collector.reports().into_iter().flat_map(|report| report.measurements)
        {
            measured
                .streams
                .iter()
                .for_each(|stream| timings.merge_encoded(&stream.histogram).unwrap());
            dropped += measured.dropped.get(reason).unwrap_or(&0);
        }
        (timings, dropped)
    }
}

#[test]
fn percentiles_over_many_reports_are_within_one_percent() {
    let setup = StreamSetup::start("--about db-7");
    let mut random = fastrand::Rng::with_seed(1);
    let mut millis = Vec::from_iter((0..4000).map(|_| 0.02 * (random.f64() * 9.0).exp()));
    for (round, timings) in millis.chunks(1000).enumerate() {
        let lines: String = timings.iter().map(|ms| format!("get:{ms:.6}|ms|@0.5\n")).collect();
        setup.client.send(lines.as_bytes()).unwrap();
        eventually("the timings", || {
            (setup.totals("").0.count() == 2000 * (round as u64 + 1)).then_some(())
        });
    }
    millis.sort_by(f64::total_cmp);
    for (quantile, rank) in [(0.5, 2000), (0.9, 3600), (0.99, 3960), (0.999, 3996)] {
        let ratio = setup.totals("").0.quantile_us(quantile).unwrap() / (millis[rank - 1] * 1e3);
        assert!((ratio - 1.0).abs() < 0.01, "{quantile}: {ratio}");
    }
    let mut streams = setup
        .collector
        .reports()
        .into_iter()
        .flat_map(|report| report.measurements.unwrap().streams);
    assert!(streams.all(|stream| stream.about.as_deref() == Some("db-7")));
}

#[test]
fn streams_beyond_the_cap_and_bad_lines_are_counted() {
    let setup = StreamSetup::start("--max-streams 3");
    let lines: String = (0..10).map(|n| format!("bad\x07name{n}:1|ms\n")).collect();
    setup.client.send(&[lines.as_bytes(), b"\xff\xfe\nhits:1|c"].concat()).unwrap();
    let (timings, over) = eventually("the count", || {
        Some(setup.totals("statsd_too_many_streams")).filter(|t| t.1 > 0)
    });
    assert_eq!((timings.count(), over, setup.totals("statsd_malformed").1), (3, 7, 1));
}

#[test]
fn every_datagram_is_either_recorded_or_counted_as_dropped() {
    let setup = StreamSetup::start("");
    setup.agent.process.signal(Signal::STOP);
    (0..20_000).for_each(|_| assert_eq!(setup.client.send(b"get:1|ms").unwrap(), 8));
    setup.agent.process.signal(Signal::CONT);
    let accounted = |(timings, dropped): &(Histogram, u64)| timings.count() + dropped == 20_000;
    assert!(
        eventually("all datagrams", || Some(setup.totals("statsd_datagrams")).filter(accounted)).1
            > 0
    );
}
