//! Real replicated databases: their roles, and what the latency hook sets aside. These need root.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use crate::support::agent::{self, Agent};
use crate::support::collector::MockCollector;
use crate::support::replicated::{Engine, Replicated, server_stream};
use crate::support::servers::{DatabaseServer, RedisClient};
use crate::support::{eventually, free_port, have_root};
use crate::{machine, number};

const REQUESTS: u32 = 900;

/// Returns the labels of the primary and of the replica.
fn replicas_are_no_clients(engine: Engine) -> Option<[Value; 2]> {
    let _machine = machine();
    let mut all = have_root().then(|| Replicated::start(engine, true))??;
    // A new replica still opens connections, and on one machine each is known only once listed.
    let report = eventually("only requests are counted", || {
        let report = all.report("", |all| {
            all.load(REQUESTS);
            all.slow_query();
        });
        // The probe, and a driver's monitors, add a few requests of their own.
        let extra = number(&server_stream(&report)["count"]) - f64::from(REQUESTS);
        (1.0..25.0).contains(&extra).then_some(report)
    });
    let stream = server_stream(&report);
    assert!(number(&stream["set_aside"]) >= 2.0, "{stream:#}");
    assert!(number(&stream["max_us"]) > 1.4e6, "the slow query is missing from {stream:#}");
    // The silence before the load, when only the replica speaks, lasts over a second too.
    let quiet = all.report("", |all| drop(all.load(20)));
    assert!(number(&server_stream(&quiet)["max_us"]) < 0.9e6, "a wait is timed in {quiet:#}");

    let flags = all.flags(all.replica.as_ref()?);
    let labels = [report, agent::once(&format!("{flags} --interval 1s"))]
        .map(|report| report["host"]["labels"].clone());
    assert_eq!([&labels[0]["role"], &labels[1]["role"]], ["primary", "replica"]);
    assert_eq!(labels[0]["cluster"], labels[1]["cluster"]);
    Some(labels)
}

#[test]
fn a_postgres_standby_is_no_client_and_a_probe_finds_the_same_cluster() {
    let Some([labels, _]) = replicas_are_no_clients(Engine::Postgres) else { return };
    assert!(labels["cluster"].as_str().unwrap().parse::<i64>().is_ok(), "{labels}");
    let server = DatabaseServer::postgres().unwrap();
    let found = |flags: &str| {
        agent::once(&format!("--no-discovery --interval 1s {flags}"))["host"]["labels"].clone()
    };
    let url =
        format!("postgres://scram:{}@127.0.0.1:{}", crate::support::servers::PASSWORD, server.port);
    assert_eq!(
        found(&format!("--probe db={url}")),
        found(&format!("--watch-port db={}", server.port))
    );
    assert_eq!(found(&format!("--probe db={url}?about=another")), serde_json::json!({}));
    assert_eq!(found(&format!("--probe db={url} --label role=leader"))["role"], "leader");
}

#[test]
fn a_redis_replica_is_no_client() {
    replicas_are_no_clients(Engine::Redis);
}

#[test]
#[ignore = "needs MariaDB; agent/ci.sh runs it"]
fn a_semi_synchronous_mariadb_replica_is_no_client() {
    replicas_are_no_clients(Engine::Mariadb);
}

#[test]
#[ignore = "needs MongoDB and its Python driver; agent/ci.sh runs it"]
fn a_mongodb_secondary_is_no_client() {
    replicas_are_no_clients(Engine::Mongodb)
        .iter()
        .for_each(|[labels, _]| assert_eq!(labels["cluster"], "orders"));
}

#[test]
fn subscriptions_and_blocking_reads_are_no_requests() {
    let Some(server) = have_root().then(|| DatabaseServer::redis(free_port(), "")).flatten() else {
        return;
    };
    let mut client = RedisClient::connect("127.0.0.1", server.port);
    let [mut subscriber, mut worker] =
        [(); 2].map(|()| TcpStream::connect(("127.0.0.1", server.port)).unwrap());
    subscriber.write_all(b"SUBSCRIBE news\r\n").unwrap();
    client.ask("PING");
    let report = Agent::once_around(
        &mut agent::command(&format!("--no-discovery --watch-port main={}", server.port)),
        |_| {
            for _ in 0..3 {
                worker.write_all(b"BLPOP jobs 0\r\n").unwrap();
                for _ in 0..10 {
                    std::thread::sleep(Duration::from_millis(5));
                    client.ask("PUBLISH news x");
                }
                client.ask("RPUSH jobs x");
                std::thread::sleep(Duration::from_millis(50));
            }
        },
    );
    let stream = server_stream(&report);
    assert_eq!([&stream["count"], &stream["set_aside"]], [33, 3], "{stream:#}");
}

#[test]
fn labels_change_with_their_file_and_a_bad_file_or_a_hang_up_stops_nothing() {
    let (collector, state) = (MockCollector::start(None), tempfile::tempdir().unwrap());
    let file = state.path().join("agent.toml");
    let write = |text: &str| std::fs::write(&file, text).unwrap();
    write("[label]\nrole = 'standby'");
    let flags =
        format!("--interval 100ms --no-discovery --label rack=4 --config {}", file.display());
    let agent = Agent::start(&mut agent::reporting(&collector.url, state.path(), &flags));
    let expect = |role: &str| {
        collector.next(role, |report| {
            let labels = &report.host.as_ref()?.labels;
            (labels.get("role")? == role && labels["rack"] == "4").then_some(())
        })
    };
    expect("standby");
    write("[label]\nrole = 'writer'");
    expect("writer");
    write("[label");
    agent.logged("the labels stay as they were");
    agent.process.signal(rustix::process::Signal::HUP);
    eventually("the hang-up", || {
        (agent.log().matches("is not valid TOML").count() >= 2).then_some(())
    });
    expect("writer");
}
