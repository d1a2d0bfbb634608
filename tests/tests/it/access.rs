//! Who may do what, and TLS.

use std::process::Command;

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::http::Client;
use patchwatch_tests::process::Signal;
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
    clients.extend(
        ["ingest", "read", "rollout", "admin"].map(|scope| (scope, token(&collector, &[scope]))),
    );
    let mut walked = 0;
    for (method, path) in collector.routes() {
        let needs = match (method.as_str(), path.trim_start_matches("/api/v1")) {
            (_, "/healthz" | "/readyz" | "/metrics" | "/openapi.json") => "nothing",
            (_, "/reports") => "ingest",
            ("GET", path) if !path.starts_with("/tokens") && !path.starts_with("/webhooks") => {
                "read rollout"
            }
            ("POST", "/hosts/999/permit") => "ingest rollout",
            ("POST", "/rollouts" | "/rollouts/999/start" | "/rollouts/999/pause")
            | ("DELETE", "/hosts/999/permit") => "rollout",
            _ => "admin",
        };
        for (scope, client) in &clients {
            let status = client.send(&method, &path, &Value::Null).status;
            let expected = match *scope {
                _ if needs == "nothing" || needs.contains(scope) || *scope == "admin" => None,
                "none" | "wrong" => Some(401),
                _ => Some(403),
            };
            let refusal =
                Some(status).filter(|status| [401, 403].contains(status) || *status >= 500);
            assert_eq!(refusal, expected, "{method} {path} with {scope}");
        }
        walked += 1;
    }
    assert!(walked >= 30, "{walked}");
    let document = collector.get("openapi.json");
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
fn a_tied_token_times_only_the_hosts_that_it_names_and_lost_timings_hold_the_gate() {
    let database = Database::new();
    let collector = Collector::start(&database);
    crate::alerts::five_hours(&collector, SimulatedHost::new("db-1", "m5", 60_000), Some(1.0));
    let mut app = SimulatedHost::new("app", "c5", 60_000);
    app.streams = vec!["db-1".into(), "billing-1".into()];
    let mut report = app.report(now());
    for stream in &mut report.measurements.as_mut().unwrap().streams {
        stream.about = Some(stream.name.clone());
    }
    app.send(&token(&collector, &["ingest", "--host", "app", "--about", "db-*"]), &[report]);
    assert_eq!(collector.items("hosts/app/latency").len(), 1);
    collector.cli(&["gate"]).ends(3, "Timings are being lost on app");
    assert!(collector.get("hosts/app")["warnings"].to_string().contains("--about"));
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
    collector.cli(&["api", "hosts"]).ends(2, "give its certificate authority with --ca-file");
}

#[test]
fn one_flag_makes_a_certificate_that_hosts_still_trust_after_a_restart() {
    let (database, folder) = (Database::new(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let serve = ["serve", "--database-url", &database.url, "--data-dir", &path("data")];
    let mut collector =
        Collector::start_with(&[&serve[..], &["--tls-name", "pw.internal"]].concat());
    std::fs::copy(path("data/ca.pem"), path("ca.pem")).unwrap();
    collector.process.stop(Signal::SIGTERM);
    collector.restart();
    let url = collector.url.replace("http:", "https:");
    let _agent = Agent::start("db-1", &url, &["--interval", "200ms", "--ca-file", &path("ca.pem")]);
    // Commands on the collector's own machine find the authority by themselves.
    until("the host reports", || collector.cli(&["hosts"]).ok().contains("db-1"));
    let by_name = format!(
        "s_client -verify_return_error -verify_hostname pw.internal -x509_strict -CAfile {} -connect {}",
        path("ca.pem"),
        &url["https://".len()..]
    );
    run(Command::new("openssl").args(by_name.split(' '))).ends(0, "Verification: OK");

    collector.process.stop(Signal::SIGTERM);
    std::fs::remove_file(path("data/ca.key")).unwrap();
    let again = [&serve[..], &["--tls-name", "pw.internal", "--listen", "127.0.0.1:0"]].concat();
    collector.cli(&again).ends(2, "is missing; restore it");
}

#[test]
fn a_cookie_opens_the_dashboard_and_nothing_else_until_its_token_is_revoked() {
    let database = Database::new();
    let (collector, other) = (Collector::start(&database), Collector::start(&database));
    let nobody = Client::new(&collector.url, None);
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let unredirected: ureq::Agent = config.max_redirects(0).build().into();
    let sign_in = |client: &Client, site| {
        let request = unredirected.post(format!("{}/sign-in", collector.url));
        let form = [("token", client.token.as_deref().unwrap()), ("next", "//elsewhere.example")];
        request.header("Sec-Fetch-Site", site).send_form(form).unwrap()
    };
    let (admin, ingest) = (token(&collector, &["admin"]), token(&collector, &["ingest"]));
    for path in
        ["/", "/hosts", "/hosts/a", "/instance-types/a", "/rollouts/a", "/rollouts/a/report"]
    {
        let statuses =
            [&nobody, &ingest].map(|client| client.send("GET", path, &Value::Null).status);
        assert_eq!(statuses, [401, 403], "{path}");
    }
    assert_eq!(sign_in(&ingest, "same-origin").status(), 403);
    assert_eq!(sign_in(&admin, "cross-site").status(), 403);

    let reply = sign_in(&admin, "same-origin");
    assert_eq!(reply.headers()["location"], "/");
    let (cookie, attributes) =
        reply.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly; SameSite=Strict"));
    let pass = cookie.split_once('=').unwrap().1;
    let status = |at: &Collector, path| {
        let cookie = format!("theme=a; patchwatch_{}={pass}", at.port);
        Client::new(&at.url, None)
            .try_send("GET", path, &[("Cookie", &cookie)], b"")
            .unwrap()
            .status
    };
    assert_eq!((status(&collector, "/"), status(&other, "/")), (200, 200));
    assert_eq!((status(&collector, "hosts"), status(&collector, "tokens")), (401, 401));
    Client::new(&collector.url, Some(pass))
        .send("GET", "hosts", &Value::Null)
        .is_problem(401, "unknown");

    let id = collector.items("tokens")[0]["id"].to_string();
    collector.cli(&["token", "revoke", &id]).ok();
    assert_eq!(status(&collector, "/"), 401);
}
