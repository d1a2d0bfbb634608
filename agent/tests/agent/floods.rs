//! The largest and the worst inputs, which must leave the agent small and on time.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use patchwatch_proto::Histogram;
use prost::encoding::{bytes, double, fixed64, int32};

use crate::captured;
use crate::support::agent::{Agent, reporting};
use crate::support::collector::MockCollector;

/// A protobuf field that holds these parts.
fn field(number: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(number, &parts.concat(), &mut encoded);
    encoded
}

fn attribute(number: u32, key: &str, value: &[u8]) -> Vec<u8> {
    field(number, &[&field(1, &[key.as_bytes()]), &field(2, &[&field(1, &[value])])])
}

/// Of one request that took 2 ms.
fn point(time: u64, attributes: &[u8]) -> Vec<u8> {
    let mut figures = Vec::new();
    fixed64::encode(3, &time, &mut figures);
    fixed64::encode(4, &1, &mut figures);
    double::encode(5, &0.002, &mut figures);
    field(1, &[&figures, attributes])
}

fn export(resource: &[u8], points: &[u8]) -> Vec<u8> {
    let mut delta = Vec::new();
    int32::encode(2, &1, &mut delta);
    let metric =
        field(2, &[&field(1, &[b"db.get"]), &field(3, &[b"s"]), &field(9, &[&delta, points])]);
    field(1, &[&field(1, &[resource]), &field(2, &[&metric])])
}

fn post(url: &str, kind: &str, body: &[u8]) -> u16 {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let zipped = encoder.write_all(body).and_then(|()| encoder.finish()).unwrap();
    let request = ureq::post(url).header("Content-Type", format!("application/{kind}"));
    let request = request.header("Content-Encoding", "gzip").config().http_status_as_error(false);
    request.proxy(None).build().send(zipped).unwrap().status().as_u16()
}

/// The most memory that a process has had, apart from its own code, which is large in a debug build.
fn peak_mb(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kb =
        |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse::<u64>();
    (kb("VmHWM:").unwrap() - kb("RssFile:").unwrap()) / 1000
}

#[test]
fn a_collectors_whole_batch_is_taken_and_no_input_makes_the_agent_large_or_late() {
    let (state, collector) = (tempfile::tempdir().unwrap(), MockCollector::start(None));
    let flags = format!(
        "--interval 100ms --otlp 127.0.0.1:0 --statsd 127.0.0.1:0 {}",
        captured("6.1-default")
    );
    let mut agent = Agent::start(&mut reporting(&collector.url, state.path(), &flags));
    let address = agent.logged("receiving OTLP on ");
    let url = format!("http://{address}/v1/metrics");

    let tags = String::from_iter((0..800).map(|n| format!(",t{n}=v")));
    let line = format!("a{tags}{}", ":1|ms".repeat(900));
    let statsd = UdpSocket::bind("127.0.0.1:0").unwrap();
    statsd.send_to(line.as_bytes(), agent.logged("receiving StatsD on ")).unwrap();

    let _idle = [(); 8].map(|()| TcpStream::connect(&address).unwrap());
    let query = attribute(9, "db.query.text", &[b'x'; 300]);
    let batch = Vec::from_iter((0..8192).flat_map(|time| point(time, &query)));
    let large_resource = attribute(1, "a", &[b'x'; 50_000]).repeat(20);
    for body in [
        export(&[], &batch),
        export(&large_resource, &point(1, &[]).repeat(20_000)),
        export(&field(1, &[]).repeat(500_000), &point(2, &[])),
    ] {
        assert_eq!(post(&url, "x-protobuf", &body), 200);
    }
    assert_eq!(post(&url, "json", &b"{\"a\":".repeat(2_000_000)), 400);

    collector.wait_for(collector.reports().len() + 2);
    let peak = peak_mb(agent.process.0.id());
    agent.stop();
    let all =
        Vec::from_iter(collector.reports().into_iter().flat_map(|report| report.measurements));
    let counts = all
        .iter()
        .flat_map(|one| &one.streams)
        .map(|one| Histogram::count_encoded(&one.histogram).unwrap());
    assert_eq!(counts.sum::<u64>(), 8192 + 20_000 + 1);
    assert!(peak < 30, "{peak} MB");
    // Sampling went on while the second export was being read, so its points are in several reports.
    assert!(all.iter().filter(|one| !one.streams.is_empty()).count() > 1);
}
