//! What `analyze` and `compare` assume, what they make of zeros, and why they give no verdict.

use std::fmt::Write;

use patchwatch_tests::collector::Run;
use patchwatch_tests::{HOUR, rfc3339};
use serde_json::json;

use crate::assert_near;
use crate::files::patchwatch;

const PATCH_AT: &str = "--patch-at 1970-01-05T04:00Z";

fn compare(header: &str, [before, after]: [&str; 2], flags: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    for (name, rows) in [("a", before), ("b", after)] {
        std::fs::write(
            folder.path().join(name),
            format!("{header}\n{}\n", rows.replace(' ', "\n")),
        )
        .unwrap();
    }
    patchwatch(folder.path(), format!("compare --before a --after b {flags}").trim())
}

/// 200 hours, of which [`PATCH_AT`] begins the hundredth. `rows` gets the hour and some noise.
fn analyze(header: &str, flags: &str, rows: impl Fn(i64, f64) -> Vec<String>) -> Run {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut text = format!("time,{header}\n");
    for hour in 0..200 {
        for row in rows(hour, 0.997 + 0.006 * rng.f64()) {
            writeln!(text, "{},{row}", rfc3339(hour * HOUR)).unwrap();
        }
    }
    std::fs::write(folder.path().join("a"), text).unwrap();
    patchwatch(folder.path(), format!("analyze a {flags}").trim())
}

#[test]
fn a_known_rate_has_its_direction_and_an_unknown_name_says_on_its_line_that_it_is_assumed() {
    let sides = ["16,200,50 16,201,51 16,199,49", "16,160,40 16,161,41 16,159,39"];
    let found = compare("vusers,NOPM,frobs", sides, "--json").json()["impacts"].take();
    let told = |at: usize| {
        json!([found[at]["metric"], found[at]["verdict"], found[at]["direction_assumed"]])
    };
    assert_eq!(
        [told(0), told(1)],
        [json!(["frobs", "improvement", true]), json!(["nopm", "regression", false])]
    );
    for flags in ["", "--markdown"] {
        let text = compare("vusers,NOPM,frobs", sides, flags).out;
        assert!(
            text.lines()
                .any(|line| line.contains("improvement")
                    && line.contains("--higher-is-better=frobs")),
            "{text}"
        );
        assert!(
            text.contains("higher is better")
                && text.contains("named by: vusers")
                && text.contains("each row is a run")
        );
    }
    let text = analyze("frobs", PATCH_AT, |hour, noise| {
        vec![(noise * if hour < 100 { 1.0 } else { 2.0 }).to_string()]
    })
    .out;
    assert!(
        text.lines()
            .any(|line| line.contains("regression") && line.contains("--higher-is-better=frobs")),
        "{text}"
    );
}

#[test]
fn a_setting_of_unknown_name_that_both_sides_repeat_names_the_test_case() {
    let found = compare("bp,tps", ["1,100 8,800 1,101 8,805", "1,90 8,720 1,91 8,724"], "--json")
        .json()["impacts"]
        .take();
    assert_eq!(
        (found.as_array().unwrap().len(), &found[0]["cases"][1]["labels"]),
        (1, &json!({"bp": "8"}))
    );
    assert_near(&found[0]["change_pct"], -10.0, 0.2);
}

#[test]
fn two_runs_a_side_get_students_exact_interval() {
    let found = compare("latency", ["100 102", "120 120.0001"], "--json").json();
    assert_near(&found["impacts"][0]["interval_pct"][0], 4.8, 0.1);
    assert_near(&found["impacts"][0]["interval_pct"][1], 34.7, 0.1);
}

#[test]
fn zero_throughput_is_a_stall_and_zero_latency_a_gap() {
    let judged = |metric: &str, is_zero: fn(i64) -> bool| {
        let row =
            |hour, noise: f64| vec![if is_zero(hour) { 0.0 } else { 1000.0 * noise }.to_string()];
        analyze(metric, &format!("{PATCH_AT} --json"), row).json()
    };
    let every_other = |hour| hour >= 100 && hour % 2 == 0;
    for (metric, is_zero, verdict, change_pct) in [
        ("throughput", every_other as fn(i64) -> bool, "regression", -50.0),
        ("throughput", |hour| hour >= 100, "regression", -99.9),
        ("throughput", |hour| hour >= 140, "regression", -99.9),
        ("throughput", |hour| (100..104).contains(&hour) || hour == 30, "no_change", 0.0),
        ("latency", every_other, "no_change", 0.0),
    ] {
        let impact = judged(metric, is_zero)["impacts"][0].take();
        assert!(
            impact["verdict"] == verdict && impact["evidence"].to_string().contains("Zeros:"),
            "{impact}"
        );
        assert_near(&impact["change_pct"], change_pct, 1.0);
    }
    let from_zero = judged("errors", |hour| hour < 100);
    assert_eq!(
        (&from_zero["impacts"][0]["verdict"], &from_zero["steps"][0]["index"]),
        (&json!("regression"), &json!(100))
    );
    assert!(from_zero["impacts"][0]["evidence"].to_string().contains("It rose from zero"));
    let stalled = compare("tps", ["100 101 99", "0 0 0"], "--json").json();
    assert_eq!(stalled["impacts"][0]["verdict"], "regression");
}

#[test]
fn a_missing_verdict_is_explained_by_its_true_cause() {
    let level = |hour| if hour < 100 { "a1" } else { "a2" };
    let unmeasured =
        |hour, _| vec![format!("db-1,{},{}", level(hour), if hour < 100 { "5" } else { "NaN" })];
    analyze("host,patch,value", "", unmeasured).ends(0, "no row at the patch level a2 has a value");
    analyze("patch,value", "", |hour, _| vec![format!("{},5", level(hour)), "a1,6".into()])
        .ends(0, "--host-column");
    analyze("patch,value", "--json", |_, _| vec!["a1,5".into()])
        .ends(0, "every row is at the patch level a1");
    for date in ["1969-01-01", "1971-01-01"] {
        analyze("value", &format!("--patch-at {date}"), |_, noise| vec![noise.to_string()])
            .ends(0, "but the data run from 1970-01-01T00:00:00Z to 1970-01-09T07:59:59Z");
    }
}

#[test]
fn a_step_that_overshoots_is_dated_where_it_begins() {
    let level = |hour| match hour {
        ..80 => 100.0,
        80..84 => 122.0,
        _ => 118.5,
    };
    let found =
        analyze("latency", "--json", |hour, noise| vec![(level(hour) * noise).to_string()]).json();
    assert_eq!(found["steps"][0]["index"], 80);
}
