//! The disk that one host's profiles take at default retention, beside its other data.
//!
//! Every profile is as large as the wire allows, so the figure is an upper bound.

use patchwatch_proto::{ProfileSums, Report, limits};
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::{DAY, HOUR, MINUTE, now, until};

use crate::{POSTGRES_SETTINGS, standard_host};

pub(crate) fn run() {
    let database = Database::own(&POSTGRES_SETTINGS);
    let mut collector = Collector::start(&database);
    // Real names, from the running kernel.
    let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let names = symbols.lines().filter_map(|line| line.split_once(" t ")).map(|(_, name)| name);
    let names = Vec::from_iter(names.step_by(37).take(2 * limits::PROFILE_ENTRIES));
    let (mut host, end) = (standard_host(0), now() - 2 * MINUTE);
    let mut send = |from: i64, to: i64, interval: i64, every: usize| {
        host.host.interval_ms = interval as u32;
        let mut reports: Vec<Report> = host.reports(from, to);
        for report in reports.iter_mut().step_by(every) {
            let mut sums = ProfileSums::default();
            sums.add_time((interval * every as i64) as u64, None);
            (0..400).for_each(|_| {
                sums.add_stack(
                    &host.rng.choose_multiple(names.iter().copied(), 3),
                    host.rng.u64(1..99),
                )
            });
            report.profile = Some(sums.finish());
        }
        reports.chunks(100).for_each(|some| assert!(host.send(&collector, some) > 0));
    };
    let size = |table: &str| {
        database.number(&format!(
            "SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('{table}')"
        )) as f64
    };
    send(end - 14 * DAY, end - DAY, 5 * MINUTE, 12);
    collector.await_rollups(&database, false);
    until("the hours are rolled up", || {
        database.sql("UPDATE cursors SET hours_due = now()");
        database.number("SELECT sum(minutes_written - minutes_rolled) FROM cursors") == 0
    });
    database.sql("TRUNCATE reports, minutes");
    send(end - DAY, end - 4 * HOUR, 10_000, 6);
    collector.await_rollups(&database, false);
    database.sql("TRUNCATE reports");
    send(end - 4 * HOUR, end, 10_000, 6);
    collector.await_rollups(&database, false);
    database.sql("DELETE FROM schedule WHERE job = 'profiles'");
    collector.restart();
    until("the profiles are merged", || database.number("SELECT count(*) FROM profiles") < 200);
    database.sql("VACUUM FULL profiles");
    let (own, rest) = (
        database.number("SELECT pg_total_relation_size('profiles')") as f64,
        ["reports", "minutes", "hours"].map(size).iter().sum::<f64>(),
    );
    println!(
        "14 days of one simulated host: profiles {:.2} MB, all else {:.2} MB, ratio {:.3}",
        own / 1e6,
        rest / 1e6,
        own / rest
    );
}
