//! Checks that the database holds each report once, and that its rollups equal a recount.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_proto::Histogram;
use patchwatch_summary::Total;
use patchwatch_tests::database::Database;

/// The sequence numbers stored for a host. Fails if one is there twice.
pub(crate) fn sequences(database: &Database, host: &str) -> BTreeSet<u64> {
    let id = database.sql(&format!("SELECT coalesce(max(id), 0) FROM hosts WHERE name = '{host}'"));
    let rows = database.sql(&format!("SELECT sequence FROM reports WHERE host_id = {id}"));
    let distinct: BTreeSet<u64> = rows.lines().map(|row| row.parse().unwrap()).collect();
    assert_eq!(distinct.len(), rows.lines().count(), "{host} has a report twice");
    distinct
}

#[derive(Debug, Default, PartialEq)]
struct Sums {
    millis: u64,
    ticks: u64,
    timings: BTreeMap<String, Histogram>,
}

/// Compares each minute and hour with the rows that its cursor has passed. No rollup may be running.
pub(crate) fn assert_rollups_match(database: &Database) {
    let cursors = database.sql("SELECT host_id, reports_rolled, minutes_rolled FROM cursors");
    assert!(!cursors.is_empty());
    for cursor in cursors.lines() {
        let [host, reports, minutes] = cursor.split('|').collect::<Vec<_>>()[..] else {
            panic!("{cursor}")
        };
        for (unit, finer, rolled, rollups) in
            [("minute", "reports", reports, "minutes"), ("hour", "minutes", minutes, "hours")]
        {
            let recount = sums(
                database,
                unit,
                &format!("{finer} WHERE host_id = {host} AND ordinal <= {rolled}"),
            );
            let stored = sums(database, unit, &format!("{rollups} WHERE host_id = {host}"));
            assert!(recount == stored, "the {rollups} of host {host} differ from a recount");
        }
    }
}

fn sums(database: &Database, unit: &str, rows: &str) -> BTreeMap<String, Sums> {
    let query =
        format!("SELECT date_trunc('{unit}', start, 'UTC'), encode(packed, 'hex') FROM {rows}");
    let mut blocks = BTreeMap::<_, Sums>::new();
    for (start, hex) in database.sql(&query).lines().filter_map(|row| row.split_once('|')) {
        let bytes: Vec<_> = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect();
        let total = Total::unpack(&bytes).unwrap();
        let (more, sums) = (total.counters(), blocks.entry(start.to_owned()).or_default());
        sums.millis += more.millis;
        sums.ticks += more.cpus.iter().map(|cpu| cpu.user + cpu.system + cpu.idle).sum::<u64>();
        for (_, stream, timings) in total.streams() {
            // Past the limit on streams in one row, the runaway ones lose their name but no timing.
            let name = stream.name.replace("other streams", "lookup");
            sums.timings.entry(name).or_default().merge(timings);
        }
    }
    blocks
}
