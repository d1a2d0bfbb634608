//! Benchmark output through `analyze`, `compare` and `import`. The runs are simulated.

use std::fmt::Write;
use std::path::Path;

use patchwatch_tests::collector::{Collector, Run, run};
use patchwatch_tests::database::Database;
use patchwatch_tests::process::program;
use serde_json::{Value, json};

/// 02:00 on 2018-01-01, in Unix seconds.
const FIRST_NIGHT: i64 = 1_514_772_000;

pub(crate) fn patchwatch(folder: &Path, arguments: &str) -> Run {
    run(program("patchwatch", folder).current_dir(folder).args(arguments.split(' ')))
}

/// YCSB summaries in which reads take `cost` times as long, and updates do not.
fn write_ycsb(folder: &Path, runs: u64, cost: f64) {
    std::fs::create_dir(folder).unwrap();
    for number in 0..runs {
        let mut rng = fastrand::Rng::with_seed(number + (cost * 100.0) as u64);
        let mut text = "[OVERALL], RunTime(ms), 60000\n".to_owned();
        for (name, micros) in [("READ", 400.0 * cost), ("UPDATE", 900.0)] {
            let mean = micros * (0.996 + 0.008 * rng.f64());
            writeln!(text, "[{name}], Operations, 5000\n[{name}], AverageLatency(us), {mean}")
                .unwrap();
        }
        std::fs::write(folder.join(format!("run-{number}.txt")), text).unwrap();
    }
}

/// A minute of pgbench's log for each of 15 nights. Each night has a level of its own, and those
/// after 8 January take `cost` times as long.
fn write_nights(folder: &Path, seed: u64, cost: f64) {
    std::fs::create_dir(folder).unwrap();
    let mut rng = fastrand::Rng::with_seed(seed);
    for night in 0..15 {
        let level = 1000.0 * (0.98 + 0.04 * rng.f64()) * if night > 7 { cost } else { 1.0 };
        let mut text = String::new();
        for number in 0..600 {
            let (second, micros) =
                (FIRST_NIGHT + night * 86_400 + number / 10, number % 10 * 100_000);
            let latency = level * (0.98 + 0.04 * rng.f64());
            writeln!(text, "0 {number} {latency:.0} 0 {second} {}", micros + 5000).unwrap();
        }
        std::fs::write(folder.join(format!("pgbench_log.{}", 100 + night)), text).unwrap();
    }
}

#[test]
fn compare_judges_each_case_and_their_geometric_mean() {
    let folder = tempfile::tempdir().unwrap();
    write_ycsb(&folder.path().join("old"), 6, 1.0);
    write_ycsb(&folder.path().join("new"), 6, 1.21);
    let compare = |arguments: &str| patchwatch(folder.path(), &format!("compare {arguments}"));

    let found = &compare("--before old --after new --json").json()["impacts"][0];
    let verdicts = [found, &found["cases"][0], &found["cases"][1]].map(|one| &one["verdict"]);
    assert_eq!(verdicts, ["regression", "regression", "no_change"]);
    assert!((found["change_pct"].as_f64().unwrap() - 10.0).abs() < 0.5, "{found}");
    compare("--before old --after new --markdown").ends(0, "| geometric mean of 2 | latency_mean");

    // Naming a file twice does not make it two runs.
    let once = "--before old/run-0.txt ./old/run-0.txt --after new/run-0.txt new/run-0.txt";
    let found = &compare(&format!("{once} --json")).json()["impacts"][0];
    assert_eq!(
        (&found["verdict"], &found["interval_pct"]),
        (&json!("insufficient_data"), &Value::Null)
    );
    assert!(found["change_pct"].as_f64().unwrap() > 9.0);
    compare(once).ends(0, "needs two runs a side");

    std::fs::write(folder.path().join("other.csv"), "test,seconds\nscan,4\n").unwrap();
    compare("--before old --after other.csv").ends(2, "no test case is on both sides");
    compare("--before other.csv --after other.csv --higher-is-better=tps")
        .ends(2, "the metrics are");
}

#[test]
fn compare_converts_units_of_time_within_and_between_its_sides() {
    let folder = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("a.csv", "test,latency (ms)\nscan,2\nscan,2\n"),
        ("b.csv", "test,latency (s)\nscan,0.002\n"),
        ("c.csv", "test,latency (us)\nscan,3000\nscan,3000\n"),
    ] {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    let found = patchwatch(folder.path(), "compare --before a.csv b.csv --after c.csv --json");
    let impact = &found.json()["impacts"][0];
    assert_eq!((&impact["unit"], &impact["runs_before"]), (&json!("us"), &json!(3)), "{impact}");
    assert!((impact["change_pct"].as_f64().unwrap() - 50.0).abs() < 1e-6, "{impact}");
}

#[test]
fn nightly_logs_are_judged_by_the_night_and_not_by_the_second() {
    let folder = tempfile::tempdir().unwrap();
    let impact = |name: &str, flags: &str| {
        let arguments = format!("analyze {name} --patch-at 2018-01-08 --json{flags}");
        patchwatch(folder.path(), &arguments).json()["impacts"][0].clone()
    };
    write_nights(&folder.path().join("costly"), 1, 1.2);
    write_nights(&folder.path().join("harmless"), 2, 1.0);
    for flags in ["", " --per-run"] {
        let found = impact("costly", flags);
        let [low, high] = [0, 1].map(|end| found["interval_pct"][end].as_f64().unwrap());
        assert!(found["verdict"] == "regression" && low < 20.0 && 20.0 < high, "{found}");
        let found = impact("harmless", flags);
        assert!(found["verdict"] == "no_change" || found["verdict"] == "inconclusive", "{found}");
    }
}

#[test]
fn analyze_writes_a_page_but_never_over_a_result() {
    let folder = tempfile::tempdir().unwrap();
    write_nights(&folder.path().join("nights"), 1, 1.2);
    let analyze = |page: &str| {
        patchwatch(
            folder.path(),
            &format!("analyze nights --per-run --patch-at 2018-01-08 --html {page}"),
        )
    };
    analyze("nights/pgbench_log.100").ends(2, "would overwrite");
    analyze("nowhere/page.html").ends(2, "cannot write --html");
    analyze("page.html").ends(0, "regression");
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains("2018-01-08") && page.contains("latency"));
}

#[test]
fn a_benchmarks_output_is_counted_dated_and_stored_once() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let home = collector.home.path();
    write_ycsb(&home.join("ycsb"), 1, 1.0);
    write_nights(&home.join("nights"), 1, 1.2);

    patchwatch(home, "import ycsb").ends(2, "give --time WHEN");
    patchwatch(home, "import ycsb --time soon").ends(2, "not a clear date");
    patchwatch(home, "import ycsb --format fio --time now").ends(2, "no fio job");
    let listed =
        patchwatch(home, "import ycsb --time 2018-01-03 --label site=lab --dry-run --json");
    let read = &listed.json()["series"][0];
    assert_eq!(read["labels"], json!({"site": "lab", "stream": "READ", "tool": "ycsb"}));
    assert_eq!((&read["points"], &read["count"]), (&json!(1), &json!(5000)));
    assert_eq!(database.number("SELECT count(*) FROM imported_points"), 0);

    patchwatch(home, "import ycsb --time modified").ends(0, "stored 2 points; 0 were");
    patchwatch(home, "import ycsb --time modified").ends(0, "stored 0 points; 2 were");
    collector.send("DELETE", "imports?label=tool=ycsb", &Value::Null).ok();

    patchwatch(home, "import nights/pgbench_log.100 --per-run").ends(0, "stored 5 points");
    patchwatch(home, "import nights --per-run").ends(0, "stored 70 points; 5 were");
    patchwatch(home, "mark meltdown --at 2018-01-08").ok();
    assert_eq!(patchwatch(home, "report --json").json()["impacts"][0]["verdict"], "regression");
}
