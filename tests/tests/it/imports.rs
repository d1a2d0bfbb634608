//! An imported file gets the verdicts that `analyze` gives it.

use std::fmt::Write;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::{HOUR, rfc3339};
use serde_json::{Value, json};

/// 2018-01-01.
const START: i64 = 1_514_764_800_000;
const JANUARY_3: i64 = START + 48 * HOUR;

/// Ten days of simulated hourly latency. Without `staged`, all hosts change on 6 January.
fn write_csv(collector: &Collector, staged: bool) -> String {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut csv =
        format!("time,host,instance_type,load,value{}\n", if staged { ",patch" } else { "" });
    for (kind, cost) in [("i3", 1.09), ("r3", 1.0)] {
        for (host, hour) in (0..8).flat_map(|host| (0..240).map(move |hour| (host, hour))) {
            let patched = hour >= 130 + if staged { host * 20 } else { 0 };
            let load = 1000.0 + 300.0 * (hour as f64 / 24.0 * std::f64::consts::TAU).sin();
            let value = (500 + 9 * host) as f64
                * (load / 1000.0).powf(0.2)
                * (0.97 + 0.06 * rng.f64())
                * if patched { cost } else { 1.0 };
            let level = if !staged {
                ""
            } else if patched {
                ",4.13.0-32"
            } else {
                ",4.13.0-31"
            };
            writeln!(
                csv,
                "{},{kind}-{host},{kind},{load:.0},{value:.2}{level}",
                rfc3339(START + hour * HOUR)
            )
            .unwrap();
        }
    }
    let path = collector.home.path().join("fleet.csv");
    std::fs::write(&path, csv).unwrap();
    path.to_str().unwrap().into()
}

#[test]
fn patch_levels_in_a_file_give_the_same_impacts_through_the_api() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let file = write_csv(&collector, true);
    let dry =
        collector.cli(&["import", &file, "--dry-run", "--json", "--label", "site=lab"]).json();
    assert_eq!(
        (&dry["series"][0]["points"], &dry["series"][0]["labels"]["site"]),
        (&json!(240), &json!("lab"))
    );
    assert!(collector.items("rollouts").is_empty());

    assert_eq!(collector.cli(&["import", &file, "--json"]).json()["stored"], 3840);
    collector.cli(&["import", &file]).ends(0, "stored 0 points; 3840 were there already");
    let offline = collector.cli(&["analyze", &file, "--lower-is-better", "--json"]).json();
    assert_eq!(offline["impacts"][0]["verdict"], "regression");
    assert_eq!(collector.get("rollouts/4.13.0-32")["impacts"], offline["impacts"]);
    assert_eq!(collector.items("rollouts")[0]["impacts"], offline["impacts"]);
    let steps = collector.items("imports/steps?label=host=i3-0");
    assert_eq!(steps.len(), 1);
    assert!(
        steps[0]["rollout"] == "4.13.0-32"
            && offline["steps"].as_array().unwrap().contains(&steps[0]),
        "{steps:?}"
    );
    collector.cli(&["gate"]).ends(1, "i3");
    collector.cli(&["report", "--markdown"]).ends(0, "| regression");

    collector.cli(&["mark", "today", "--at", "now"]).ok();
    collector.cli(&["gate"]).ends(3, "WAIT today");
    collector.cli(&["mark", "today", "--remove"]).ok();
    assert_eq!(
        (&collector.items("rollouts")[0]["historical"], collector.items("alerts").len()),
        (&json!(true), 0)
    );

    collector.send("DELETE", "imports", &Value::Null).is_problem(400, "all=true");
    assert_eq!(collector.send("DELETE", "imports?all=true", &Value::Null).ok()["series"], 16);
    assert!(collector.items("rollouts").is_empty());
}

#[test]
fn a_mark_judges_imported_history_as_patch_at_does_and_a_bad_file_imports_nothing() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let file = write_csv(&collector, false);
    let bad = collector.home.path().join("bad.csv");
    std::fs::write(&bad, "time,value\n2018-01-01,1\nsoon,2\n").unwrap();
    collector.cli(&["import", &file, bad.to_str().unwrap()]).ends(2, "line 3");
    assert_eq!(database.number("SELECT count(*) FROM imported_points"), 0);

    collector
        .cli(&["mark", "2018-01-06", "--at", "2018-01-06"])
        .ends(0, "no host or imported series matches it yet");
    collector.cli(&["import", &file]).ok();
    let offline = collector
        .cli(&["analyze", &file, "--patch-at", "2018-01-06", "--lower-is-better", "--json"])
        .json();
    assert_eq!(offline["impacts"][0]["verdict"], "regression");
    assert_eq!(collector.cli(&["report", "--json"]).json()["impacts"], offline["impacts"]);
}

#[test]
fn simulated_series_are_judged_only_for_a_simulated_mark_and_then_alone() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let file = write_csv(&collector, false);
    collector.cli(&["import", &file, "--label", "simulated=true"]).ok();
    collector.cli(&["mark", "real", "--at", "2018-01-06"]).ends(0, "no host or imported series");
    collector.cli(&["mark", "demo", "--at", "2018-01-06", "--where", "simulated=true"]).ok();
    let alone = collector.get("rollouts/demo")["impacts"].clone();
    assert_eq!(alone[0]["verdict"], "regression");
    collector.cli(&["import", &file]).ok();
    assert_eq!(collector.get("rollouts/demo")["impacts"], alone);
    assert_eq!(collector.get("rollouts/real")["impacts"][0]["change_pct"], alone[0]["change_pct"]);
}

#[test]
fn a_second_import_adds_the_patch_levels_that_the_first_lacked() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let file = write_csv(&collector, true);
    collector.cli(&["import", &file, "--ignore-column", "patch"]).ends(0, "next: patchwatch mark");
    collector.cli(&["import", &file]).ends(0, "rollouts: 4.13.0-32");
    assert_eq!(database.number("SELECT count(*) FROM imported_points"), 3840);
}

/// Simulated nightly values on `days` counted from `middle`, when they change from 1,000 to `after`.
fn nightly(
    header: &str,
    middle: i64,
    days: std::ops::Range<i64>,
    cell: impl Fn(f64) -> String,
    after: f64,
) -> String {
    let row = |day: i64| {
        let value = if day < 0 { 1000.0 } else { after } - (day * day % 7) as f64;
        format!(
            "{};{}\n",
            patchwatch_tests::rfc3339(middle + day * patchwatch_tests::DAY),
            cell(value)
        )
    };
    format!("date;{header}\n{}", days.map(row).collect::<String>())
}

#[test]
fn rates_units_and_thousands_do_not_reverse_a_verdict_and_history_pages_nobody() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let file = |name: &str, text: String| {
        let path = collector.home.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let analyze = |files: &[&str]| {
        collector.cli(&[&["analyze", "--patch-at", "2018-01-03", "--json"], files].concat())
    };
    let plain = |value: f64| value.to_string();
    let rate = file("rate.csv", nightly("MB/s", JANUARY_3, -14..14, plain, 800.0));
    let millis = file("ms.csv", nightly("Latency (ms)", JANUARY_3, -14..0, plain, 0.0));
    let micros = file("us.csv", nightly("Latency (us)", JANUARY_3, 0..14, plain, 1.2e6));
    for files in [&[&*rate][..], &[&millis, &micros]] {
        assert_eq!(analyze(files).json()["impacts"][0]["verdict"], "regression", "{files:?}");
    }

    let dotted =
        |value: f64| if value < 1000.0 { plain(value) } else { format!("{:.3}", value / 1000.0) };
    analyze(&[&file("dots.csv", nightly("latency", JANUARY_3, -14..14, dotted, 1200.0))])
        .ends(2, "--decimal");

    collector.cli(&["import", &rate, "--label", "site=old", "--lower-is-better"]).ok();
    collector.cli(&["import", &rate, "--label", "site=old"]).ok();
    assert_eq!(database.sql("SELECT higher_is_better FROM imported_series"), "t");
    let lately = patchwatch_tests::now() - 10 * patchwatch_tests::DAY;
    let recent = file("recent.csv", nightly("latency", lately, -14..9, plain, 1300.0));
    collector.cli(&["import", &recent, "--label", "site=lon"]).ok();
    collector.cli(&["silence", "add", "--for", "1h", "--where", "site=lon"]).ok();
    collector.cli(&["mark", "then", "--at", "2018-01-03"]).ok();
    collector.cli(&["mark", "before-any-data", "--at", "2015-01-03"]).ok();
    for name in ["then", "before-any-data"] {
        let rollout = collector.get(&format!("rollouts/{name}"));
        assert!(rollout["historical"] == true && rollout["in_progress"] == false, "{rollout}");
    }

    collector.send("DELETE", "imports?label=site=old", &serde_json::Value::Null).ok();
    collector.cli(&["mark", "lately", "--at", &patchwatch_tests::rfc3339(lately - 1000)]).ok();
    let alert = patchwatch_tests::eventually("an alert", || collector.items("alerts").pop());
    assert!(alert["rollout"] == "lately" && alert["silenced_until"].is_string(), "{alert}");
    let about =
        |name| collector.items(&format!("alerts?label=rollout={name}&label=site=lon")).len();
    assert_eq!([about("lately"), about("then")], [1, 0]);
}

#[test]
fn an_imported_rollout_counts_only_its_own_hosts_and_keeps_small_figures() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let lately = patchwatch_tests::now() - 10 * patchwatch_tests::DAY;
    let path = collector.home.path().join("runs.csv");
    let import = |around: i64, labels: &[&str]| {
        let seconds = |value: f64| (value / 1e6).to_string();
        std::fs::write(&path, nightly("latency_s", around, -14..9, seconds, 1300.0)).unwrap();
        let labels = labels.iter().flat_map(|label| ["--label", label]);
        let arguments = ["import", path.to_str().unwrap()].into_iter().chain(labels);
        collector.cli(&arguments.collect::<Vec<_>>()).ok();
    };
    import(lately, &["host=db"]);
    import(JANUARY_3, &["host=long-gone"]);
    import(lately, &["host=other", "instance_type=m5"]);
    let at = patchwatch_tests::rfc3339(lately - 1000);
    collector.cli(&["mark", "one", "--at", &at, "--where", "host=db"]).ok();
    assert_eq!(collector.get("rollouts/one")["hosts"]["total"], 1);
    let alert = patchwatch_tests::eventually("an alert", || collector.items("alerts").pop());
    assert!(alert["evidence"].to_string().contains("to 0.001"), "{alert}");
}

#[test]
fn an_unrelated_import_changes_nothing() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let file = write_csv(&collector, true);
    collector.cli(&["import", &file]).ok();
    collector.cli(&["mark", "cloud", "--at", "2018-01-05"]).ok();
    let verdicts = || {
        ["4.13.0-32", "cloud"].map(|id| collector.get(&format!("rollouts/{id}"))["impacts"].clone())
    };
    let before = verdicts();

    // Other hosts on other kernels, of one known type and one new, from the second day on.
    let text = std::fs::read_to_string(&file)
        .unwrap()
        .replace("i3-", "x-")
        .replace("r3", "z1")
        .replace("4.13.0", "5.4.0");
    let other: Vec<_> = text.lines().filter(|line| !line.starts_with("2018-01-01")).collect();
    std::fs::write(&file, other.join("\n")).unwrap();
    assert_eq!(collector.cli(&["import", &file, "--json"]).json()["rollouts"], json!(["5.4.0-32"]));
    database.sql("UPDATE rollouts SET revision = revision + 1");
    assert_eq!((verdicts(), collector.items("rollouts").len()), (before, 3));

    collector.cli(&["mark", "cloud", "--at", "2018-01-05"]).ok();
    assert_eq!(verdicts()[1].as_array().unwrap().len(), 3, "marking again takes them in");
}
