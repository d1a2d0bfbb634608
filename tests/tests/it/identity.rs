//! Which reports belong to one host: reboots, reinstalls, shared names and clones.

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{eventually, now, until};

fn names(collector: &Collector) -> Vec<String> {
    collector.items("hosts").iter().map(|host| host["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_reboot_and_a_wiped_state_folder_stay_one_host() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut host = SimulatedHost::new("db", "m5", 100);
    for change in 0..3 {
        match change {
            1 => host.reboot(),
            2 => (host.agent_id, host.sequence) = ("wiped".into(), host.sequence - 1),
            _ => {}
        }
        let report = host.report(now());
        assert_eq!(host.send(&collector, &[report]), 1);
    }
    assert_eq!(names(&collector), ["db"]);
    let events = eventually("the reboot shows", || collector.items("hosts/db/events").pop());
    assert_eq!(events["kind"], "restarted");
    assert!(collector.items("rollouts").is_empty());
}

#[test]
fn two_agents_with_one_name_are_kept_apart_and_flagged() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let _agents = [0, 1].map(|_| Agent::start("db", &collector.url, &["--interval", "500ms"]));
    until("both report", || names(&collector) == ["db", "db~2"]);
    for host in collector.items("hosts") {
        assert!(host["warnings"][0].as_str().unwrap().contains("its own --name"), "{host}");
    }
}

#[test]
fn a_cloned_machine_is_a_second_host_and_no_reboot_loop() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut original = SimulatedHost::new("db", "m5", 2000);
    let inherited = original.report(now() - 2000);
    original.send(&collector, std::slice::from_ref(&inherited));
    let mut clone = original.clone();
    clone.install(NEW_KERNEL, 1.0);
    let spool = [inherited, clone.report(now())];
    let ack = eventually("the clone is admitted", || {
        let report = original.report(now());
        original.send(&collector, &[report]);
        let reply = collector.try_report(&clone.batch(&spool)).unwrap();
        assert!(reply.status == 200 || reply.headers.contains_key("retry-after"));
        (reply.status == 200).then(|| reply.ok())
    });
    assert_eq!(
        (ack["renew_agent_id"].as_bool(), ack["duplicates"].as_i64()),
        (Some(true), Some(1))
    );
    assert_eq!(names(&collector), ["db", "db~2"]);
    assert!(
        collector.items("rollouts").is_empty() && collector.items("hosts/db/events").is_empty()
    );
}
