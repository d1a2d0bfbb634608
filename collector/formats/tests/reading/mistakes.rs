//! Files that are easy to misread, and figures that their own tools get wrong.

use patchwatch_formats::{
    Grain, ReadOptions, Reader, Table, check_decimals, drop_lone_labels, read,
};
use serde_json::json;

use crate::{dated, has_figures, output, refusal, run, says};

fn labels(table: &Table, name: &str) -> Vec<String> {
    table.runs.iter().map(|run| run.labels.get(name).cloned().unwrap_or_default()).collect()
}

#[test]
fn a_comma_that_may_mark_thousands_is_asked_about_within_a_file_and_across_files() {
    assert!(refusal("time;value\n1;947\n2;1,048\n").contains("line 3: the mark in \"1,048\""));
    let [whole, marked] = ["time;value\n1;947\n", "time;value\n1;1,048\n"].map(output);
    assert_eq!(marked.series[0].rows[0].value, 1.048);
    assert!(check_decimals(&[&whole, &marked]).unwrap_err().to_string().contains("--decimal"));
}

#[test]
fn files_with_other_values_at_the_same_times_are_two_hosts_and_overlapping_exports_are_one() {
    let file = |first: u32, level: u32| {
        String::from_iter((first..first + 4).map(|time| format!("{time},{level}\n")))
    };
    for (second, expected) in
        [(file(1, 9), &["db-01", "db-02"][..]), (file(2, 5), &[""]), (file(5, 9), &[""])]
    {
        let mut reader = Reader::default();
        for (name, rows) in [("a/db-01.csv", file(1, 5)), ("a/db-02.csv", second)] {
            reader
                .add(name, format!("time,value\n{rows}").as_bytes(), &ReadOptions::default())
                .unwrap();
        }
        let hosts = reader
            .finish()
            .unwrap()
            .series
            .into_iter()
            .map(|mut one| one.labels.remove("host").unwrap_or_default());
        assert_eq!(Vec::from_iter(hosts), expected);
    }
}

#[test]
fn a_column_on_one_side_only_does_not_keep_the_sides_apart() {
    let side = |text: &str| {
        read("f", text.as_bytes(), &ReadOptions { grain: Grain::Undated, ..dated() }).unwrap()
    };
    let (before, mut after) =
        (side("query,runtime\na,1\nb,2\n"), side("query,runtime,state\na,1,ok\nb,2,ok\n"));
    drop_lone_labels(&mut after, &before);
    assert_eq!(after.results, before.results);
}

#[test]
fn too_many_values_are_refused_before_the_rest_is_read() {
    let bad_at_its_end = format!("time,value\n{}1,2,3\n", "1,2\n".repeat(2000));
    let options = ReadOptions { most_values: Some(1000), ..ReadOptions::default() };
    assert!(
        Reader::default()
            .add("f", bad_at_its_end.as_bytes(), &options)
            .unwrap_err()
            .to_string()
            .contains("over 1000 values")
    );
    let one_row = Reader::default().add("f", std::io::repeat(b','), &options);
    assert!(one_row.unwrap_err().to_string().contains("longer than 16 MiB"));
}

#[test]
fn hammerdbs_failed_queries_sessions_job_results_and_time_profile_are_read_as_such() {
    let table = output(
        "Vuser 1:Query Failed : select 1 : no such table\nVuser 1:query 7 completed in 0.002 seconds\n\
         Vuser 1:query 8 completed in 3 seconds\n",
    );
    assert_eq!((table.series.len(), run(&table, "query 7").failed), (1, 1));
    says(&table, "the query failed");

    let result = "TEST RESULT : System achieved 9 NOPM from 27 MariaDB TPM";
    let table = output(&format!(
        "Vuser 1:4 VU * 10 AC = 40 Active Sessions configured\n{result}\n\"8 Active Virtual Users configured\",\n\"{result}\"\n"
    ));
    assert_eq!([labels(&table, "vusers"), labels(&table, "sessions")], [["4", "8"], ["40", ""]]);

    let table = output(
        "MySQL Hammerdb Time Profile Report @ Wed Jan 03 10:00:00 UTC 2018\n>>>>> VIRTUAL USER 2 : ELAPSED TIME : 9ms\n\
         >>>>> PROC: SLEV\nCALLS: 1\tAVG: 9.0ms\n>>>>> SUMMARY OF 2 ACTIVE VIRTUAL USERS : MEDIAN ELAPSED TIME : 9ms\n\
         >>>>> PROC: SLEV\nCALLS: 5\tMIN: 1.0ms\tAVG: 2.5ms\nP99: 7.0ms\tP95: 6.0ms\tP50: 2.0ms\n",
    );
    has_figures(run(&table, "SLEV"), 0.0, &[("latency_mean", 2.5), ("latency_p99", 7.0)]);
}

#[test]
fn sysbench_keeps_the_run_after_a_failed_start_and_leaves_out_a_capped_percentile() {
    let start = "sysbench 1.0.20\nRunning the test with following options:\nNumber of threads: 8\n";
    let table = output(&format!(
        "{start}FATAL: Thread initialization failed!\n{start}Target transaction rate: 2/sec\n\
         [ 1s ] thds: 8 eps: 2.00 lat (ms,95%): 100000.00\n[ 1s ] queue length: 0 concurrency: 0\n\
         total time: 1.0s\ntotal number of events: 2\navg: 140000.00\n95th percentile: 100000.00\n"
    ));
    assert_eq!(labels(&table, "rate"), ["", "2/sec"]);
    assert_eq!(
        Vec::from_iter(table.series.iter().map(|one| &*one.metric)),
        ["latency_mean", "throughput"]
    );
    says(&table, "counts no higher");
    assert!(!table.files[0].notes.concat().contains("no events a second"));
}

#[test]
fn trimmed_summaries_of_pgbench_are_each_a_run() {
    let summary = |tps| {
        format!(
            "latency average = 1 ms\ntps = {tps} (including connections establishing)\ntps = {tps}.5 (excluding connections establishing)\n"
        )
    };
    let table = output(&format!(
        "transaction type: a.sql\nquery mode: prepared\n{}{}",
        summary(10),
        summary(20)
    ));
    assert_eq!(
        Vec::from_iter(table.runs.iter().map(|run| run.figures["throughput"])),
        [10.5, 20.5]
    );
    assert_eq!(labels(&table, "mode"), ["prepared", ""]);
}

#[test]
fn memtiers_total_latency_comes_from_its_commands() {
    let command = |rate, mean| json!({"Ops/sec": rate, "Average Latency": mean});
    let report = json!({"ALL STATS": {"Sets": command(10, 2.5), "Gets": command(30, 1.5), "Totals": command(40, 1.0)}});
    has_figures(run(&output(&report.to_string()), "the run"), 1e-9, &[("latency_mean", 1750.0)]);
}

#[test]
fn sadfs_interrupts_for_each_core_are_passed_over() {
    let table = output(
        "# hostname;interval;timestamp;INTR;CPU*\ndb;600;2018-01-03 10:00:00 UTC;sum;90.0;40.0;50.0\n\
         # hostname;interval;timestamp;proc/s;cswch/s\ndb;600;2018-01-03 10:00:00 UTC;1.0;800.0\n",
    );
    assert_eq!(table.series[0].rows[0].value, 800.0);
}
