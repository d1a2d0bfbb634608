//! The agent without root.

use std::process::Command;

use serde_json::Value;

use crate::support::agent::{self, Agent};
use crate::support::servers::{DatabaseServer, RedisClient};
use crate::support::{NOBODY, free_port, have_root, is_root, open_dir, run};
use crate::{named, number};

/// One interval with 500 requests, as a user who is not root and has these capabilities.
fn report_without_root(server: &DatabaseServer, capabilities: &str) -> Value {
    // The build folder may be closed to that user.
    let dir = open_dir();
    let binary = dir.path().join("agent").display().to_string();
    run(Command::new("cp").args([agent::BINARY, &binary]));
    let drop_root = format!(
        "setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups --inh-caps=-all{capabilities} \
         --ambient-caps=-all{capabilities} --bounding-set=-all{capabilities}"
    );
    let wrapper = drop_root.split(' ').filter(|_| is_root()).chain([&*binary]);
    let mut client = RedisClient::connect("127.0.0.1", server.port);
    Agent::once_around(&mut agent::wrapped(&Vec::from_iter(wrapper), ""), |_| {
        (0..500).for_each(|_| drop(client.ask("PING")));
    })
}

#[test]
fn three_capabilities_are_enough_for_everything() {
    let Some(server) = have_root().then(|| DatabaseServer::redis(free_port(), "")).flatten() else {
        return;
    };
    let report = report_without_root(&server, ",+bpf,+perfmon,+net_admin");
    let name = format!("redis-{}", server.port);
    assert_eq!(number(&named(&report["streams"], &name)["count"]), 500.0);
    assert_eq!(number(&named(&report["databases"], &name)["syscalls"]["classes"]["write"]), 500.0);
    assert!(report["syscalls"]["classes"].is_object());
}

#[test]
fn without_privileges_the_rest_works_and_the_report_says_what_to_grant() {
    let Some(server) = DatabaseServer::redis(free_port(), "") else { return };
    let report = report_without_root(&server, "");
    let database = named(&report["databases"], &format!("redis-{}", server.port));
    assert!(
        number(&database["cpu_us"]["count"]) > 0.0 && report["canaries"]["syscall_ns"].is_number()
    );
    assert!(report["cpus"][0]["cpu"].is_number() && report["host"]["kernel"].is_string());
    assert_eq!(
        [&report["syscalls"], &database["syscalls"], &database["requests"]],
        [&Value::Null; 3]
    );
    for sampler in ["syscalls", "server_latency"] {
        let remedy = &report["host"]["unavailable"][sampler]["remedy"];
        assert!(
            remedy.as_str().unwrap().contains("CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN"),
            "{remedy}"
        );
    }
}
