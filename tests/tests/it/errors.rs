//! Mistakes get an error that names the cause and the remedy.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::Database;
use patchwatch_tests::http::Client;
use patchwatch_tests::process::{Process, free_port, program};
use patchwatch_tests::until;
use serde_json::{Value, json};

#[test]
fn a_collector_that_cannot_start_says_why() {
    let home = tempfile::tempdir().unwrap();
    let patchwatch = |arguments: &[&str]| run(program("patchwatch", home.path()).args(arguments));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    patchwatch(&["serve", "--listen", &address]).ends(2, "give another --listen");

    let closed = format!("127.0.0.1:{}", free_port());
    let serve =
        |url: &str| patchwatch(&["serve", "--listen", "127.0.0.1:0", "--database-url", url]);
    let refused = serve(&format!("postgres://me:hunter2@{closed}/db"));
    refused.ends(2, &format!("cannot reach the database at {closed}"));
    assert!(!refused.err.contains("hunter2"));
    serve("mysql://localhost/db").ends(2, "write it as postgres://");
    patchwatch(&["gate", "--collector", &format!("http://{closed}")])
        .ends(2, "start one with `patchwatch up`");

    let mut misspelt = program("patchwatch", home.path());
    misspelt.args(["serve", "--listen", &address]).env("PATCHWATCH_PORT", "tcp://127.0.0.1:7741");
    run(&mut misspelt).ends(2, "give another --listen");
    run(misspelt.env("PATCHWATCH_KEEP_HOUR", "9d")).ends(2, "did you mean PATCHWATCH_KEEP_HOURS?");

    let data = home.path().join(".local/share/patchwatch/postgres/data");
    std::fs::create_dir_all(&data).unwrap();
    std::fs::write(data.join("PG_VERSION"), "9\n").unwrap();
    patchwatch(&["serve", "--listen", "127.0.0.1:0"]).ends(2, "made by Postgres 9");
}

#[test]
fn a_gate_that_gets_an_empty_200_does_not_pass() {
    let (home, server) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            BufReader::new(&stream)
                .lines()
                .find(|line| line.as_ref().map_or(true, String::is_empty));
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        }
    });
    run(program("patchwatch", home.path()).args(["gate", "x", "--collector", &url]))
        .ends(2, "did not answer as a patchwatch collector");
}

#[test]
fn a_system_without_certificate_authorities_still_runs_a_collector() {
    let (database, home) = (Database::new(), tempfile::tempdir().unwrap());
    let bare = |arguments: &[&str]| {
        let mut command = program("patchwatch", home.path());
        command.args(arguments).env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", home.path());
        command
    };
    let mut server = Process::spawn(&mut bare(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--database-url",
        &database.url,
    ]));
    until("it has started or stopped", || {
        server.log().contains("is listening") || server.has_exited()
    });
    run(&mut bare(&["api", "hosts"])).ends(0, "items");
}

#[test]
fn a_settings_file_gives_way_to_flags_and_names_its_mistakes() {
    let (database, home) = (Database::new(), tempfile::tempdir().unwrap());
    let file = home.path().join("collector.toml");
    let serve = ["serve", "--config", file.to_str().unwrap()];
    for (text, words) in [
        ("keep_hour = '1d'", "no setting \"keep_hour\"; there are"),
        ("keep_hours = 5", "give a time with its unit"),
        ("tls_cert = 'a.pem'", "give both tls_cert and tls_key"),
        ("prices.m5 = -1", "the price of \"m5\""),
        ("\ndatabase_url = postgres://me:hunter2@db", "near line 2"),
    ] {
        std::fs::write(&file, format!("{text}\nlisten = '127.0.0.1:0'")).unwrap();
        let refused = run(program("patchwatch", home.path()).args(serve));
        refused.ends(2, words);
        assert!(!refused.err.contains("hunter2"));
    }
    std::fs::write(&file, format!("listen = 'nowhere'\ndatabase_url = {:?}", database.url))
        .unwrap();
    Collector::start_with(&serve).cli(&["mark", "here", "--at", "now"]).ok();
    assert_eq!(database.sql("SELECT id FROM rollouts"), "here");
}

#[test]
fn bad_requests_are_problems() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let report =
        json!({"host": {"name": "db", "interval_ms": 1000}, "measurements": {"millis": 1000}});
    let batch = |report: &Value| json!({"agent_id": "a", "reports": [report]});
    collector.send("POST", "reports", &batch(&report)).is_problem(400, "set `time`");
    collector
        .send("POST", "reports", &batch(&json!({"hots": {}})))
        .is_problem(400, "unknown field hots");
    collector.send("POST", "reports", &json!([1])).is_problem(400, "not a batch");
    let raw = |kind| {
        collector.try_send("POST", "reports", &[("Content-Type", kind)], b"\xff\xff").unwrap()
    };
    raw("application/x-protobuf").is_problem(400, "not a protobuf Batch");
    raw("text/plain").is_problem(415, "set Content-Type");
    let mut dated = report;
    dated["time"] = patchwatch_tests::rfc3339(patchwatch_tests::now()).into();
    assert_eq!(collector.post("reports", batch(&dated))["stored"], 1);

    for (path, status, words) in [
        ("hosts/nobody", 404, "no host named \"nobody\""),
        ("hosts/nobody/latency", 404, "/api/v1/hosts lists"),
        ("hosts/a%00b", 400, "cannot be used"),
        ("instance-types/none/series", 404, "no host is of type"),
        ("rollouts/none/gate", 404, "there is no rollout"),
        ("nothing", 404, "openapi.json lists them"),
        ("hosts?limit=0", 400, "ask for 1 to 1000"),
        ("hosts?limit=many", 400, "limit"),
        ("hosts?lable=a=b", 400, "unknown field `lable`"),
        ("hosts?label=role", 400, "label=NAME=VALUE"),
        ("alerts?cursor=x", 400, "pass a page's `next`"),
        ("hosts/db/series?from=yesterday", 400, "from is not an RFC 3339 time"),
        ("hosts/db/series?from=2018-01-01T00:00:00Z", 400, "narrow it"),
        ("hosts/db/series?from=2999-01-01T00:00:00Z", 400, "from is not before to"),
        ("hosts/db/series?metric=cpu", 400, "choose from cpu_busy"),
        ("hosts/db/steps?metric=cpu", 400, "choose from cpu_busy"),
        ("hosts/db/series?label=role=db", 400, "no label filter"),
        ("hosts/db/latency?metric=latency_p50", 400, "no metric filter"),
        ("hosts/db/cpus?stream=get", 400, "no stream filter"),
        ("instance-types/m5/latency?metric=latency_p50", 400, "no metric filter"),
        ("hosts?label=role=db&label=role=cache", 400, "is given two values"),
    ] {
        collector.send("GET", path, &Value::Null).is_problem(status, words);
    }
    collector.send("PUT", "hosts", &Value::Null).is_problem(405, "does not take PUT");
    collector.send("POST", "webhooks", &json!({"url": "ftp://x"})).is_problem(400, "http://");
    collector
        .send("POST", "rollouts", &json!({"name": "x", "at": "soon"}))
        .is_problem(400, "write 2018-01-03");
    collector.cli(&["mark", "x", "--at", "03/01/2018"]).ends(2, "not a clear date");
    collector.cli(&["report"]).ends(2, "there is no rollout yet");
    collector.cli(&["retire", "a", "b"]).ends(2, "not retired: a b");
}

#[test]
fn no_route_passes_over_a_parameter_that_it_does_not_know() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut walked = 0;
    for (method, path) in collector.routes() {
        let route = format!("{path}?wave=2");
        let answer = collector.send(&method, &route, &Value::Null);
        if path.starts_with("/api/") {
            answer.is_problem(400, "wave");
            walked += 1;
        } else {
            assert_eq!(answer.status, 200, "{route}");
        }
    }
    assert!(walked >= 30, "{walked}");
}

#[test]
fn a_wrong_token_is_named_and_loses_nothing() {
    let database = Database::new();
    let collector = Collector::start(&database);
    Client::new(&collector.url, Some("wrong"))
        .send("GET", "hosts", &Value::Null)
        .is_problem(401, "unknown or revoked");
    let file = collector.home.path().join("token");
    std::fs::write(&file, "wrong").unwrap();
    let agent = Agent::start(
        "db",
        &collector.url,
        &["--interval", "200ms", "--token-file", file.to_str().unwrap()],
    );
    until("the agent logs the refusal", || agent.process.log().contains("unknown or revoked"));
    let waiting = agent.spooled();
    std::fs::write(&file, collector.cli(&["token", "create", "db", "--scope", "ingest"]).ok())
        .unwrap();
    let first = format!("SELECT count(*) FROM reports WHERE sequence = {}", waiting[0]);
    until("the refused report arrives", || database.number(&first) == 1);
}

#[test]
fn without_its_database_the_collector_is_alive_but_not_ready() {
    let mut database = Database::own(&[]);
    let collector = Collector::start(&database);
    database.kill();
    collector.get("/healthz");
    collector.send("GET", "/readyz", &Value::Null).is_problem(503, "check that Postgres runs");
    database.start();
    until("it is ready again", || collector.send("GET", "/readyz", &Value::Null).status == 200);
}
