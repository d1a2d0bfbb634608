//! Exports of monitoring systems, and files that are none of the known formats.

use patchwatch_analysis::EventKind;

use crate::samples::*;
use crate::{output, refusal, says, series, values};

#[test]
fn sadf_gives_busy_time_and_its_restarts_and_names_what_it_leaves_out() {
    let table = output(SADF);
    assert_eq!(
        [values(series(&table, None, "%busy")), values(series(&table, None, "%system"))],
        [[25.0, 29.5], [5.0, 9.5]]
    );
    let events = table.to_dataset().events;
    assert_eq!(
        (events.len(), events[0].kind, events[0].time),
        (1, EventKind::Restarted, 1_514_974_440_000)
    );
    says(&table, "%memused");
    says(&table, "single cores");
}

#[test]
fn cloudwatch_gives_each_query_and_each_statistic() {
    let table = output(CLOUDWATCH_DATA);
    let found =
        table.series.iter().map(|one| (&*one.labels["id"], one.higher_is_better, values(one)));
    assert_eq!(Vec::from_iter(found), [("a", true, vec![1000.0, 900.0]), ("b", true, vec![500.0])]);
    says(&table, "in part");
    let table = output(CLOUDWATCH_STATISTICS);
    let tail = series(&table, None, "ReadLatency p99");
    assert_eq!(
        (tail.unit.as_deref(), values(tail), table.series.len()),
        (Some("s"), vec![0.004], 2)
    );
    assert!(table.assumed_directions.is_empty());
}

#[test]
fn grafanas_formatted_values_are_numbers() {
    let table = output(GRAFANA);
    let [rate, time] = ["db_1", "db_2"].map(|metric| series(&table, None, metric));
    assert_eq!((values(rate), rate.higher_is_better), (vec![1050.0, 955.0, 1.2e6], true));
    assert_eq!(
        (values(time), time.unit.as_deref(), table.files[0].gaps),
        (vec![850.0, 9e7], Some("us"), 1)
    );
}

#[test]
fn counters_become_rates_and_impossible_values_are_counted() {
    let rows = (0..)
        .zip([0, 600, 1200, 60, 660])
        .map(|(minute, calls)| format!("2018-01-03 10:0{minute},{calls}\n"));
    let table = output(&format!("time,calls\n{}", String::from_iter(rows)));
    let rate = series(&table, None, "calls_per_second");
    assert_eq!((values(rate), rate.higher_is_better), (vec![10.0; 3], true));
    says(&table, "only grows");
    assert!(
        refusal(&String::from_iter((0..20).map(|n| if n == 0 {
            "calls\n".into()
        } else {
            format!("{n}\n")
        })))
        .contains("--no-counters")
    );

    let table =
        output(&format!("cycles\n18446744073709481616\n4294967000\n-5\n{}", "220\n".repeat(20)));
    assert_eq!(values(&table.series[0]), [220.0; 20]);
    says(&table, "3 impossible values");
}

#[test]
fn what_is_no_table_is_refused_with_the_list_and_by_name_where_it_can_be() {
    for (text, words) in [
        (
            "t: (g=0): rw=randread, bs=4096B, ioengine=psync\nfio-3.41\nStarting 1 process\n",
            "--output-format=json",
        ),
        ("goos: linux\nBenchmarkGet-8 \t 3000 \t 44.6 ns/op\nPASS\nok\n", "Go's benchmarks"),
        (
            "Running 1m test\n  Thread Stats   Avg\n    Req/Sec  9.49\n  9 requests in 1m, 2MB read\nDone\n",
            "wrk",
        ),
        (
            r#"{"context": {"mhz_per_cpu": 2700}, "benchmarks": [{"real_time": 3}]}"#,
            "Google Benchmark",
        ),
        (
            "BenchmarkA\t9\t4 ns/op\nBenchmarkA\t9\t5 ns/op\nBenchmarkB\t9\t6 ns/op\n",
            "Go's benchmarks",
        ),
        (r#"[{"jmhVersion": "1.29", "threads": 1}]"#, "JMH"),
        (r#"{"cpus": 4, "runs": [{"seconds": 3}]}"#, "nested array \"runs\""),
        ("Dear all,\n\nthe patch is out, and it is slow.\nBye\n", "it is no table"),
    ] {
        let why = refusal(text);
        assert!(
            why.contains("not a known format") && why.contains("sysbench") && why.contains(words),
            "{why}"
        );
    }
    says(
        &output("{\"value\": 1, \"raw\": [1]}\n{\"value\": 2}\n"),
        "the array \"raw\" is left out",
    );
}
