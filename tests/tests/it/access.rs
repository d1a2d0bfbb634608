//! Who may do what, and TLS.

use std::process::Command;

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::http::Client;
use patchwatch_tests::{now, until};
use serde_json::Value;

fn token(collector: &Collector, arguments: &[&str]) -> Client {
    let token = collector.cli(&[&["token", "create", "test", "--scope"], arguments].concat());
    Client::new(&collector.url, Some(token.ok()))
}

#[test]
fn every_route_answers_only_the_tokens_that_it_should() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut clients = vec![
        ("none", Client::new(&collector.url, None)),
        ("wrong", Client::new(&collector.url, Some("x"))),
    ];
    clients.extend(["ingest", "read", "admin"].map(|scope| (scope, token(&collector, &[scope]))));
    let document = collector.get("openapi.json");
    let mut walked = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        let filled: Vec<_> =
            path.split('/').map(|part| if part.starts_with('{') { "999" } else { part }).collect();
        for method in operations.as_object().unwrap().keys() {
            let needs = match (method.as_str(), path.trim_start_matches("/api/v1")) {
                (_, "/healthz" | "/readyz" | "/metrics" | "/openapi.json") => "nothing",
                (_, "/reports") => "ingest",
                ("get", path) if !path.starts_with("/tokens") && !path.starts_with("/webhooks") => {
                    "read"
                }
                _ => "admin",
            };
            for (scope, client) in &clients {
                let status =
                    client.send(&method.to_uppercase(), &filled.join("/"), &Value::Null).status;
                let expected = match *scope {
                    _ if needs == "nothing" || [needs, "admin"].contains(scope) => None,
                    "none" | "wrong" => Some(401),
                    _ => Some(403),
                };
                let refusal =
                    Some(status).filter(|status| [401, 403].contains(status) || *status >= 500);
                assert_eq!(refusal, expected, "{method} {path} with {scope}");
            }
            walked += 1;
        }
    }
    assert!(walked >= 30, "{walked}");
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }
}

#[test]
fn tokens_are_hashed_tied_to_a_host_and_revoked_on_every_collector() {
    let database = Database::new();
    let (collector, other) = (Collector::start(&database), Collector::start(&database));
    let tied = token(&collector, &["ingest", "--host", "db-1"]);
    let send = |url: &str, name| {
        let mut host = SimulatedHost::new(name, "m5", 1000);
        let report = host.report(now());
        Client::new(url, tied.token.as_deref()).try_report(&host.batch(&[report])).unwrap()
    };
    send(&collector.url, "db-1").ok();
    send(&other.url, "db-1").ok();
    send(&collector.url, "db-2").is_problem(403, "may report only as \"db-1\"");
    let secret = tied.token.as_deref().unwrap();
    let listed = collector.cli(&["token", "list"]).json();
    assert!(!listed.to_string().contains(secret) && !database.sql("TABLE tokens").contains(secret));

    collector.cli(&["token", "revoke", &listed[0]["id"].to_string()]).ok();
    send(&collector.url, "db-1").is_problem(401, "revoked");
    until("the other collector refuses it", || send(&other.url, "db-1").status == 401);
}

#[test]
fn an_agent_and_the_command_line_reach_a_tls_collector_through_a_private_ca() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for (name, extra) in [("ca", ""), ("server", leaf)] {
        let line = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {extra}"
        );
        run(Command::new("openssl").args(line.split_whitespace()).current_dir(&folder)).ok();
    }
    let database = Database::new();
    let (cert, key, ca) = (path("server.pem"), path("server.key"), path("ca.pem"));
    let collector = Collector::start_with(&[
        "serve",
        "--database-url",
        &database.url,
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
    ]);
    let url = collector.url.replace("http:", "https:");
    let _agent = Agent::start("db-1", &url, &["--interval", "200ms", "--ca-file", &ca]);
    until("the host reports", || {
        collector.cli(&["api", "hosts", "--ca-file", &ca]).ok().contains("db-1")
    });
    collector.cli(&["api", "hosts"]).ends(2, "certificate");
}
