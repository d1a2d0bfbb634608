//! Patch events from histories that are long, late, old or still to come.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, OLD_KERNEL, SimulatedHost};
use patchwatch_tests::{DAY, HOUR, MINUTE, eventually, now, rfc3339, until};
use serde_json::{Value, json};

use crate::alerts::{judge_now, speed_up_jobs};

fn started() -> (Collector, Database) {
    let database = Database::new();
    let collector = Collector::start(&database);
    speed_up_jobs(&collector, &database);
    (collector, database)
}

fn kinds(collector: &Collector, host: &str) -> Vec<Value> {
    collector
        .items(&format!("hosts/{host}/events"))
        .iter()
        .map(|event| event["kind"].clone())
        .collect()
}

#[test]
fn a_rollback_after_hundreds_of_other_changes_is_one_and_leaves_nothing_in_progress() {
    let (collector, database) = started();
    let (mut host, start) = (SimulatedHost::new("flapping", "i3", 1000), now() - HOUR);
    let report = |second: i64| {
        match second {
            10 => host.install(NEW_KERNEL, 1.0),
            700 => host.install(OLD_KERNEL, 1.0),
            _ => {}
        }
        host.host.context.insert("probe".into(), (second % 2).to_string());
        host.report(start + second * 1000)
    };
    let reports: Vec<_> = (0..710).map(report).collect();
    host.send(&collector, &reports);
    judge_now(&collector, &database);
    assert_eq!(kinds(&collector, "flapping"), ["patched", "rolled_back"]);
    assert_eq!(database.number("SELECT count(*) FROM host_states s JOIN hosts h ON h.id = host_id WHERE name = 'flapping' AND NOT repeats"), 3);
    let rollouts = collector.items("rollouts");
    assert_eq!((rollouts.len(), &rollouts[0]["in_progress"]), (1, &json!(false)));
}

#[test]
fn replacements_join_in_whatever_order_their_backlogs_come() {
    let (collector, database) = started();
    let start = now() - 20 * HOUR;
    // The newest machine is heard first, and those that were replaced last.
    for number in (0..8).rev() {
        let mut host = SimulatedHost::new(&format!("node-{number}"), "i3", 60_000);
        let born = if number < 2 { start } else { start + number * 2 * HOUR };
        host.install(if number < 2 { OLD_KERNEL } else { NEW_KERNEL }, 1.0);
        let reports = [born, born + MINUTE].map(|time| host.report(time));
        host.send(&collector, &reports);
        until("it is examined", || {
            database.number("SELECT count(*) FROM host_states WHERE NOT examined") == 0
        });
    }
    (2..8).for_each(|number| {
        assert_eq!(kinds(&collector, &format!("node-{number}")), ["joined"], "{number}")
    });
}

#[test]
fn a_backfilled_rollout_is_history_and_a_future_mark_is_scheduled() {
    let (collector, database) = started();
    let start = now() - 27 * DAY;
    for number in 0..6 {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "i3", 300_000);
        let mut reports = host.reports(start, start + DAY);
        if number < 3 {
            host.install(NEW_KERNEL, 1.15);
        }
        reports.extend(host.reports(start + DAY, start + 2 * DAY));
        host.send(&collector, &reports);
    }
    judge_now(&collector, &database);
    let rollout = collector.get(&format!("rollouts/{NEW_KERNEL}"));
    assert_eq!(rollout["impacts"][0]["verdict"], "regression");
    assert_eq!((&rollout["historical"], &rollout["in_progress"]), (&json!(true), &json!(false)));
    assert!(collector.items("alerts").is_empty());

    collector.cli(&["mark", "later", "--at", &rfc3339(now() + 7 * DAY)]).ends(0, "scheduled");
    let later = collector.get("rollouts/later");
    assert_eq!(
        (&later["scheduled"], &later["in_progress"], &later["hosts"]["patched"]),
        (&json!(true), &json!(false), &json!(0))
    );
}

#[test]
fn a_step_across_a_long_reboot_alerts() {
    let (collector, database) = started();
    let (mut host, start) = (SimulatedHost::new("slow-boot", "i3", 10_000), now() - 90 * MINUTE);
    let reports = host.reports(start, start + 30 * MINUTE);
    host.send(&collector, &reports);
    collector.await_rollups(&database, false);
    host.install(NEW_KERNEL, 4.0);
    let reports = host.reports(start + 75 * MINUTE, start + 85 * MINUTE);
    host.send(&collector, &reports);
    collector.await_rollups(&database, false);
    let step = eventually("the step shows with its cause", || {
        collector
            .items("hosts/slow-boot/steps?metric=latency_p50")
            .pop()
            .filter(|step| !step["rollout"].is_null())
    });
    assert_eq!(step["rollout"], NEW_KERNEL);
    until("it alerts", || !collector.items("alerts").is_empty());
}
