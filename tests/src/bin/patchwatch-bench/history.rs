//! Disk and query times over 14 days of a simulated fleet.
//!
//! Sending 14 days of every report would take most of a day. So 40 hosts send their history in
//! five-minute reports, the hourly rows that the collector makes of them are copied to all hosts,
//! and then all send the last minutes at full rate.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{DAY, HOUR, MINUTE, StopOnDrop, now, rfc3339};

use crate::usage::{peak_megabytes, percentiles};
use crate::{INSTANCE_TYPES, POSTGRES_SETTINGS, standard_host};

const TEMPLATES: usize = 40;
/// Each waits for its acknowledgement, so it takes this many to keep up.
const SENDERS: usize = 200;
const BACKLOG_SENDERS: usize = 16;
const COSTS: [f64; 4] = [1.05, 1.03, 1.0, 1.0];

pub(crate) fn run(hosts: usize, at_full_rate: i64) {
    let database = Database::own(&POSTGRES_SETTINGS);
    let collector = Collector::start(&database);
    let end = (now() - at_full_rate) / HOUR * HOUR;
    let start = end - 14 * DAY;
    // The templates come first and in turn, so that each one's id follows from its number.
    let mut fleet = Vec::from_iter((0..hosts).map(|number| (number, standard_host(number))));
    let (templates, copies) = fleet.split_at_mut(TEMPLATES);
    let send_past = |(number, host): &mut (usize, _)| past(&collector, *number, host, (start, end));
    templates.iter_mut().for_each(send_past);
    side_by_side(copies, SENDERS, send_past);
    let mut fleet = Vec::from_iter(fleet.into_iter().map(|(_, host)| host));
    catch_up(&collector, &database, true);
    database.sql(&format!(
        "DELETE FROM hours WHERE host_id > {TEMPLATES};
         INSERT INTO hours SELECT h.id, 1, start, written, millis, streams, host_metrics, stream_metrics, samples, totals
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
    std::thread::scope(|scope| {
        scope.spawn(|| keep_reporting(&collector, fleet, recent + at_full_rate, running));
        let _stop = StopOnDrop(running);
        await_live(&database);
        queries(&collector, &database, hosts, start);
    });
    println!("collector: peak {:.0} MB resident", peak_megabytes(collector.process.pid()));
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
    let template = number % TEMPLATES;
    let wave = (template / INSTANCE_TYPES.len() / 2) as i64;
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

/// Sends each report once it is due, from `from` on, so that queries find some not yet rolled up.
fn keep_reporting(
    collector: &Collector,
    fleet: Vec<SimulatedHost>,
    from: i64,
    running: &AtomicBool,
) {
    let share = fleet.len().div_ceil(SENDERS);
    let mut fleet = Vec::from_iter(fleet.into_iter().map(|host| (host, from)));
    std::thread::scope(|scope| {
        for some in fleet.chunks_mut(share) {
            scope.spawn(move || {
                while running.load(Ordering::Relaxed) {
                    let round = Instant::now();
                    for (host, next) in
                        some.iter_mut().take_while(|_| running.load(Ordering::Relaxed))
                    {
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
        [("reports", 5.0 * 360.0), ("minutes", 27.0 * 60.0), ("hours", 14.0 * 24.0)]
    {
        let bytes =
            format!("SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('{table}')");
        let each = database.number(&bytes) as f64
            / database.number(&format!("SELECT count(*) FROM {table}")) as f64;
        let gigabytes = each * rows_a_host * hosts / 1e9;
        println!("{table}: {each:.0} bytes a row with indexes, {gigabytes:.2} GB at most");
        total += gigabytes;
    }
    println!("projected for 14 days: {total:.1} GB");
}

fn queries(collector: &Collector, database: &Database, hosts: usize, start: i64) {
    let timed = |path: &str| {
        let started = Instant::now();
        let reply = collector.send("GET", path, &serde_json::Value::Null);
        assert_eq!(reply.status, 200, "{}", reply.text);
        started.elapsed()
    };
    let mut rng = fastrand::Rng::with_seed(1);
    for (range, query) in
        [("14 days", format!("from={}", rfc3339(start))), ("the last hour", String::new())]
    {
        for route in ["latency", "series"] {
            let host = (0..200)
                .map(|_| timed(&format!("hosts/db-{:05}/{route}?{query}", rng.usize(..hosts))));
            println!("host {route}, {range}: {}", percentiles(host.collect()));
            let kinds = INSTANCE_TYPES.iter().cycle().take(100);
            let kind = kinds.map(|kind| timed(&format!("instance-types/{kind}/{route}?{query}")));
            println!("instance type {route}, {range}: {}", percentiles(kind.collect()));
        }
    }
    let verdict = (0..5).map(|_| {
        database.sql("UPDATE rollouts SET revision = revision + 1");
        timed(&format!("rollouts/{NEW_KERNEL}"))
    });
    println!("verdict after new data: {}", percentiles(verdict.collect()));
    let busy = &AtomicBool::new(true);
    let gates = std::thread::scope(|scope| {
        for page in [
            "/".into(),
            format!("/rollouts/{NEW_KERNEL}"),
            format!("/rollouts/{NEW_KERNEL}?by=host"),
            format!("/instance-types/{}", INSTANCE_TYPES[0]),
        ] {
            scope.spawn(move || {
                while busy.load(Ordering::Relaxed) {
                    let _ = collector.try_send("GET", &page, &[], b"");
                    std::thread::sleep(Duration::from_secs(1));
                }
            });
        }
        let (_stop, started) = (StopOnDrop(busy), Instant::now());
        let gate = |_| {
            std::thread::sleep(Duration::from_millis(500));
            timed(&format!("rollouts/{NEW_KERNEL}/gate"))
        };
        (0..).take_while(|_| started.elapsed().as_secs() < 60).map(gate).collect()
    });
    println!("gate, while four dashboards reload: {}", percentiles(gates));
    println!(
        "{}",
        database.sql(
            "SELECT instance_type, verdict, round(change_pct::numeric, 2) FROM rollout_impacts"
        )
    );
}
