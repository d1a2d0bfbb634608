//! The shipped play takes real Patroni clusters through patches. `make test-play` runs it.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail them by panicking")]

use std::time::{Duration, Instant};

use nix::sys::signal::killpg;
use nix::unistd::Pid;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::patroni::{Clusters, Member};
use patchwatch_tests::database::{Database, postgres_program};
use patchwatch_tests::fleet::NEW_KERNEL;
use patchwatch_tests::play::{FOLDER, play, token};
use patchwatch_tests::process::{Process, Signal};
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::until;
use serde_json::json;

const HARMFUL_KERNEL: &str = "6.1.0-60";

/// Notes what it finds, and then stops Postgres, which Patroni starts again.
const PATCH: &str = r#"
    sql() { psql -XAtq -h 127.0.0.1 -U patchwatch -d postgres -p "$@"; }
    down=0
    for other in {{ others }}; do sql "$other" -c '' || down=$((down + 1)); done
    echo "{{ inventory_hostname }} replica=$(sql {{ port }} -c 'SELECT pg_is_in_recovery()') others_down=$down" >>"$HOME/restarts"
    sql {{ port }} -c 'ALTER SYSTEM SET commit_siblings = {{ slowness }}'
    kill -INT "$(head -1 {{ release | splitext | first }}/postmaster.pid)"
    echo {{ kernel }} >{{ release }}
"#;

struct Site {
    clusters: Clusters,
    token: String,
    receiver: Receiver,
    collector: Collector,
    database: Database,
}

impl Site {
    fn new(count: usize) -> Self {
        let database = Database::new();
        let collector = Collector::start(&database);
        // The requests only sleep, and share two cores with everything else.
        collector.cli(&["policy", "set", "--max-change", "400"]).ok();
        let clusters = Clusters::start(count, &collector);
        let line = |one: &Member| {
            let others = clusters.members.iter().filter(|other| other.cluster == one.cluster);
            let others = others.filter(|other| other.port != one.port);
            let others = Vec::from_iter(others.map(|other| other.port.to_string())).join(" ");
            let Member { name, port, api, release, .. } = one;
            format!(
                "{name} port={port} others='{others}' patroni_api={} release={release:?}\n",
                api.url
            )
        };
        let inventory =
            format!("[databases]\n{}", String::from_iter(clusters.members.iter().map(line)));
        std::fs::write(collector.home.path().join("inventory"), inventory).unwrap();
        until("each host has a baseline", || {
            database.number("SELECT count(*) FROM ledgers WHERE stored > 80") == 3 * count as i64
        });
        let (receiver, token) = (Receiver::register(&collector, &[]), token(&collector, "rollout"));
        Self { clusters, token, receiver, collector, database }
    }

    /// Installs `kernel`, on which a request takes `slowness` times 2 ms.
    fn play(&self, rollout: &str, (kernel, slowness): (&str, u32)) -> Process {
        let psql = postgres_program("psql");
        let variables = json!({
            "patchwatch_rollout": rollout,
            "patch_command": PATCH.replace("{ psql ", &format!("{{ {} ", psql.display())),
            "patch_rollback": rollout != kernel,
            "kernel": kernel,
            "slowness": slowness,
        });
        let mut command = play(&self.collector, &self.token, variables);
        Process::spawn(command.args(["-e", &format!("@{FOLDER}/patroni.yml")]))
    }

    fn run(&self, rollout: &str, level: (&str, u32)) -> (Option<i32>, String) {
        let mut play = self.play(rollout, level);
        self.wait(&mut play, Duration::from_secs(900));
        (play.stop(Signal::SIGKILL).code(), play.log())
    }

    /// Whether the play ended within that time.
    fn wait(&self, play: &mut Process, time: Duration) -> bool {
        let began = Instant::now();
        while began.elapsed() < time && !play.has_exited() {
            std::thread::sleep(Duration::from_millis(200));
        }
        play.has_exited()
    }

    fn on(&self, kernel: &str) -> usize {
        let release = |one: &Member| std::fs::read_to_string(&one.release).unwrap();
        self.clusters.members.iter().filter(|one| release(one).trim() == kernel).count()
    }

    /// How many restarts there were. Each was of a replica, with the rest of its cluster up.
    fn safe_restarts(&self) -> usize {
        let log = std::fs::read_to_string(self.collector.home.path().join("restarts"));
        let log = log.unwrap_or_default();
        assert!(
            log.lines().all(|line| !line.contains("replica=f") && line.ends_with("=0")),
            "{log}"
        );
        log.lines().count()
    }

    /// A replica in a cluster that no permit is out for.
    fn idle_replica(&self, must_be_unpatched: bool) -> Option<usize> {
        let leased = self.database.sql("SELECT name FROM leases JOIN hosts ON id = host_id");
        self.clusters.members.iter().position(|one| {
            let is_free = !leased.contains(&format!("pg{}-", one.cluster));
            let is_patched = std::fs::read_to_string(&one.release).unwrap().contains(NEW_KERNEL);
            is_free && one.is("replica") && !(must_be_unpatched && is_patched)
        })
    }

    /// Leaves out steps that no patch is blamed for. Other work on the machine causes real ones.
    fn pages(&self) -> Vec<String> {
        let mut firing = self.receiver.messages();
        firing.retain(|one| one.event == "alert.firing");
        firing.retain(|one| !one.alert["rollout"].is_null() || one.alert["kind"] == "down");
        firing.iter().map(|one| one.alert["summary"].to_string()).collect()
    }
}

#[test]
#[ignore = "needs root, Patroni and five minutes; `make test-play` runs it"]
fn three_clusters_finish_a_harmless_patch_through_mishaps_and_go_back_from_a_harmful_one() {
    let mut site = Site::new(3);
    let seed = std::env::var("PATCHWATCH_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, began) = (fastrand::Rng::with_seed(seed), Instant::now());
    let (mut stopped, mut mishaps) = (None::<usize>, 0);
    for run in 1.. {
        let mut play = site.play(NEW_KERNEL, (NEW_KERNEL, 5));
        let life = if run <= 5 { random.u64(8_000..35_000) } else { 900_000 };
        if site.wait(&mut play, Duration::from_millis(life)) {
            assert_eq!(play.stop(Signal::SIGKILL).code(), Some(0), "{}", play.log());
            break;
        }
        let next = site.collector.cli(&["next", NEW_KERNEL]).out;
        println!("{:>4} s  run {run} is killed. {next}", began.elapsed().as_secs());
        assert!(run <= 5, "{}", play.log());
        killpg(Pid::from_raw(play.pid() as i32), Signal::SIGKILL).unwrap();
        stopped.take().into_iter().for_each(|at| site.clusters.members[at].resume());
        match (site.idle_replica(run < 5), mishaps) {
            (Some(at), 0) => {
                site.clusters.members[at].stop();
                (stopped, mishaps) = (Some(at), 1);
            }
            (Some(at), 1) if run > 2 => {
                let (members, new) = (&site.clusters.members, &site.clusters.members[at]);
                let is_old = |one: &&Member| one.cluster == new.cluster && one.is("primary");
                let old = members.iter().find(is_old).unwrap();
                let request = json!({"leader": old.name, "candidate": new.name});
                mishaps += usize::from(old.api.send("POST", "/switchover", &request).status == 200);
            }
            _ => {}
        }
    }
    println!("{:>4} s  the harmless patch is out", began.elapsed().as_secs());
    assert_eq!((site.on(NEW_KERNEL), mishaps, site.pages()), (9, 2, vec![]));
    let restarts = site.safe_restarts();
    assert_eq!(site.run(NEW_KERNEL, (NEW_KERNEL, 5)).0, Some(0));
    assert_eq!(site.safe_restarts(), restarts, "a second run restarted a host");

    let (code, log) = site.run(HARMFUL_KERNEL, (HARMFUL_KERNEL, 100));
    assert!(code == Some(2) && log.contains("The gate fails"), "{log}");
    println!("{:>4} s  the harmful one stopped", began.elapsed().as_secs());
    assert!((1..=3).contains(&site.on(HARMFUL_KERNEL)));
    until("it pages", || !site.pages().is_empty());
    let (code, log) = site.run(HARMFUL_KERNEL, (NEW_KERNEL, 5));
    assert_eq!((code, site.on(NEW_KERNEL)), (Some(0), 9), "{log}");
    assert!(site.safe_restarts() > restarts && site.clusters.members.iter().all(Member::answers));
    assert_eq!(site.pages().len(), 1, "{:#?}", site.pages());
    println!("{:>4} s  it is rolled back", began.elapsed().as_secs());
}

#[test]
#[ignore = "needs root, Patroni and five minutes; `make test-play` runs it"]
fn a_fleet_of_one_cluster_finishes() {
    let site = Site::new(1);
    let (code, log) = site.run(NEW_KERNEL, (NEW_KERNEL, 5));
    assert_eq!((code, site.on(NEW_KERNEL), site.safe_restarts()), (Some(0), 3, 3), "{log}");
    assert_eq!(site.pages(), Vec::<String>::new());
}
