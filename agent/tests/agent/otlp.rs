//! Client timings that arrive over OTLP.

use std::io::Write;
use std::process::Command;

use patchwatch_proto::{Histogram, Measurements, Stream};
use serde_json::{Value, json};

use crate::captured;
use crate::support::agent::{Agent, reporting};
use crate::support::collector::MockCollector;
use crate::support::{have, run};

/// All that an agent measures while `work` sends to its URL.
fn measured(flags: &str, work: impl FnOnce(&str)) -> Vec<Measurements> {
    let (state, collector) = (tempfile::tempdir().unwrap(), MockCollector::start(None));
    let flags = format!("--interval 100ms --otlp 127.0.0.1:0 {} {flags}", captured("6.1-default"));
    let mut agent = Agent::start(&mut reporting(&collector.url, state.path(), &flags));
    work(&format!("http://{}/v1/metrics", agent.logged("receiving OTLP on ")));
    collector.wait_for(collector.reports().len() + 3);
    agent.stop();
    collector.reports().into_iter().flat_map(|report| report.measurements).collect()
}

/// The timings, their mean and the failures of what must be one stream.
fn totals(all: &[Measurements]) -> (&Stream, Histogram, f64, u64) {
    let (streams, mut timings) =
        (Vec::from_iter(all.iter().flat_map(|one| &one.streams)), Histogram::default());
    for stream in &streams {
        assert_eq!(
            (&stream.name, &stream.tags, &stream.about),
            (&streams[0].name, &streams[0].tags, &streams[0].about)
        );
        timings.merge_encoded(&stream.histogram).unwrap();
    }
    let mean_us =
        streams.iter().filter_map(|stream| stream.sum_us).sum::<f64>() / timings.count() as f64;
    (streams[0], timings, mean_us, streams.iter().map(|stream| stream.errors).sum())
}

#[test]
#[ignore = "needs the OpenTelemetry SDK; agent/ci.sh runs it"]
fn the_real_sdk_gives_exact_counts_and_means_in_every_form_and_through_a_restart() {
    let is_installed = Command::new("python3").args(["-c", "import opentelemetry.sdk"]).status();
    if !have("the OpenTelemetry SDK", is_installed.is_ok_and(|status| status.success())) {
        return;
    }
    for (temporality, compression) in [("cumulative", "gzip"), ("delta", "none")] {
        for kind in ["explicit_bucket_histogram", "base2_exponential_bucket_histogram"] {
            let all = measured("--rename-host *.internal=*", |url| {
                for version in ["1", "2"] {
                    let settings = [
                        ("ENDPOINT", url),
                        ("TEMPORALITY_PREFERENCE", temporality),
                        ("DEFAULT_HISTOGRAM_AGGREGATION", kind),
                        ("COMPRESSION", compression),
                    ];
                    let variables = settings
                        .map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_METRICS_{name}"), value));
                    run(Command::new("python3")
                        .args(["tests/otel_application.py", version])
                        .envs(variables)
                        .env("NO_PROXY", "*"));
                }
            });
            let (stream, timings, mean_us, errors) = totals(&all);
            assert_eq!(
                (timings.count(), mean_us.round(), errors),
                (6000, 18_500.0, 6),
                "{temporality} {kind}"
            );
            assert_eq!((&*stream.source, stream.about.as_deref()), ("otlp", Some("db-1")));
            assert_eq!(Vec::from_iter(stream.tags.keys()), ["db.operation.name"]);
            let (p99, ratio) = (
                timings.quantile_us(0.99).unwrap(),
                if kind.starts_with("base2") { 1.05 } else { 1.2 },
            );
            assert!((79_500.0 / ratio..79_500.0 * ratio).contains(&p99), "{p99}");
            assert!(all.iter().all(|one| one.dropped.is_empty()));
        }
    }
}

#[test]
fn json_is_taken_and_what_is_refused_is_answered_and_counted() {
    let point = |counts: Value| json!({"timeUnixNano": "7", "count": "3", "sum": 900, "bucketCounts": counts, "explicitBounds": [100, 400]});
    let histogram = json!({"aggregationTemporality": 1, "dataPoints": [point(json!(["0", 3, 0])), point(json!([3]))]});
    let metrics = json!([
        {"name": "db.get", "unit": "us", "histogram": histogram},
        {"name": "size", "unit": "By", "histogram": histogram},
        {"name": "jvm.threads", "gauge": {"dataPoints": [{"asInt": "1"}]}}
    ]);
    let export = json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": metrics}]}]}).to_string();
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    };
    let all = measured("", |url| {
        let post = |url: &str, [kind, encoding]: [&str; 2], body: &[u8]| {
            let request =
                ureq::post(url).header("Content-Type", kind).header("Content-Encoding", encoding);
            // A reader's length is not known, so it is sent in chunks.
            let request = request.config().http_status_as_error(false).proxy(None).build();
            let mut reply = request.send(ureq::SendBody::from_reader(&mut { body })).unwrap();
            (
                reply.status().as_u16(),
                String::from_utf8_lossy(&reply.body_mut().read_to_vec().unwrap()).into_owned(),
            )
        };
        let (plain, zipped) = (["application/json", "identity"], ["application/json", "gzip"]);
        let (status, answer) = post(url, zipped, &gzip(export.as_bytes()));
        assert!(
            status == 200
                && answer
                    .contains(r#""rejectedDataPoints":"1","errorMessage":"db.get: its bounds"#),
            "{answer}"
        );
        assert_eq!(post(url, plain, export.as_bytes()), (200, answer), "a retry");
        for (url, headers, body, expected, words) in [
            (url, plain, &b"[1"[..], 400, "no export of metrics"),
            (url, ["application/x-protobuf", "identity"], b"\x0a\x7f", 400, "middle of a message"),
            (url, ["text/plain", "identity"], b"", 415, "application/json"),
            (url, zipped, &gzip(&[b' '; 13 << 20]), 413, "smaller batches"),
            (&url.replace("metrics", "traces"), plain, b"{}", 404, "only metrics"),
        ] {
            let (status, answer) = post(url, headers, body);
            assert!(status == expected && answer.contains(words), "{status} {answer}");
        }
    });
    let (stream, timings, mean_us, _) = totals(&all);
    assert_eq!((timings.count(), mean_us, stream.buckets.unwrap().ratio), (3, 300.0, 4.0));
    let dropped = |reason: &str| all.iter().filter_map(|one| one.dropped.get(reason)).sum::<u64>();
    assert_eq!(["otlp_malformed", "otlp_too_large", "otlp_requests"].map(dropped), [2, 1, 4]);
}
