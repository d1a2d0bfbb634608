//! That an instance type's merged rows always add up to its hosts' own.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::{DAY, HOUR, MINUTE, now, rfc3339, until};

#[test]
fn merged_minutes_and_hours_are_whole_through_late_reports_and_a_deleted_host() {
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

    send(40 * MINUTE, 20 * MINUTE);
    send(5 * HOUR, 4 * HOUR);
    agree();
    until("the parts are merged", || {
        database.number("SELECT count(*) FROM instance_type_parts") == 0
    });
    agree();

    // A type keeps all that a deleted host measured, whether or not that was rolled up.
    send(10 * MINUTE, 0);
    let route = format!("instance-types/i3/latency?from={}", rfc3339(end - 3 * DAY));
    let count = || collector.items(&route)[0]["count"].take();
    let before = count();
    collector.cli(&["retire", "a"]).ok();
    collector.cli(&["host", "delete", "a"]).ok();
    assert_eq!(count(), before);
}
