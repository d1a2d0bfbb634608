//! Real runs of sysbench, redis-benchmark and sadf, with and without a real slowdown.

use std::path::Path;
use std::process::Command;

use patchwatch_tests::collector::run;
use patchwatch_tests::process::free_port;
use patchwatch_tests::{cannot_run, redis, seccomp};
use serde_json::Value;

use crate::assert_near;
use crate::files::patchwatch;

/// Runs `program` four times on each side, and returns one of its outputs, that output's first run
/// as it is read, and the comparison of throughput.
fn compared(program: impl Fn(&Path, bool) -> String) -> (String, Value, Value) {
    let folder = tempfile::tempdir().unwrap();
    let [plain, slowed] =
        [false, true].map(|is_slowed| [(); 4].map(|()| program(folder.path(), is_slowed)));
    for (name, text) in
        [("one", plain[0].clone()), ("plain", plain.concat()), ("slowed", slowed.concat())]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let read = patchwatch(folder.path(), "import one --time now --dry-run --json").json()["series"]
        [0]["runs"][0]
        .take();
    let impacts = patchwatch(folder.path(), "compare --before plain --after slowed --json").json()
        ["impacts"]
        .take();
    let rate =
        impacts.as_array().unwrap().iter().find(|impact| impact["metric"] == "throughput").unwrap();
    assert_eq!((&rate["runs_before"], &rate["runs_after"]), (&4.into(), &4.into()));
    (plain[0].clone(), read, rate.clone())
}

/// The number that follows these words.
fn printed(output: &str, words: &str) -> f64 {
    output.split_once(words).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn sysbench_gives_its_own_figures_and_a_slowdown_is_a_regression() {
    if Command::new("sysbench").arg("--version").output().is_err() {
        return cannot_run("sysbench is not installed");
    }
    let (output, read, rate) = compared(|folder, is_slowed| {
        let flags = "fileio --file-total-size=1M --file-num=1 --file-test-mode=rndrd --file-block-size=512 --events=5000";
        let [mut prepare, mut test] = ["prepare", "run"].map(|_| Command::new("sysbench"));
        run(prepare.current_dir(folder).args(flags.split(' ')).arg("prepare")).ok();
        if is_slowed {
            seccomp::slow_down(&mut test);
        }
        run(test.current_dir(folder).args(flags.split(' ')).arg("run")).out
    });
    assert_near(&read["count"], printed(&output, "total number of events:"), 0.0);
    assert_near(&read["figures"]["latency_max"], 1e3 * printed(&output, "max:"), 1e-6);
    assert_eq!(rate["verdict"], "regression", "{rate}");
}

#[test]
fn redis_benchmark_gives_its_own_figures_and_a_slowdown_is_a_regression() {
    let (output, read, rate) = compared(|_, is_slowed| {
        let port = free_port();
        let _server = redis::start(port, is_slowed);
        run(Command::new("redis-benchmark").args(format!("-p {port} -t get -n 4000").split(' ')))
            .out
    });
    assert_near(&read["figures"]["throughput"], printed(&output, "throughput summary:"), 1e-6);
    assert_near(&read["figures"]["latency_mean"], 1e3 * printed(&output, " max\n"), 1e-6);
    // On a busy machine, four short runs may not make it certain.
    assert!(rate["change_pct"].as_f64() < Some(-30.0) && rate["verdict"] != "no_change", "{rate}");
}

#[test]
fn sadf_is_read_with_its_restart() {
    let (folder, collector) = (tempfile::tempdir().unwrap(), "/usr/lib/sysstat/sadc");
    if !Path::new(collector).exists() {
        return cannot_run("sysstat is not installed");
    }
    // With no interval, it records a restart.
    for arguments in ["1 2 sa", "sa", "1 2 sa"] {
        run(Command::new(collector).current_dir(&folder).args(arguments.split(' '))).ok();
    }
    let printed = run(Command::new("sadf").current_dir(&folder).args("-d sa -- -A".split(' '))).out;
    std::fs::write(folder.path().join("a"), printed).unwrap();
    let read = patchwatch(folder.path(), "analyze a --json").json()["files"][0].take();
    assert_eq!((&read["format"], read["restarts"].as_array().unwrap().len()), (&"sadf".into(), 1));
    assert!(read["rows"].as_u64() >= Some(8), "{read}");
}
