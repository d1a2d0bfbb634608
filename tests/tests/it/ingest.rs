//! Every report is stored once, whenever and however often it comes.

use std::collections::BTreeSet;

use patchwatch_proto::Batch;
use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::process::Signal;
use patchwatch_tests::proxy::Proxy;
use patchwatch_tests::{DAY, HOUR, MINUTE, now, rfc3339, until};

use crate::assert_near;
use crate::recount::{assert_rollups_match, sequences};

#[test]
fn spooled_reports_arrive_once_after_the_collector_stops_and_the_agent_is_killed() {
    let database = Database::new();
    let mut collector = Collector::start(&database);
    let proxy = Proxy::to(collector.port);
    let mut agent = Agent::start("db", &proxy.url, &["--interval", "100ms"]);
    until("reports flow", || sequences(&database, "db").len() > 3);
    collector.process.stop(Signal::SIGTERM);
    let mut spooled = BTreeSet::new();
    for _ in 0..2 {
        let before = agent.spooled().len();
        until("reports pile up", || agent.spooled().len() > before + 15);
        agent.process.stop(Signal::SIGKILL);
        spooled.extend(agent.spooled());
        agent.restart();
    }
    proxy.lose_next_reply();
    collector.restart();
    until("all have arrived", || sequences(&database, "db").is_superset(&spooled));
    until("one was replayed", || {
        collector.metric("patchwatch_reports_total{outcome=\"duplicate\"}") > 0.0
    });
    assert!(sequences(&database, "db").len() >= spooled.len());
}

#[test]
fn a_bad_report_does_not_fail_its_neighbours() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut host = SimulatedHost::new("db", "m5", 1000);
    let mut reports = host.reports(now() - 10_000, now() - 6500);
    reports[1].measurements.as_mut().unwrap().streams[0].histogram = vec![0x80];
    let mut batch = host.batch(&reports);
    batch.reports[2] = vec![0xff; 9];
    let ack = collector.report(&batch);
    assert_eq!((ack.stored, ack.rejected.iter().map(|r| r.index).collect()), (2, vec![1, 2]));
    assert_eq!(collector.report(&batch).duplicates, 2);
}

#[test]
fn late_reports_join_their_rollups_and_a_replay_outlives_raw_retention() {
    let database = Database::new();
    let mut collector = Collector::start(&database);
    let mut host = SimulatedHost::new("db", "m5", 60_000);
    let start = now() - 3 * DAY;
    let mut reports = host.reports(start, start + 5 * HOUR);
    host.rng.shuffle(&mut reports);
    let count = |collector: &Collector, subject: &str| {
        collector.items(&format!("{subject}/latency?from={}", rfc3339(start - HOUR)))[0]["count"]
            .as_u64()
            .unwrap()
    };
    let mut expected = 0;
    for part in reports.chunks(100) {
        host.send(&collector, part);
        let streams = part.iter().map(|report| &report.measurements.as_ref().unwrap().streams[0]);
        expected += streams
            .map(|s| patchwatch_proto::Histogram::count_encoded(&s.histogram).unwrap())
            .sum::<u64>();
        // Right before the rollups, while they run, and after.
        assert_eq!(count(&collector, "hosts/db"), expected);
        collector.await_rollups(&database, false);
        assert_eq!(count(&collector, "instance-types/m5"), expected);
        collector.await_rollups(&database, true);
    }
    assert_rollups_match(&database);

    // Age the raw reports and minutes by moving them to partitions that are two days old.
    collector.process.stop(Signal::SIGTERM);
    for table in ["reports", "minutes"] {
        let from = (now() - 2 * DAY) / (3 * HOUR) * (3 * HOUR);
        let name = format!(
            "{table}_{}",
            chrono::DateTime::from_timestamp_millis(from).unwrap().format("%Y%m%d_%H%M")
        );
        let (from, to) = (rfc3339(from), rfc3339(from + HOUR));
        database.sql(&format!(
            "CREATE TABLE {name} PARTITION OF {table} FOR VALUES FROM ('{from}') TO ('{to}')"
        ));
        database.sql(&format!("UPDATE {table} SET written = '{from}'"));
    }
    database.sql("DELETE FROM schedule");
    collector.restart();
    until("they expire", || database.number("SELECT count(*) FROM minutes") == 0);
    assert_eq!(database.number("SELECT count(*) FROM reports"), 0);
    assert_eq!(host.send(&collector, &reports), 0);
    assert_eq!(
        [count(&collector, "hosts/db"), count(&collector, "instance-types/m5")],
        [expected; 2]
    );
}

#[test]
fn a_clock_that_is_a_day_wrong_or_steps_back_is_corrected_and_shown() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut host = SimulatedHost::new("db", "m5", 10_000);
    let errors = [0, 0, DAY, DAY, -HOUR, -HOUR];
    let reports = (0..).zip(errors).map(|(index, error)| {
        let mut report = host.report(now() - MINUTE + index * 10_000 + error);
        report.uptime_ms = Some(index as u64 * 10_000);
        report
    });
    let reports: Vec<_> = reports.collect();
    collector.report(&Batch {
        sent_at: Some(now() - HOUR),
        uptime_ms: Some(60_000),
        ..host.batch(&reports)
    });
    let series = collector
        .items(&format!("hosts/db/series?metric=cpu_busy&from={}", rfc3339(now() - 5 * MINUTE)));
    assert_eq!(series[0]["points"].as_array().unwrap().len(), 6);
    let shown = collector.get("hosts/db");
    assert_near(&shown["clock_skew_seconds"], -3600.0, 60.0);
    assert!(shown["warnings"][0].as_str().unwrap().contains("NTP"));
}
