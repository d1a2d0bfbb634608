//! Disk and query times over 14 days of a simulated fleet.
//!
//! Sending 14 days of every report would take most of a day. So 40 hosts send their history in
//! five-minute reports, the hourly rows that the collector makes of them are copied to all hosts,
//! and then all send the last minutes at full rate.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{DAY, HOUR, MINUTE, StopOnDrop, now};

use crate::usage::peak_megabytes;
use crate::{INSTANCE_TYPES, POSTGRES_SETTINGS, questions, standard_host};

const TEMPLATES: usize = 40;
/// Each waits for its acknowledgement, so it takes this many to keep up.
const SENDERS: usize = 200;
const BACKLOG_SENDERS: usize = 16;
const COSTS: [f64; 4] = [1.05, 1.03, 1.0, 1.0];

/// A host, and the time of its next report.
type Live = Mutex<(SimulatedHost, i64)>;

pub(crate) fn run(hosts: usize, at_full_rate: i64, is_mixed: bool, has_signals: bool) {
    let database = Database::own(&POSTGRES_SETTINGS);
    let mut collector = Collector::start(&database);
    let host = |number| SimulatedHost {
        has_signals,
        ..if is_mixed { mixed_host(number) } else { standard_host(number) }
    };
    let end = (now() - at_full_rate) / HOUR * HOUR;
    let start = end - 14 * DAY;
    // The templates come first and in turn, so that each one's id follows from its number.
    let mut fleet = Vec::from_iter((0..hosts).map(|number| (number, host(number))));
    let (templates, copies) = fleet.split_at_mut(TEMPLATES.min(hosts));
    let send_past = |(number, host): &mut (usize, _)| past(&collector, *number, host, (start, end));
    templates.iter_mut().for_each(send_past);
    side_by_side(copies, SENDERS, send_past);
    let mut fleet = Vec::from_iter(fleet.into_iter().map(|(_, host)| host));
    catch_up(&collector, &database, true);
    // Another release's programs may have another name for the last column.
    let last = database.sql("SELECT attname FROM pg_attribute WHERE attrelid = 'hours'::regclass ORDER BY attnum DESC LIMIT 1");
    let last = last.trim();
    database.sql(&format!(
        "DELETE FROM hours WHERE host_id > {TEMPLATES};
         INSERT INTO hours SELECT h.id, 1, start, written, millis, streams, host_metrics, stream_metrics, samples, {last}
         FROM hours r JOIN hosts h ON h.id > {TEMPLATES} AND substr(h.name, 4)::int % {TEMPLATES} = r.host_id - 1 ORDER BY start;
         TRUNCATE reports, minutes; ANALYZE"
    ));
    let recent = now() - at_full_rate;
    for from in (recent..recent + at_full_rate).step_by(10 * MINUTE as usize) {
        side_by_side(&mut fleet, BACKLOG_SENDERS, |host| {
            let reports = host.reports(from, (from + 10 * MINUTE).min(recent + at_full_rate));
            host.send(&collector, &reports);
        });
    }
    catch_up(&collector, &database, false);
    database.sql("CHECKPOINT");
    println!("{hosts} simulated hosts, 14 days");
    disk(&database, hosts as f64);
    let running = &AtomicBool::new(true);
    let fleet =
        &Vec::from_iter(fleet.into_iter().map(|host| Mutex::new((host, recent + at_full_rate))));
    // Each call reboots one more host into the new kernel, as a rollout does.
    let mut waiting = (0..hosts).rev().filter(|number| wave_of(*number) >= 3);
    let patch_next = |collector: &Collector, number: Option<usize>| {
        let Some(number) = number else { return };
        let (host, next) = &mut *fleet[number].lock().unwrap();
        host.install(NEW_KERNEL, COSTS[number % COSTS.len()]);
        let report = host.report(*next);
        *next += 10_000;
        host.send(collector, &[report]);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| keep_reporting(&collector, fleet, running));
        let _stop = StopOnDrop(running);
        await_live(&database);
        questions::gate_after_patches(&collector, || patch_next(&collector, waiting.next()));
        questions::measurements(&collector, hosts, start);
        questions::everything_else(&collector);
        questions::gate_beside_dashboards(&collector);
    });
    println!(
        "{}",
        database.sql(
            "SELECT instance_type, verdict, round(change_pct::numeric, 2) FROM rollout_impacts"
        )
    );
    println!("collector: peak {:.0} MB resident", peak_megabytes(collector.process.pid()));
    collector.restart();
    questions::first_gate(&collector);
}

/// Hosts of 2 to 64 cores with 1 to 9 streams, from idle to busy, and in types of very unequal size.
fn mixed_host(number: usize) -> SimulatedHost {
    let (mut rng, mut host) =
        (fastrand::Rng::with_seed((number % TEMPLATES) as u64), standard_host(number));
    if number % TEMPLATES >= INSTANCE_TYPES.len() {
        host.host.instance_type = Some(match rng.usize(..3) {
            0 => format!("rare-{}", rng.usize(..9)),
            _ => INSTANCE_TYPES[0].into(),
        });
    }
    host.cores = 2 << rng.u32(..6);
    host.streams = (0..rng.usize(1..10)).map(|at| format!("query-{at}")).collect();
    host.requests_per_second = 10_f64.powf(4.0 * rng.f64());
    host.noise = 0.01 + 0.2 * rng.f64();
    host.host.labels.insert("team".into(), format!("team-{}", number % 7));
    host.host.labels.insert("cluster".into(), format!("cluster-{}", number / 3));
    host.host
        .labels
        .insert("role".into(), if number.is_multiple_of(3) { "primary" } else { "replica" }.into());
    host
}

/// The first three waves have been patched.
fn wave_of(number: usize) -> i64 {
    (number % TEMPLATES / INSTANCE_TYPES.len() / 2) as i64
}

fn side_by_side<T: Send>(all: &mut [T], threads: usize, work: impl Fn(&mut T) + Sync) {
    let (share, work) = (all.len().div_ceil(threads).max(1), &work);
    std::thread::scope(|scope| {
        all.chunks_mut(share)
            .for_each(|some| _ = scope.spawn(move || some.iter_mut().for_each(work)))
    });
}

/// Sends a template's whole history, or just the first report of each boot for a host that gets a
/// copy. Six templates in ten are patched, in three waves.
fn past(collector: &Collector, number: usize, host: &mut SimulatedHost, (start, end): (i64, i64)) {
    let (template, wave) = (number % TEMPLATES, wave_of(number));
    let patched_at = if wave < 3 { start + (7 + 2 * wave) * DAY } else { end };
    let mut reports = Vec::new();
    (host.median_us, host.host.interval_ms) = (standard_host(template).median_us, 300_000);
    for time in (start..end).step_by(300_000) {
        if time == patched_at {
            host.install(NEW_KERNEL, COSTS[number % COSTS.len()]);
        }
        if number < TEMPLATES || time == start || time == patched_at {
            reports.push(host.report(time));
        }
    }
    host.send(collector, &reports);
    host.host.interval_ms = 10_000;
}

fn catch_up(collector: &Collector, database: &Database, hours: bool) {
    let minutes = if hours { "minutes_written - minutes_rolled" } else { "0" };
    let waiting = format!(
        "SELECT sum(stored - reports_rolled + {minutes}) FROM cursors JOIN ledgers USING (host_id)"
    );
    while database.number(&waiting) > 10_000 {
        database.sql("UPDATE cursors SET minutes_due = now() WHERE minutes_due > now()");
        std::thread::sleep(Duration::from_secs(2));
    }
    collector.await_rollups(database, hours);
}

/// Sends each report once it is due, so that queries find some not yet rolled up.
fn keep_reporting(collector: &Collector, fleet: &[Live], running: &AtomicBool) {
    std::thread::scope(|scope| {
        for some in fleet.chunks(fleet.len().div_ceil(SENDERS)) {
            scope.spawn(move || {
                while running.load(Ordering::Relaxed) {
                    let round = Instant::now();
                    for live in some.iter().take_while(|_| running.load(Ordering::Relaxed)) {
                        let (host, next) = &mut *live.lock().unwrap();
                        let reports = host.reports(*next, now() - 10_000);
                        *next += 10_000 * reports.len() as i64;
                        host.send(collector, &reports);
                    }
                    std::thread::sleep(Duration::from_secs(10).saturating_sub(round.elapsed()));
                }
            });
        }
    });
}

/// Waits while hosts send the reports that fell due during the setup.
fn await_live(database: &Database) {
    let behind = "SELECT count(*) FROM ledgers WHERE newest < now() - interval '1 minute'";
    while database.number(behind) > 0 {
        std::thread::sleep(Duration::from_secs(2));
    }
}

/// Default retention, plus the partition of each tier that is waiting to expire.
fn disk(database: &Database, hosts: f64) {
    let mut total = 0.0;
    for (table, rows_a_host) in
        [("reports", 4.5 * 360.0), ("minutes", 25.0 * 60.0), ("hours", 14.0 * 24.0)]
    {
        let bytes =
            format!("SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('{table}')");
        let each = database.number(&bytes) as f64
            / database.number(&format!("SELECT count(*) FROM {table}")) as f64;
        let gigabytes = each * rows_a_host * hosts / 1e9;
        println!("{table}: {each:.0} bytes a row with indexes, {gigabytes:.2} GB at most");
        total += gigabytes;
    }
    let rest = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relkind = 'r' AND NOT relispartition AND relnamespace = 'public'::regnamespace";
    let rest = database.number(rest) as f64 / 1e9;
    println!("all other tables: {rest:.2} GB");
    total += rest;
    println!("projected for 14 days: {total:.1} GB");
}
