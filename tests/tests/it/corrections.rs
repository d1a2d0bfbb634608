//! Renaming, merging and deleting hosts.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::process::Signal;
use patchwatch_tests::{DAY, HOUR, MINUTE, now, rfc3339, until};
use serde_json::Value;

use crate::recount::assert_rollups_match;

fn send(collector: &Collector, host: &mut SimulatedHost, from: i64, to: i64) {
    let reports = host.reports(from, to);
    host.send(collector, &reports);
}

/// The timings in the last three hours, read from reports, and in three days, read from hours.
fn timings(collector: &Collector, host: &str) -> [i64; 2] {
    [3 * HOUR, 3 * DAY].map(|length| {
        let streams = collector
            .items(&format!("hosts/{host}/latency?from={}", rfc3339(now() / HOUR * HOUR - length)));
        streams.iter().map(|stream| stream["count"].as_i64().unwrap()).sum()
    })
}

#[test]
fn a_machine_that_changed_its_name_with_a_patch_is_merged_and_nothing_is_lost_or_doubled() {
    let database = Database::new();
    let mut collector = Collector::start(&database);
    let (mut old, mut new, end) = (
        SimulatedHost::new("old", "i3", 60_000),
        SimulatedHost::new("new", "i3", 60_000),
        now() - MINUTE,
    );
    new.install(NEW_KERNEL, 1.0);
    send(&collector, &mut old, end - 30 * HOUR, end - 2 * HOUR);
    send(&collector, &mut new, end - HOUR, end - 30 * MINUTE);
    collector.await_rollups(&database, false);
    until("there are hours", || database.number("SELECT count(*) FROM hours") > 20);
    // These are left waiting for their rollup.
    database.sql("UPDATE cursors SET minutes_due = now() + interval '1 hour'");
    send(&collector, &mut old, end - 2 * HOUR, end - 70 * MINUTE);
    send(&collector, &mut new, end - 30 * MINUTE, end - 10 * MINUTE);
    send(&collector, &mut SimulatedHost::new("other", "i3", 60_000), end - 3 * HOUR, end);
    let [of_old, of_new] = ["old", "new"].map(|host| timings(&collector, host));

    collector.cli(&["host", "merge", "old", "new"]).ends(2, "still reports");
    collector.cli(&["retire", "old"]).ok();
    collector.cli(&["host", "merge", "old", "other"]).ends(2, "two machines");
    collector.cli(&["host", "merge", "old", "new"]).ok();
    until("the events are found again", || {
        collector
            .items("hosts/new/events")
            .iter()
            .map(|event| &event["kind"])
            .eq(["patched"].iter())
    });
    assert_eq!(timings(&collector, "new"), [0, 1].map(|at| of_old[at] + of_new[at]));
    send(&collector, &mut new, end - 10 * MINUTE, end - 5 * MINUTE);
    collector.await_rollups(&database, false);
    collector.send("GET", "hosts/old", &Value::Null).is_problem(404, "no host named");
    collector.process.stop(Signal::SIGTERM);
    assert_rollups_match(&database);
}

#[test]
fn a_renamed_host_keeps_its_agent_and_marks_and_a_deleted_one_takes_its_rollout_along() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let (mut host, start) = (SimulatedHost::new("ip-10-0-0-7", "i3", 1000), now() - 10 * MINUTE);
    send(&collector, &mut host, start, start + MINUTE);
    send(&collector, &mut SimulatedHost::new("taken", "i3", 1000), start, start + 1000);
    collector.cli(&["mark", "firmware", "--at", "now", "--where", "host=ip-10-0-0-7"]).ok();
    collector.cli(&["host", "rename", "ip-10-0-0-7", "taken"]).ends(2, "merge the two");
    collector.cli(&["host", "rename", "ip-10-0-0-7", "db-1"]).ok();
    assert_eq!(collector.get("rollouts/firmware")["hosts"]["patched"], 1);
    send(&collector, &mut host, start + MINUTE, start + 2 * MINUTE);
    host.host.name = "db-1".into();
    host.install(NEW_KERNEL, 1.0);
    send(&collector, &mut host, start + 2 * MINUTE, start + 3 * MINUTE);
    assert_eq!(
        (collector.items("hosts").len(), &collector.get("hosts/db-1")["reports"]),
        (2, &180.into())
    );

    until("its patch is seen", || collector.items("rollouts").len() == 2);
    collector.cli(&["retire", "db-1"]).ok();
    collector.cli(&["host", "delete", "db-1"]).ok();
    assert_eq!((collector.items("hosts").len(), collector.items("rollouts").len()), (1, 1));
    assert_eq!(database.number("SELECT count(*) FROM reports"), 1);
}
