//! Holding a large fleet while a rollout goes through it.

use std::sync::Arc;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::NEW_KERNEL;

use crate::load::{Fleet, INTERVAL};
use crate::usage::{cpu_seconds, peak_megabytes, percentiles};
use crate::{POSTGRES_SETTINGS, standard_host};

/// The rounds that a reboot takes.
const DOWN: u32 = 3;

pub(crate) fn run(hosts: usize, seconds: u64) {
    let database = Database::own(&POSTGRES_SETTINGS);
    let collector = Collector::start(&database);
    let rounds = (seconds / INTERVAL.as_secs()) as u32;
    // A fifth of the fleet reboots at once, halfway, into a kernel that costs 10%.
    let script =
        move |host: &mut patchwatch_tests::fleet::SimulatedHost, number: usize, round: u32| {
            let is_chosen = number.is_multiple_of(5);
            if is_chosen && round == rounds / 2 {
                host.install(NEW_KERNEL, 1.1);
            }
            !(is_chosen && (rounds / 2..rounds / 2 + DOWN).contains(&round))
        };
    let fleet = Arc::new(Fleet {
        port: collector.port,
        token: collector.cli(&["token", "create", "fleet", "--scope", "ingest"]).ok().into(),
        script: Box::new(script),
        observer: Box::new(|_, _| {}),
        tally: Default::default(),
    });
    fleet.run((0..hosts).map(standard_host).collect(), rounds);

    let tally = std::mem::take(&mut *fleet.tally.lock().unwrap());
    let [own, postgres] =
        [vec![collector.process.pid()], database.pids()].map(|pids| cpu_seconds(&pids));
    let stored = database.number("SELECT count(*) FROM reports");
    println!("{hosts} simulated hosts for {seconds} s, from an empty database");
    println!(
        "reports: {} made, {} acknowledged, {stored} stored, {} requests refused",
        tally.made, tally.acknowledged, tally.refused
    );
    println!("acknowledgement: {}", percentiles(tally.waits));
    println!("collector: peak {:.0} MB resident", peak_megabytes(collector.process.pid()));
    let each = |seconds: f64| seconds * 1e6 / stored as f64;
    println!("CPU a report: collector {:.0} us, Postgres {:.0} us", each(own), each(postgres));
    let lag =
        "SELECT greatest(0, round(extract(epoch FROM now() - min(minutes_due)))) FROM cursors";
    println!(
        "most overdue rollup: {} s; failed job rounds: {}",
        database.sql(lag),
        collector.metric("patchwatch_job_failures")
    );
    for job in ["minutes", "hours", "patch_events", "verdicts", "alerts"] {
        println!(
            "job {job}: {:.1} s",
            collector.metric(&format!("patchwatch_job_seconds_total{{task=\"{job}\""))
        );
    }
    println!(
        "verdicts:\n{}",
        database.sql(
            "SELECT instance_type, verdict, round(change_pct::numeric, 1) FROM rollout_impacts"
        )
    );
}
