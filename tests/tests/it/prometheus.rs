//! History from a real Prometheus, backfilled with a simulated fleet's 14 days.

use std::fmt::Write;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::prometheus::Prometheus;
use serde_json::{Value, json};

/// 2018-01-01, in Unix seconds.
const START: i64 = 1_514_764_800;
const DAYS: i64 = 14;
const HOSTS: i64 = 10;
/// Prometheus looks five minutes back, so this many seconds between samples leave no gap.
const SCRAPE: i64 = 240;

/// Even hosts are `i3` and pay 8% for the new kernel. Three of each type get it, from day 8 on.
fn history() -> String {
    let mut rng = fastrand::Rng::with_seed(3);
    let [mut latency, mut requests, mut uname] = [const { String::new() }; 3];
    for host in 0..HOSTS {
        let (kind, cost) = if host % 2 == 0 { ("i3", 1.08) } else { ("r3", 1.0) };
        let (address, mut total) = (format!("10.0.0.{host}"), 0.0);
        for age in (-SCRAPE..=DAYS * 86_400).step_by(SCRAPE as usize) {
            let (time, patched) = (START + age, host < 6 && age > 8 * 86_400 + host * 20_000);
            let load = 1.0 + 0.3 * (age as f64 / 86_400.0 * std::f64::consts::TAU).sin();
            let seconds = (500 + 9 * host) as f64 / 1e6 * load.powf(0.2) * (0.95 + 0.1 * rng.f64());
            let seconds = seconds * if patched { cost } else { 1.0 };
            total += 1000.0 * load * SCRAPE as f64;
            let exporter = format!("instance=\"{address}:9187\",instance_type=\"{kind}\"");
            writeln!(latency, "db_latency_seconds{{{exporter}}} {seconds} {time}").unwrap();
            writeln!(requests, "db_requests_total{{{exporter}}} {total} {time}").unwrap();
            let release = if patched { "4.13.0-32" } else { "4.13.0-31" };
            let node = format!("instance=\"{address}:9100\",nodename=\"db-{host}\"");
            writeln!(uname, "node_uname_info{{{node},release=\"{release}\"}} 1 {time}").unwrap();
        }
    }
    latency + &requests + &uname
}

#[test]
fn fourteen_days_of_history_are_imported_in_pieces_and_show_the_planted_cost() {
    // Its limit on samples is so low that the importer must split its requests further.
    let Some(server) = Prometheus::start(&history(), "", &["--query.max-samples=15000"]) else {
        return;
    };
    let port = server.port;
    let database = Database::new();
    let collector = Collector::start(&database);
    let url = format!("http://reader:hunter2@127.0.0.1:{port}/");
    let import = |query: &str, flags: &str| {
        let mut arguments = vec!["import", "prometheus", "--url", &url, "--query", query];
        arguments
            .extend("--from 2018-01-01 --to 2018-01-15".split(' ').chain(flags.split_whitespace()));
        let ended = collector.cli(&arguments);
        assert!(!format!("{ended:?}").contains("hunter2"), "{ended:?}");
        ended
    };

    import("no_such_metric", "--step 1h").ends(2, "matched no number");
    import("db_latency_seconds * NaN", "--step 1h").ends(2, "matched no number");
    import("rate(", "").ends(2, "parse error");
    import("db_requests_total", "--step 1h").ends(2, "is a counter");
    import("db_latency_seconds", "--step 1h --host-label pod").ends(2, "--host-label is not");
    import("db_latency_seconds", "--step 1h --patch-query up").ends(2, "--patch-query gives no");
    let elsewhere = ["import", "prometheus", "--query", "up", "--url", &format!("{url}graph")];
    collector.cli(&elsewhere).ends(2, "not as Prometheus does");
    assert_eq!(database.number("SELECT count(*) FROM imported_points"), 0);

    // 12,097 steps, of which Prometheus gives 11,000 at a time.
    let flags = "--step 100s --unit s --load-query rate(db_requests_total[20m]) --json";
    let imported = import("db_latency_seconds", flags).json();
    assert_eq!(
        (&imported["stored"], &imported["rollouts"]),
        (&json!(HOSTS * 12_097), &json!(["4.13.0-32"]))
    );
    let labels = json!({"host": "db-0", "instance": "10.0.0.0:9187", "instance_type": "i3"});
    assert_eq!(imported["series"][0]["labels"], labels);
    assert_eq!(database.number("SELECT count(*) FROM imported_points WHERE patch IS NULL"), 0);

    let impacts = collector.cli(&["report", "--json"]).json()["impacts"].clone();
    let change = |impact: &Value| impact["change_pct"].as_f64().unwrap();
    assert_eq!([&impacts[0]["verdict"], &impacts[1]["verdict"]], ["regression", "no_change"]);
    assert!(
        (change(&impacts[0]) - 8.0).abs() < 0.5 && change(&impacts[1]).abs() < 0.5,
        "{impacts}"
    );
    assert_eq!(impacts[0]["patched_hosts"], json!(["db-0", "db-2", "db-4"]));

    // Every 36th of those points lies on the hour.
    import("db_latency_seconds", "--step 1h --unit s").ends(0, "stored 0 points; 3370 were");
}

#[test]
fn a_partial_answer_is_refused_and_a_missing_tenant_is_named() {
    let partial = r#"{"status":"success","isPartial":true,"data":{"result":[]}}"#;
    for (status, body, words) in
        [(200, partial, "partial answer"), (401, "no org id", "X-Scope-OrgID")]
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let flags = format!(
            "import prometheus --query up --dry-run --url http://{}",
            listener.local_addr().unwrap()
        );
        std::thread::spawn(move || {
            let (connection, _) = listener.accept().unwrap();
            BufReader::new(&connection).lines().map_while(Result::ok).find(String::is_empty);
            std::io::Write::write_all(
                &mut &connection,
                format!("HTTP/1.0 {status} X\r\n\r\n{body}").as_bytes(),
            )
        });
        crate::files::patchwatch(tempfile::tempdir().unwrap().path(), &flags).ends(2, words);
    }
}
