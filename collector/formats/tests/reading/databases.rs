//! The benchmarks that database people run, on made-up output in their programs' layouts.

use std::fmt::Write;

use crate::samples::*;
use crate::{fixture, has_figures, output, refusal, run, says, series, values};

#[test]
fn sysbench_gives_its_summary_and_its_intervals_with_their_stalls() {
    let table = output(&SYSBENCH.repeat(2));
    assert_eq!((table.runs.len(), table.runs[1].count, table.runs[1].failed), (2, Some(3000), 2));
    has_figures(
        &table.runs[1],
        1e-9,
        &[("throughput", 299.97), ("latency_mean", 26_660.0), ("latency_p95", 22_280.0)],
    );
    let table = output(SYSBENCH);
    assert_eq!(values(series(&table, None, "throughput")), [600.0, 0.0]);
    assert_eq!(values(series(&table, None, "latency_p95")), [21_500.0]);
    let old = output(
        "[  10s] threads: 8, tps: 512.50, reads/s: 7175.00, writes/s: 2050.00, response time: 30.25ms (99%)",
    );
    assert_eq!(
        (values(series(&old, None, "latency_p99")), &*old.runs[0].labels["threads"]),
        (vec![30_250.0], "8")
    );
    assert!(
        refusal("sysbench 1.0.20\nFATAL: unable to connect to MySQL server")
            .contains("unable to connect")
    );
}

#[test]
fn redis_benchmark_gives_the_same_figures_in_each_of_its_forms() {
    for text in [REDIS_TEXT, REDIS_CSV] {
        let figures = [
            ("throughput", 26_666.67),
            ("latency_mean", 1107.0),
            ("latency_p50", 615.0),
            ("latency_p99", 6391.0),
        ];
        has_figures(run(&output(text), "GET"), 1e-9, &figures);
    }
    let old = "====== GET ======\n  9 requests completed in 0.1 seconds\n100.00% <= 1 milliseconds\n26666.67 requests per second\n";
    for text in
        [old, "\"GET\",\"26666.67\"\n", "GET: 26666.67 requests per second, p50=0.615 msec\n"]
    {
        has_figures(run(&output(text), "GET"), 1e-9, &[("throughput", 26_666.67)]);
    }
}

#[test]
fn memtier_gives_each_command_and_scales_its_last_second() {
    let table = output(MEMTIER);
    has_figures(
        run(&table, "Gets"),
        1e-9,
        &[("latency_mean", 1500.0), ("latency_p50", 1250.0), ("latency_p99.9", 4000.0)],
    );
    assert_eq!(
        (table.runs.len(), values(series(&table, Some("Gets"), "throughput"))),
        (1, vec![1000.0; 2])
    );
}

#[test]
fn hammerdb_gives_rates_for_each_number_of_users() {
    let table = output(HAMMERDB);
    let found = table
        .series
        .iter()
        .map(|one| (&*one.labels["vusers"], &*one.metric, one.rows[0].value, one.higher_is_better));
    let expected = [
        ("4", "nopm", 9000.0, true),
        ("4", "tpm", 27_000.0, true),
        ("8", "nopm", 15_000.0, true),
        ("8", "tpm", 45_000.0, true),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    assert_eq!(values(series(&output(HAMMERDB_COUNTER), None, "tpm")), [6000.0, 0.0]);
}

#[test]
fn hammerdbs_users_that_run_a_query_together_are_one_run() {
    let line = |(user, seconds)| format!("Vuser {user}:query 7 completed in {seconds} seconds\n");
    let table = output(&[(1, 2.0), (2, 4.0), (1, 5.0), (2, 7.0)].map(line).concat());
    assert_eq!(Vec::from_iter(table.runs.iter().map(|run| run.figures["runtime"])), [3.0, 6.0]);
    says(&table, "side by side");
}

#[test]
fn fio_gives_its_syncs_its_submission_time_and_total_percentiles() {
    let table = output(
        r#"{"fio version": "fio-3.41", "jobs": [{"jobname": "t",
        "write": {"io_bytes": 9, "slat_ns": {"mean": 4000}, "clat_ns": {"mean": 9000}, "lat_ns": {"mean": 13000, "percentile": {"99.000000": 187000}}},
        "sync": {"total_ios": 0, "lat_ns": {"mean": 1006000, "N": 255, "percentile": {"50.000000": 89000}}}}]}"#,
    );
    has_figures(run(&table, "t write"), 1e-9, &[("latency_mean", 13.0), ("latency_p99", 187.0)]);
    has_figures(run(&table, "t sync"), 1e-9, &[("latency_mean", 1006.0), ("latency_p50", 89.0)]);
    assert_eq!(run(&table, "t sync").count, Some(255));
}

#[test]
fn an_interval_log_may_give_ends_in_place_of_lengths() {
    let log = fixture("ycsb-0.17-READ.hlog");
    let histogram =
        log.lines().find(|line| line.contains(",HIST")).unwrap().rsplit(',').next().unwrap();
    let rate = |legend: &str, rows: [(f64, f64); 3]| {
        let rows = rows.map(|(start, second)| format!("{start},{second},1,{histogram}\n"));
        output(&format!("\"StartTimestamp\",\"{legend}\"\n{}", rows.concat())).runs[0].figures["throughput"]
    };
    let lengths = [(0.0, 2.0), (2.0, 2.0), (4.0, 2.0)];
    for rows in [0.0, 900.0, 1.7e9]
        .map(|from| lengths.map(|(start, _)| (from + start, from + start + 2.0)))
        .into_iter()
        .chain([lengths])
    {
        assert_eq!(rate("EndTimestamp", rows), rate("Interval_Length", lengths));
    }
}

#[test]
fn ycsb_raw_timings_are_read_with_their_summary_or_without() {
    let raw = "READ latency raw data: op, timestamp(ms), latency(us)\nREAD,1514937600000,300\nREAD,1514937600001,500\n";
    has_figures(run(&output(raw), "READ"), 1e-9, &[("latency_mean", 400.0)]);
    let summary = "[OVERALL], RunTime(ms), 9\n[READ], Total Operations, 2\n[READ], Average, 400.0\n[READ], p99, 500\n";
    has_figures(
        run(&output(summary), "READ"),
        1e-9,
        &[("latency_mean", 400.0), ("latency_p99", 500.0)],
    );
}

#[test]
fn a_sampled_or_partial_pgbench_log_gives_the_true_rate() {
    let mut sampled = String::new();
    for number in (0..=10_000).step_by(20) {
        writeln!(
            sampled,
            "0 {number} 900 0 {} {}",
            1_700_000_000 + number / 1000,
            number % 1000 * 1000
        )
        .unwrap();
    }
    let table = output(&sampled);
    has_figures(&table.runs[0], 0.01, &[("throughput", 1000.0)]);
    says(&table, "one transaction in 20.0");
    let rows = (0..).zip([150, 1000, 1000, 1000]).map(|(second, count)| {
        format!("{} {count} {} 0 1 9\n", 1_700_000_000 + second, 900 * count)
    });
    let table = output(&String::from_iter(rows));
    has_figures(&table.runs[0], 1e-9, &[("throughput", 1000.0)]);
    says(&table, "partial");
}
