//! Benchmark output gives the figures that its own program reports.

use patchwatch_formats::{Grain, ReadOptions, Reader, Table, read};

use crate::samples::*;
use crate::{TIME, dated, fixture, has_figures, output, refusal, run, series};

const MEAN: &str = "latency_mean";
const P50: &str = "latency_p50";
const P99: &str = "latency_p99";
const MAX: &str = "latency_max";
const RATE: &str = "throughput";

fn read_all(files: &[(&str, String)]) -> Table {
    let mut reader = Reader::default();
    for (name, text) in files {
        reader.add(name, text.as_bytes(), &ReadOptions::default()).unwrap();
    }
    reader.finish().unwrap()
}

#[test]
fn ycsbs_summary_status_lines_and_histogram_log_agree() {
    let summary = output(&fixture("ycsb-0.17-hdr-intended.txt"));
    let status = output(&fixture("ycsb-0.17-hdr-intended.stderr.txt"));
    let log = output(&fixture("ycsb-0.17-READ.hlog"));
    let names: Vec<_> = summary.runs.iter().map(|run| (run.name(), run.count)).collect();
    let expected = [("the run", None), ("READ", Some(526)), ("UPDATE", Some(474))];
    assert_eq!(names, expected.map(|(name, count)| (name.to_owned(), count)));
    has_figures(run(&summary, "the run"), 1e-6, &[(RATE, 198.1375)]);
    has_figures(run(&summary, "READ"), 0.0, &[("intended_latency_p99", 1_164_287.0)]);
    for table in [&summary, &status, &log] {
        assert_eq!(run(table, "READ").count, Some(526));
        has_figures(run(table, "READ"), 1e-4, &[(MEAN, 1748.194), (MAX, 21855.0)]);
    }
    for table in [&summary, &log] {
        has_figures(
            run(table, "READ"),
            0.0,
            &[(P50, 1088.0), ("latency_p95", 5935.0), (P99, 10751.0)],
        );
    }
    let tail = &series(&status, Some("READ"), P99).rows;
    assert_eq!((tail.len(), tail[0].time, tail[0].value), (5, 1_798_199_365_180, 10463.0));
}

#[test]
fn ycsbs_numbered_rows_are_windows_of_time_only_where_they_are_no_buckets() {
    let windows = output(&fixture("ycsb-0.17-timeseries.txt"));
    let rows = &series(&windows, Some("READ"), MEAN).rows;
    assert_eq!((rows.len(), rows[1].time, rows[1].value.round()), (5, TIME + 1000, 1548.0));

    let old = output(
        "[READ], Operations, 9.0\n[READ], AverageLatency(us), 2148\n\
         [READ], 99thPercentileLatency(ms), 7\n[READ], 0, 4\n[READ], 1, 5\n[READ], >1000, 0\n",
    );
    assert_eq!(series(&old, Some("READ"), MEAN).rows.len(), 1);
    assert_eq!(series(&old, Some("READ"), P99).rows[0].value, 7000.0);
}

#[test]
fn runs_joined_with_cat_stay_apart() {
    let status = fixture("ycsb-0.17-hdr-intended.stderr.txt");
    let both = status.clone() + &fixture("ycsb-0.17-hdr-intended.txt");
    let (log, summary) = (fixture("ycsb-0.17-READ.hlog"), fixture("pgbench-plain.summary.txt"));
    for text in [&status, &both, &log, &summary, &fixture("fio-3.33-jsonplus.json"), ARANGOBENCH] {
        let undated = ReadOptions { grain: Grain::Undated, ..ReadOptions::default() };
        let results = |text: &str| read("f", text.as_bytes(), &undated).unwrap().results;
        let (once, twice) = (results(text), results(&text.repeat(2)));
        assert_eq!(twice.len(), 2 * once.len(), "{text}");
        assert_ne!(twice[0].run, twice[once.len()].run);
    }
}

#[test]
fn a_run_that_mostly_failed_or_never_finished_is_refused_with_the_reason() {
    let failing = fixture("ycsb-0.17-timeseries.txt").replace("Return=OK", "Return=ERROR");
    assert!(refusal(&failing).contains("READ is left out: 490 of 490 operations failed"));
    assert!(refusal("YCSB Client 0.17.0\nStarting test.\n").contains("did not finish"));
    let aborted = fixture("pgbench-plain.summary.txt") + "pgbench: error: Run was aborted; the";
    assert!(refusal(&aborted).contains("aborted"));
    let broken = fixture("fio-3.33-jsonplus.json").replace("\"error\" : 0", "\"error\" : 5");
    assert!(refusal(&broken).contains("fio reported error 5"));
    assert!(refusal(&ASBENCH_HISTOGRAM.replace("4000:10", "4000:1")).contains("line 12"));
    assert!(refusal(&(fixture("pgbench-plain.log") + "0 101 57")).contains("line 101"));
}

#[test]
fn a_file_without_a_time_asks_for_one_unless_its_name_has_it() {
    let time = |name| {
        let table = read(name, ARANGOBENCH.as_bytes(), &ReadOptions::default());
        table.map(|table| table.series[0].rows[0].time - TIME).map_err(|error| error.to_string())
    };
    assert!(time("run-120180103.txt").unwrap_err().contains("--time"));
    assert_eq!(time("2017-05-05/2018-01-03/run.txt"), Ok(0));
    for name in ["run-20180103T0100.log", "é_2018-01-03_01-00-00", "2018-01-03T01:00:00Z.txt"] {
        assert_eq!(time(name), Ok(3_600_000), "{name}");
    }
}

#[test]
fn an_interval_log_whose_row_times_are_absolute_does_not_add_its_start_again() {
    let relative = fixture("ycsb-0.17-READ.hlog");
    let in_full = |line: &str| match line.split_once(',').map(|(a, b)| (a.parse::<f64>(), b)) {
        Some((Ok(start), rest)) => format!("{:.3},{rest}\n", start + 1_798_199_365.316),
        _ => format!("{line}\n"),
    };
    let (absolute, table) = (relative.lines().map(in_full).collect::<String>(), output(&relative));
    assert_eq!(series(&table, Some("READ"), MEAN).rows[1].time, 1_798_199_366_116);
    assert_eq!(output(&absolute).series, table.series);
    let based = output(&relative.replace("\"Start", "#[BaseTime: 1514937600.000 (s)]\n\"Start"));
    assert_eq!(based.series[0].rows[0].time, TIME);
}

#[test]
fn an_interval_log_gives_one_series_a_tag_in_the_unit_that_the_flag_names() {
    let tagged = |line: &str| match line.contains(",HIST") {
        true => format!("Tag=A,{line}\nTag=B,{line}\n"),
        false => String::new(),
    };
    let text: String = fixture("ycsb-0.17-READ.hlog").lines().map(tagged).collect();
    let unknown = output(&text);
    assert_eq!(["A", "B"].map(|tag| run(&unknown, tag).count), [Some(526); 2]);
    assert_eq!(series(&unknown, Some("B"), P99).unit, None);
    assert_eq!(unknown.series[0].rows[0].time, TIME);
    let options = ReadOptions { unit: Some("ms".into()), ..dated() };
    has_figures(
        run(&read("f", text.as_bytes(), &options).unwrap(), "A"),
        0.0,
        &[(P50, 1_088_000.0)],
    );
}

#[test]
fn percentiles_of_intervals_are_never_averaged() {
    let table = output(HISTOSTAT);
    assert_eq!(Vec::from_iter(table.runs[0].figures.keys()), [MAX, RATE]);
    let rows = &series(&table, Some("result"), P50).rows;
    assert_eq!((table.runs[0].count, rows[1].time, rows[1].value), (Some(400), TIME + 7500, 3.0));
}

#[test]
fn pgbench_logs_agree_with_the_summaries_of_their_runs() {
    for (name, count, failed) in [("rate-skipped", 287, 33), ("retries-failed", 88, 72)] {
        for file in [format!("pgbench-{name}.log"), format!("pgbench-{name}.summary.txt")] {
            let table = output(&fixture(&file));
            assert_eq!(
                (table.runs[0].count, table.runs[0].failed),
                (Some(count), failed),
                "{file}"
            );
            if name == "rate-skipped" {
                has_figures(&table.runs[0], 1e-3, &[(MEAN, 3679.0)]);
                has_figures(&table.runs[0], 0.01, &[(RATE, 145.58)]);
            }
        }
    }
    // pgbench leaves the last three transactions of 565 out of this log.
    let aggregate = output(&fixture("pgbench-aggregate.log"));
    assert_eq!(
        (aggregate.runs[0].count, series(&aggregate, None, MEAN).rows.len()),
        (Some(562), 6)
    );
    has_figures(&aggregate.runs[0], 0.01, &[(MEAN, 1510.0), (RATE, 94.5)]);
    has_figures(&output(PGBENCH_PROGRESS).runs[0], 1e-9, &[(MEAN, 2500.0), (RATE, 40.0 / 3.0)]);
}

#[test]
fn pgbenchs_threads_are_one_run_and_a_later_log_is_another() {
    let (first, second) = (fixture("pgbench-plain.log"), fixture("pgbench-plain.log.1"));
    let rows = first.lines().chain(second.lines());
    let mut exact: Vec<f64> =
        rows.map(|row| row.split(' ').nth(2).unwrap().parse().unwrap()).collect();
    exact.sort_by(f64::total_cmp);
    let later = first.replace(" 1798198821 ", " 1798198921 ");
    let table = read_all(&[("log.7", first), ("log.7.1", second), ("log.8", later)]);
    assert_eq!(Vec::from_iter(table.runs.iter().map(|run| run.count)), [Some(200), Some(100)]);
    has_figures(&table.runs[0], 1e-3, &[(P50, exact[99]), (P99, exact[197]), (MAX, exact[199])]);
}

#[test]
fn a_long_pgbench_log_keeps_a_bounded_number_of_windows_and_every_transaction() {
    let row = |n: i64| format!("0 {n} {} 0 {} 999999\n", 1000 + n % 7, TIME / 1000 + n);
    let text: String = (0..60_000).map(row).collect();
    assert!(text.len() > 1 << 20, "it must span several pieces");
    let table = output(&text);
    assert_eq!((table.runs[0].count, series(&table, None, P50).rows.len()), (Some(60_000), 1000));
    assert!(refusal(&(text + "oops\n")).contains("line 60001"));
}

#[test]
fn fio_gives_its_own_percentiles_in_microseconds_whatever_the_version() {
    let text = fixture("fio-3.33-jsonplus.json");
    let table = output(&format!("fio: a warning\n{text}"));
    let [read] = &table.runs[..] else { panic!("{:?}", table.runs) };
    assert_eq!((read.name(), read.count), ("randread read".to_owned(), Some(1024)));
    has_figures(read, 1e-6, &[(P50, 57.6), (P99, 3293.184), (MEAN, 162.1982), (RATE, 6095.238)]);
    has_figures(&output(&text.replace("clat_ns", "clat")).runs[0], 0.0, &[(P50, 57_600.0)]);

    let mut report: serde_json::Value = serde_json::from_str(&text).unwrap();
    report["jobs"] = vec![report["jobs"][0].clone(); 2].into();
    let clones = output(&report.to_string());
    assert_eq!(clones.runs[0].count, Some(2048));
    has_figures(&clones.runs[0], 1e-6, &[(P50, 57.6), (P99, 3293.184), (RATE, 12_190.476)]);

    let so_far = text.replace("1798198832006", "1798198831950");
    assert_eq!(output(&(so_far + &text)).runs, table.runs);
}

#[test]
fn arangobench_gives_its_median_run_and_a_latency_that_is_one() {
    let table = output(ARANGOBENCH);
    assert_eq!(table.series, output(ARANGOBENCH_REPORT).series);
    let document = run(&table, "document");
    assert_eq!((document.count, &*document.labels["threads"]), (Some(1000), "4"));
    has_figures(document, 1e-9, &[(RATE, 10_000.0), (MEAN, 380.0), (MAX, 2500.0)]);
}

#[test]
fn asbench_buckets_have_their_headers_widths_and_cumulative_lines_count_once() {
    let table = output(ASBENCH_HISTOGRAM);
    assert_eq!(table.runs[0].count, Some(202));
    let first = |metric| series(&table, Some("read"), metric).rows[0].clone();
    assert_eq!((first(P50).time, first(P50).value, first(P99).value), (TIME, 250.0, 5800.0));
    assert_eq!(series(&table, Some("read"), RATE).rows.len(), 2);

    let printed = output(ASBENCH_PRINTED);
    assert_eq!((printed.runs[0].count, printed.runs[0].failed), (Some(200), 3));
    has_figures(&printed.runs[0], 0.0, &[(P50, 210.0), (P99, 410.0), (RATE, 100.0)]);
    assert_eq!(series(&printed, Some("read"), P50).rows.len(), 1);
}

#[test]
fn spark_gives_each_querys_seconds_and_leaves_failed_ones_out() {
    let table = output(SPARK);
    let [q1] = &table.series[..] else { panic!("{:?}", table.series) };
    assert_eq!(Vec::from_iter(q1.rows.iter().map(|row| row.value)), [6.2, 6.4]);
    assert_eq!((&*q1.labels["version"], q1.unit.as_deref()), ("2.2.0", Some("s")));
    assert!(table.files[0].notes.iter().any(|note| note.contains("q2-v2.4 is left out")));

    let saved = "Query;Median;Min;Max\r\nq1-v2.4;6,2;6,1;18,9\r\n;;;\r\nq14a-v2.4;61;60;62";
    assert_eq!(output(saved).series, output(SPARK_SUMMARY).series);
    assert_eq!(output(saved).series[1].rows[0].value, 61.0);
}
