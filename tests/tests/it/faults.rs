//! Seeded faults against real processes: two collectors, Postgres, two agents and simulated hosts.
//!
//! `PATCHWATCH_FAULTS` sets how many, and `PATCHWATCH_SEED` which.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::{ADMIN_TOKEN, Collector};
use patchwatch_tests::database::{Database, Relay};
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::http::Client;
use patchwatch_tests::process::Signal;
use patchwatch_tests::proxy::Proxy;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{DAY, HOUR, StopOnDrop, now, until};

use crate::bounds::add_runaway_tags;
use crate::recount::{assert_rollups_match, sequences};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillAgent,
    TearSpool,
    KillCollector,
    KillPostgres,
    CutConnections,
    LoseAcknowledgement,
    FreezeDatabaseConnections,
    RunawayTags,
    FlapDescription,
}

const FAULTS: [Fault; 9] = [
    Fault::KillAgent,
    Fault::TearSpool,
    Fault::KillCollector,
    Fault::KillPostgres,
    Fault::CutConnections,
    Fault::LoseAcknowledgement,
    Fault::FreezeDatabaseConnections,
    Fault::RunawayTags,
    Fault::FlapDescription,
];
/// What a simulated host does in its next batch.
#[derive(Default)]
struct Antics {
    runaway_tags: AtomicBool,
    flapping: AtomicBool,
}

const AGENTS: [&str; 2] = ["real-0", "real-1"];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn through_any_fault_each_report_is_stored_once_and_each_alert_delivered_under_one_id() {
    let mut rng = fastrand::Rng::with_seed(setting("PATCHWATCH_SEED", 1));
    let mut plan: Vec<_> =
        FAULTS.into_iter().cycle().take(setting("PATCHWATCH_FAULTS", 18) as usize).collect();
    rng.shuffle(&mut plan);
    let mut database = Database::own(&[]);
    let relays = [0, 1].map(|_| Relay::to(&database));
    let mut collectors = relays
        .each_ref()
        .map(|relay| Collector::start_with(&["serve", "--database-url", &relay.url]));
    let antics = <[Antics; 2]>::default();
    let receiver = Receiver::register(&collectors[0], &[]);
    let proxies = [0, 1].map(|index| Proxy::to(collectors[index].port));
    let urls =
        [[0, 1], [1, 0]].map(|order| order.map(|index| proxies[index].url.as_str()).join(","));
    let mut agents =
        [0, 1].map(|index| Agent::start(AGENTS[index], &urls[index], &["--interval", "100ms"]));
    let mut spooled = [BTreeSet::new(), BTreeSet::new()];
    let running = AtomicBool::new(true);

    let simulated = std::thread::scope(|scope| {
        let (running, proxies, antics) = (&running, &proxies, &antics);
        let senders = [0, 1]
            .map(|number| scope.spawn(move || simulate(number, proxies, running, &antics[number])));
        let _stop = StopOnDrop(running);
        for &fault in &plan {
            std::thread::sleep(Duration::from_millis(rng.u64(200..1200)));
            let which = rng.usize(..2);
            match fault {
                Fault::KillAgent | Fault::TearSpool => {
                    let agent = &mut agents[which];
                    agent.process.stop(Signal::SIGKILL);
                    spooled[which].extend(agent.spooled());
                    if let (Fault::TearSpool, Some(last)) = (fault, agent.segments().last()) {
                        // The start of a record, as a write cut short by a power failure leaves it.
                        let torn =
                            [&b"\xf0PWR\0\x00\x04\0\0"[..], &vec![7; rng.usize(..500)]].concat();
                        std::fs::File::options()
                            .append(true)
                            .open(last)
                            .unwrap()
                            .write_all(&torn)
                            .unwrap();
                    }
                    agent.restart();
                }
                Fault::KillCollector => collectors[which].restart(),
                Fault::KillPostgres => {
                    database.kill();
                    database.start();
                }
                Fault::CutConnections => proxies[which].cut(),
                Fault::LoseAcknowledgement => proxies[which].lose_next_reply(),
                Fault::FreezeDatabaseConnections => relays[which].freeze(),
                Fault::RunawayTags => antics[which].runaway_tags.store(true, Ordering::Relaxed),
                Fault::FlapDescription => antics[which].flapping.store(true, Ordering::Relaxed),
            }
        }
        until("every fault has happened", || !proxies.iter().any(Proxy::has_faults_pending));
        running.store(false, Ordering::Relaxed);
        senders.map(|sender| sender.join().unwrap())
    });

    for ((agent, name), spooled) in agents.iter_mut().zip(AGENTS).zip(&mut spooled) {
        spooled.extend(agent.spooled());
        until("the spool has drained", || sequences(&database, name).is_superset(spooled));
        agent.process.stop(Signal::SIGTERM);
        // Sequence numbers jump far at each start of an agent, so a small gap is a lost report.
        let stored = Vec::from_iter(sequences(&database, name));
        assert!(
            stored.windows(2).all(|pair| pair[1] - pair[0] == 1 || pair[1] - pair[0] > 1 << 20),
            "{name} has a gap"
        );
    }
    for (name, acknowledged) in &simulated {
        assert_eq!(sequences(&database, name), *acknowledged);
    }
    collectors[0].await_rollups(&database, false);
    until("there are alerts and hours", || {
        !collectors[0].items("alerts").is_empty()
            && database.number("SELECT count(*) FROM hours") > 0
    });
    collectors[1].process.stop(Signal::SIGTERM);
    let mut alerts = Vec::new();
    until("the outbox is empty", || {
        alerts = collectors[0].items("alerts?limit=1000");
        database.number("SELECT count(*) FROM deliveries WHERE state <> 'delivered'") == 0
    });
    collectors[0].process.stop(Signal::SIGTERM);
    assert_rollups_match(&database);

    let mut ids = BTreeMap::<_, BTreeSet<_>>::new();
    for message in receiver.messages() {
        ids.entry((message.alert["id"].as_i64(), message.event)).or_default().insert(message.id);
    }
    for alert in &alerts {
        let count =
            |event: &str| ids.get(&(alert["id"].as_i64(), event.into())).map_or(0, BTreeSet::len);
        assert_eq!(count("alert.firing"), 1, "{alert}");
        assert!(alert["state"] == "firing" || count("alert.resolved") == 1, "{alert}");
    }
    let reports = database.number("SELECT count(*) FROM reports");
    println!(
        "{} faults, {reports} reports stored once, {} alerts delivered",
        plan.len(),
        alerts.len()
    );
}

/// A host whose latency doubles and returns every 70 reports. It also sends reports that are days
/// late, replays old ones and has its clock jump. Returns its name and all that was acknowledged.
fn simulate(
    number: usize,
    proxies: &[Proxy],
    running: &AtomicBool,
    antics: &Antics,
) -> (String, BTreeSet<u64>) {
    let name = format!("simulated-{number}");
    let (mut host, started) = (SimulatedHost::new(&name, &name, 100), now());
    let clients: Vec<_> =
        proxies.iter().map(|proxy| Client::new(&proxy.url, Some(ADMIN_TOKEN))).collect();
    let (mut sent, mut count) = (Vec::new(), 0);
    while running.load(Ordering::Relaxed) || count < 130 {
        std::thread::sleep(Duration::from_millis(200));
        let error = *host.rng.choice(&[0, 0, DAY, -HOUR]).unwrap();
        let mut reports = Vec::new();
        let [has_runaway_tags, is_flapping] = [&antics.runaway_tags, &antics.flapping]
            .map(|antic| antic.swap(false, Ordering::Relaxed));
        while started + count * 100 < now() && reports.len() < 500 {
            host.median_us = if count / 70 % 2 == 1 { 800.0 } else { 400.0 };
            let mut report = host.report(started + count * 100);
            if has_runaway_tags && reports.len() < 5 {
                add_runaway_tags(&mut report, 200);
            }
            if let Some(described) = report.host.as_mut().filter(|_| is_flapping) {
                described.context.insert("flapping".into(), count.to_string());
                described.labels.insert("flapping".into(), (count % 2).to_string());
            }
            reports.push(report);
            count += 1;
        }
        host.median_us = 400.0;
        let late = started - host.rng.i64(2 * HOUR..3 * DAY);
        reports.push(host.report(late));
        sent.extend(reports.clone());
        reports.extend(host.rng.choice(&sent).cloned());
        reports.iter_mut().for_each(|report| report.time += error);
        let mut batch = host.batch(&reports);
        until("the batch is acknowledged", || {
            batch.sent_at = Some(now() + error);
            host.rng
                .choice(&clients)
                .unwrap()
                .try_report(&batch)
                .is_ok_and(|reply| reply.status == 200)
        });
    }
    (name, sent.iter().map(|report| report.sequence).collect())
}
