//! That an instance type's merged rows always add up to its hosts' own.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::{DAY, HOUR, MINUTE, now, rfc3339};

#[test]
fn merged_minutes_and_hours_are_whole_through_late_reports_an_upgrade_and_an_older_collector() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut hosts = ["a", "b", "c"].map(|name| SimulatedHost::new(name, "i3", 60_000));
    hosts.iter_mut().for_each(|host| host.host.labels.extend([("all".into(), "yes".into())]));
    // A filter that leaves a host out has each host's own rows read.
    let mut apart = SimulatedHost::new("apart", "i3", 60_000);
    apart.streams.clear();
    let end = now() - MINUTE;
    let first = apart.reports(end - 2 * DAY, end - 2 * DAY + MINUTE);
    apart.send(&collector, &first);
    let mut send = |from: i64, to: i64| {
        for host in &mut hosts {
            let reports = host.reports(end - from, end - to);
            host.send(&collector, &reports);
        }
    };
    let agree = || {
        for length in [6 * HOUR, 3 * DAY] {
            let route = format!("instance-types/i3/latency?from={}", rfc3339(end - length));
            let [merged, each] = ["", "&label=all=yes"]
                .map(|filter| collector.items(&format!("{route}{filter}")).remove(0));
            assert_eq!((&merged["count"], &merged["p99_us"]), (&each["count"], &each["p99_us"]));
        }
    };
    send(30 * HOUR, 29 * HOUR);
    send(4 * HOUR, HOUR);
    agree();
    collector.await_rollups(&database, false);
    agree();

    // As the migration leaves a database that had minutes.
    database.sql("TRUNCATE instance_type_minutes; UPDATE merged_since SET time = now() - interval '50 minutes'");
    send(40 * MINUTE, 20 * MINUTE);
    send(5 * HOUR, 4 * HOUR);
    collector.await_rollups(&database, false);
    agree();

    // As an older collector leaves the minutes that it rolls up.
    database.sql("TRUNCATE instance_type_minutes; UPDATE cursors SET minutes_merged = 0");
    agree();
    send(20 * MINUTE, 5 * MINUTE);
    collector.await_rollups(&database, false);
    agree();
}
