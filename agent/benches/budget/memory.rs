//! Resident memory over many short intervals, with TLS, a probe, churning streams and an outage.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::support::agent::{Agent, reporting};
use crate::support::collector::{Certificates, MockCollector};
use crate::support::free_port;
use crate::support::servers::{DatabaseServer, RedisClient};
use crate::usage::megabytes;

/// `with_otlp` also sends a cumulative export of 400 series each second.
pub(crate) fn run(intervals: u64, with_otlp: bool) {
    let dir = tempfile::tempdir().unwrap();
    let certificates = Certificates::new(dir.path());
    let collector = MockCollector::start(Some(&certificates));
    let redis = DatabaseServer::redis(free_port(), "").unwrap();
    let flags = format!(
        "--interval 100ms --statsd 127.0.0.1:0 --metrics-listen 127.0.0.1:0 --ca-file {} \
         --probe db=redis://127.0.0.1:{}",
        certificates.ca.display(),
        redis.port
    ) + if with_otlp { " --otlp 127.0.0.1:0" } else { "" };
    let agent = Agent::start(&mut reporting(&collector.url, &dir.path().join("state"), &flags));
    let (pid, metrics) = (agent.process.0.id(), agent.logged("metrics at "));
    let (statsd, timers) =
        (agent.logged("receiving StatsD on "), UdpSocket::bind("127.0.0.1:0").unwrap());
    let otlp =
        with_otlp.then(|| format!("http://{}/v1/metrics", agent.logged("receiving OTLP on ")));
    let mut client = RedisClient::connect("127.0.0.1", redis.port);

    let (mut tenth, mut delivered, mut step) = (0, 0, 0_u64);
    while tenth < 10 {
        for _ in 0..50 {
            step += 1;
            let name =
                |n| if n % 5 < 4 { format!("steady{}", n % 5) } else { format!("once{step}") };
            let lines =
                (0..100).map(|n| format!("{}:{}|ms\n", name(n), fastrand::f64().powi(4) * 50.0));
            timers.send_to(lines.collect::<String>().as_bytes(), &statsd).unwrap();
            (0..100).for_each(|_| drop(client.ask("PING")));
            if let Some(url) = otlp.as_ref().filter(|_| step % 10 == 0) {
                ureq::post(url).content_type("application/json").send(export(step)).unwrap();
            }
            sleep(Duration::from_millis(100));
        }
        let text = ureq::get(&metrics).call().unwrap().body_mut().read_to_string().unwrap();
        let sampled = text
            .lines()
            .find_map(|line| line.strip_prefix("patchwatch_agent_reports_sampled_total "));
        let sampled: u64 = sampled.unwrap().parse().unwrap();
        delivered += acknowledged(&collector);
        if sampled * 10 >= (tenth + 1) * intervals {
            tenth += 1;
            let [all, heap] = ["VmRSS", "RssAnon"].map(|key| megabytes(pid, key));
            println!("{sampled} intervals: {all:.2} MB resident, {heap:.2} MB of it anonymous");
            // The collector is away for the fifth tenth.
            collector.answer(move |_| (tenth == 4).then_some(None));
        }
    }
    println!("peak {:.2} MB; {delivered} reports delivered", megabytes(pid, "VmHWM"));
}

fn acknowledged(collector: &MockCollector) -> usize {
    collector.deliveries().drain(..).filter(|d| d.acknowledged).map(|d| d.reports.len()).sum()
}

/// 20 pods that each time 20 hosts, in exponential histograms of 100 buckets.
fn export(step: u64) -> String {
    let attribute = |key: &str, value: String| json!({"key": key, "value": {"stringValue": value}});
    let point = |number: u64| {
        json!({
            "attributes": [attribute("server.address", format!("db-{}", number % 20)), attribute("k8s.pod.name", format!("pod-{}", number / 20))],
            "startTimeUnixNano": 1, "timeUnixNano": step, "count": 100 * step, "sum": step, "scale": 3,
            "positive": {"offset": -40, "bucketCounts": vec![step; 100]},
        })
    };
    let histogram =
        json!({"aggregationTemporality": 2, "dataPoints": Vec::from_iter((0..400).map(point))});
    json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "query", "unit": "ms", "exponentialHistogram": histogram}]}]}]}).to_string()
}
