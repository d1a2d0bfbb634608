//! Exact counts from a Prometheus that is written to as the test runs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::process::Signal;
use patchwatch_tests::prometheus::{Prometheus, Sample, Written};
use patchwatch_tests::{now, until};
use prometheus::{Histogram, HistogramOpts, IntCounter, Opts, Registry, TextEncoder};

use super::{METRIC, add, total};
use crate::assert_near;

/// One process of an application, instrumented with a real client library.
struct Pod {
    registry: Registry,
    timings: Histogram,
    errors: IntCounter,
}

impl Pod {
    fn new(name: &str) -> Self {
        let options = |metric| {
            Opts::new(metric, "help").const_label("server", "db-1:5432").const_label("pod", name)
        };
        let timings = Histogram::with_opts(HistogramOpts::from(options(METRIC))).unwrap();
        let (registry, errors) =
            (Registry::new(), IntCounter::with_opts(options("db_errors_total")).unwrap());
        registry.register(Box::new(timings.clone())).unwrap();
        registry.register(Box::new(errors.clone())).unwrap();
        Self { registry, timings, errors }
    }
}

/// The running pod, and how often it has been scraped.
type Application = Arc<Mutex<(Pod, u32)>>;

fn serve(application: Application) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            BufReader::new(&connection).lines().map_while(Result::ok).find(String::is_empty);
            let mut application = application.lock().unwrap();
            application.1 += 1;
            let page =
                TextEncoder::new().encode_to_string(&application.0.registry.gather()).unwrap();
            let _ = write!(
                connection,
                "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n{page}"
            );
        }
    });
    port
}

#[test]
fn counts_are_exact_through_restarts_new_pods_outages_and_two_collectors() {
    let application = Arc::new(Mutex::new((Pod::new("a"), 0)));
    let target =
        format!("static_configs: [{{targets: ['127.0.0.1:{}']}}]", serve(application.clone()));
    let config = format!("scrape_configs: [{{job_name: app, scrape_interval: 500ms, {target}}}]");
    let Some(mut server) = Prometheus::start("", &config, &[]) else { return };
    let scraped = || {
        let before = application.lock().unwrap().1;
        until("it is scraped", || application.lock().unwrap().1 > before + 3);
    };
    let work = |requests: u32| {
        let pod = &application.lock().unwrap().0;
        (0..requests)
            .for_each(|number| pod.timings.observe(if number % 4 == 0 { 0.08 } else { 0.008 }));
        pod.errors.inc();
    };
    let database = Database::new();
    let (mut first, mut second) = (Collector::start(&database), Collector::start(&database));
    scraped();
    let flags =
        ["--histogram", METRIC, "--errors", "db_errors_total", "--step", "1s", "--history", "1m"];
    add(&first, &server, "app", &flags).ok();

    work(400);
    for name in ["a", "b"] {
        scraped();
        application.lock().unwrap().0 = Pod::new(name);
        scraped();
        work(200);
    }
    first.process.stop(Signal::SIGKILL);
    second.process.stop(Signal::SIGKILL);
    work(40);
    scraped();
    server.process.stop(Signal::SIGTERM);
    [&mut first, &mut second].into_iter().for_each(Collector::restart);
    work(80);
    until("the outage shows", || first.get("follows/app")["state"] == "failing");
    server.restart();
    until("every request has arrived", || {
        total(&first, "db-1", METRIC)["count"].as_u64() >= Some(920)
    });

    first.cli(&["follow", "remove", "app"]).ok();
    add(&first, &server, "again", &flags).ok();
    let found = total(&second, "db-1", METRIC);
    assert_eq!((&found["count"], &found["errors"]), (&920.into(), &5.into()));
    assert_near(&found["mean_us"], 26_000.0, 0.01);
    assert_near(&found["p50_us"], 7500.0, 2500.0);
    assert_near(&found["p99_us"], 75_000.0, 25_000.0);
}

#[test]
fn native_histograms_late_samples_and_a_declared_query_are_followed() {
    let Some(server) = Prometheus::start("", "", &["--enable-feature=native-histograms"]) else {
        return;
    };
    let start = now() / 5000 * 5000 - 118_000;
    // Each five seconds bring 10 requests of 3 ms.
    let write = |host: &str, steps: std::ops::Range<i64>| {
        let [mut native, mut gauge] =
            [METRIC, "statement_ms"].map(|name| Written::new(name, &[("host", host)]));
        for (time, count) in steps.map(|step| (start + 5000 * step, 10 * (step + 1))) {
            native.histograms.push(super::native_of_3_ms(time, count));
            gauge.samples.push(Sample { value: 2.5, time });
        }
        server.write(vec![native, gauge]);
    };
    write("db-1", 0..24);
    write("db-2", 0..21);
    let (database, file) = (Database::new(), tempfile::NamedTempFile::new().unwrap());
    let query =
        "query = 'statement_ms'\nload_query = 'statement_ms * 40'\nunit = 'ms'\nhistory = '5m'";
    std::fs::write(
        &file,
        format!(
            "[[follow]]\nname = 'statements'\nurl = '{}'\nstep = '5s'\n{query}",
            server.api.url
        ),
    )
    .unwrap();
    let collector = Collector::start_with(&[
        "serve",
        "--database-url",
        &database.url,
        "--config",
        file.path().to_str().unwrap(),
    ]);
    add(&collector, &server, "native", &["--histogram", METRIC, "--step", "5s", "--history", "5m"])
        .ends(0, "Following 2 hosts");
    write("db-2", 21..24);
    std::thread::sleep(Duration::from_millis((start + 120_000 - now()).max(0) as u64));
    ["db-1", "db-2"].into_iter().for_each(|host| write(host, 24..25));
    for host in ["db-1", "db-2"] {
        until("the late samples are in", || {
            total(&collector, host, METRIC)["count"].as_u64() >= Some(230)
        });
        let found = total(&collector, host, METRIC);
        assert_near(&found["mean_us"], 3000.0, 0.01);
        assert_near(&found["p99_us"], 2930.0, 976.0);
    }
    let rates =
        collector.items(&format!("hosts/db-2/series?metric=throughput&stream={METRIC}")).remove(0);
    assert!(
        rates["points"].as_array().unwrap()[1..].iter().all(|point| point["value"] == 2.0),
        "{rates}"
    );

    let found = total(&collector, "db-1", "statements");
    assert_eq!((&found["mean_us"], found["p50_us"].is_null()), (&2500.0.into(), true));
    collector.cli(&["follow", "remove", "statements"]).ends(2, "declared in --config");
}

#[test]
fn failures_are_not_timed_a_backlog_is_read_and_a_corrected_follow_starts_a_stream_of_its_own() {
    let Some(server) = Prometheus::start("", "", &[]) else { return };
    let start = now() / 5000 * 5000 - 298_000;
    // Each five seconds bring 10 requests of 3 ms, and 4 that fail at once.
    let write = |steps: std::ops::Range<i64>| {
        let mut all = Vec::new();
        for (part, error, each) in [
            ("count", "", 10.0),
            ("sum", "", 0.03),
            ("count", "refused", 4.0),
            ("sum", "refused", 0.0),
        ] {
            let labels = [("error_type", error), ("host", "db-1")];
            let mut series =
                Written::new(&format!("{METRIC}_{part}"), &labels[usize::from(error.is_empty())..]);
            series.samples.extend(
                steps
                    .clone()
                    .map(|step| Sample { value: each * step as f64, time: start + 5000 * step }),
            );
            all.push(series);
        }
        server.write(all);
    };
    write(0..11);
    let database = Database::new();
    let (collector, flags) =
        (Collector::start(&database), ["--histogram", METRIC, "--step", "5s", "--history", "10m"]);
    add(&collector, &server, "app", &flags).ok();
    write(11..41);
    until("the backlog is in", || total(&collector, "db-1", METRIC)["count"] == 400);
    let found = total(&collector, "db-1", METRIC);
    assert_eq!(found["errors"], 160);
    assert_near(&found["mean_us"], 3000.0, 0.01);

    collector.cli(&["follow", "remove", "app"]).ok();
    add(&collector, &server, "app", &[&flags[..], &["--unit", "ms"]].concat()).ok();
    let streams = collector.items("hosts/db-1/latency");
    assert_eq!((streams.len(), &streams[1]["tags"]["follow"]), (2, &"app".into()));
    assert_near(&streams[1]["mean_us"], 3.0, 0.01);
}
