//! Many tools ask two collectors at once, while hosts ail and collectors are killed.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::NEW_KERNEL;
use patchwatch_tests::http::Client;
use patchwatch_tests::{StopOnDrop, until};

use super::fleet::Fleet;

const HOSTS: &str = "a0 a1 a2 a3 b0 b1 b2 b3";
const GRANTS: usize = 30;

/// A rollback needs no evidence, so permits come as fast as the clusters allow.
#[test]
fn no_two_members_of_a_cluster_ever_hold_a_permit() {
    let database = Database::new();
    let mut collectors = [(); 2].map(|()| Collector::start(&database));
    let clients: [Client; 2] = collectors.each_ref().map(|one| (**one).clone());
    let (fleet, seed) = (Fleet::of(HOSTS), std::env::var("PATCHWATCH_SEED"));
    let seed = seed.map_or(1, |seed| seed.parse().unwrap());
    let (holders, grants) = (Mutex::new(BTreeMap::new()), AtomicUsize::new(0));
    let running = AtomicBool::new(true);
    let tool = |name: &'static str, seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        let route = format!("hosts/{name}/permit");
        while running.load(Relaxed) {
            // A replica that lags goes first, so the order keeps changing.
            fleet.get(name).lag_ms = if random.u8(..8) == 0 { 60_000.0 } else { 5.0 };
            let asked = clients[random.usize(..2)].try_send(
                "POST",
                &format!("{route}?back=true"),
                &[],
                b"",
            );
            if asked.is_ok_and(|reply| reply.text.contains(r#""decision":"go""#)) {
                let other = holders.lock().unwrap().insert(&name[..1], name);
                assert_eq!(other, None, "{name} got a permit beside it");
                grants.fetch_add(1, Relaxed);
                std::thread::sleep(Duration::from_millis(random.u64(..600)));
                holders.lock().unwrap().remove(&name[..1]);
                let release = |one: &Client| one.try_send("DELETE", &route, &[], b"");
                until("it is released", || clients.iter().any(|one| release(one).is_ok()));
            }
            std::thread::sleep(Duration::from_millis(random.u64(..400)));
        }
    };
    fleet.report_during(&clients, || {
        HOSTS.split(' ').for_each(|name| fleet.get(name).host.install(NEW_KERNEL, 1.0));
        until("it can be rolled back", || {
            collectors[0].cli(&["start", NEW_KERNEL, "--roll-back"]).out.contains("0 of 8 hosts")
        });
        std::thread::scope(|scope| {
            let _stop = StopOnDrop(&running);
            let names = HOSTS.split(' ').zip(seed * 100..);
            let tools = Vec::from_iter(names.map(|(name, seed)| scope.spawn(move || tool(name, seed))));
            let mut random = fastrand::Rng::with_seed(seed);
            until("enough permits were given", || {
                if random.u8(..40) == 0 {
                    collectors[random.usize(..2)].restart();
                }
                let doubled = "SELECT count(*) - count(DISTINCT left(name, 1)) FROM leases JOIN hosts ON id = host_id";
                assert_eq!(database.number(doubled), 0);
                grants.load(Relaxed) >= GRANTS || tools.iter().any(|tool| tool.is_finished())
            });
        });
    });
    let given = "SELECT count(DISTINCT left(text, 2)) FROM journal WHERE kind = 'permit'";
    assert!(database.number(given) > 2, "the order never changed");
}
