//! Writing a release's fixtures, from simulated hosts and a real agent on a captured host's files.

use std::path::Path;
use std::process::Command;

use patchwatch_proto::{
    Buckets, Canaries, Count, Database as Watched, Disk, Network, Pressure, Report, SyscallClasses,
    Syscalls,
};
use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::{Database, postgres_program};
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::process::{Signal, free_port};
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{HOUR, MINUTE, now, rfc3339, until};
use prost::Message;
use serde_json::{Map, Value, json};

use super::{all_flags, collector, fixtures};

pub(super) const BATCH_REPORTS: i64 = 3;
pub(super) const SPOOL_HOST: &str = "spooled";

/// Fields that change with the clock, or that a later release may correct.
const UNSTABLE_FIELDS: [&str; 8] = [
    "silent",
    "warnings",
    "silenced_until",
    "updated_at",
    "step_seconds",
    "gate",
    "next_step",
    "text",
];

#[test]
#[ignore = "run it once for a release that changes a format; docs/architecture.md says how"]
fn this_release() {
    let folder = fixtures().join(env!("CARGO_PKG_VERSION"));
    std::fs::create_dir_all(fixtures()).unwrap();
    std::fs::create_dir(&folder).expect("a release is pinned only once");
    let database = Database::own(&[]);
    let mut collector = collector(&database);
    write_json(&folder.join("openapi.json"), &collector.get("openapi.json"));
    std::fs::write(folder.join("flags.txt"), all_flags().join("\n") + "\n").unwrap();
    let start = now() / HOUR * HOUR - 9 * HOUR;
    let range = format!("from={}&to={}", rfc3339(start), rfc3339(start + 8 * HOUR));

    let mut host = SimulatedHost::new("wire", "wire.large", 10_000);
    host.has_signals = true;
    let reports: Vec<_> =
        (0..BATCH_REPORTS).map(|n| with_every_field(host.report(start + n * 10_000))).collect();
    std::fs::write(folder.join("batch.pb"), host.batch(&reports).encode_to_vec()).unwrap();
    host.send(&collector, &reports);
    let minute = format!("from={}&to={}", rfc3339(start), rfc3339(start + MINUTE));
    let routes = ["latency", "cpus", "series"].map(|route| format!("hosts/wire/{route}?{minute}"));
    write_answers(&folder.join("batch-answers.json"), &collector, &routes);

    fill(&collector, &database, start);
    let token = collector.cli(&["token", "create", "fixture", "--scope", "read"]);
    std::fs::write(folder.join("read-token.txt"), token.ok()).unwrap();
    let lists = [
        "hosts",
        "hosts/db-0/events",
        "tokens",
        "webhooks",
        "webhooks/1/deliveries",
        "policy",
        "rollouts/declared/timeline",
        "rollouts/6.1.0-60/timeline",
    ]
    .map(String::from);
    let ranges = [
        "hosts/db-0/latency",
        "hosts/db-0/cpus",
        "hosts/db-0/steps",
        "instance-types/i3.xlarge/latency",
    ];
    let routes = [&lists[..], &ranges.map(|route| format!("{route}?{range}"))].concat();
    write_answers(&folder.join("database-answers.json"), &collector, &routes);
    collector.process.stop(Signal::SIGTERM);
    let mut dump = Command::new(postgres_program("pg_dump"));
    run(dump.args(["--format=custom", &database.url, "--file"]).arg(folder.join("database.dump")))
        .ok();
    spool(&folder);
}

fn with_every_field(mut report: Report) -> Report {
    let (sums, count) =
        (report.measurements.as_mut().unwrap(), |count| Some(Count::exact(count, 10_000)));
    let classes =
        Some(SyscallClasses::from_counts([1, 2, 3, 4, 5, 6, 7, 8].map(|share| share * 1000)));
    sums.syscalls = Some(Syscalls { total: count(36_000), classes });
    sums.streams[0].source = "server".into();
    (sums.streams[0].errors, sums.streams[0].timeouts) = (3, 4);
    (sums.streams[0].set_aside, sums.oom_kills) = (Some(5), Some(1));
    sums.streams[0].buckets =
        Some(Buckets { ratio: 1.25, lowest_us: Some(1.0), highest_us: Some(1e7) });
    sums.databases = vec![Watched {
        replicating: Some(true),
        replication_lag_ms: Some(12.0),
        stopped_ms: None,
        restarts: Some(1),
        name: "query".into(),
        cpu_us: count(900_000),
        requests: count(20_000),
        syscalls: sums.syscalls,
    }];
    sums.disks = vec![Disk {
        name: "sda".into(),
        millis: 10_000,
        reads: 100,
        writes: 50,
        read_ms: 30,
        write_ms: 45,
        flushes: Some(20),
        flush_ms: Some(25),
    }];
    sums.network = Some(Network {
        millis: 10_000,
        rx_packets: 7000,
        tx_packets: 6000,
        rx_bytes: 1 << 20,
        tx_bytes: 1 << 21,
    });
    sums.pressure =
        Some(Pressure { cpu: count(100_000), io: count(200_000), memory: count(300_000) });
    let [syscall_ns, vm_exit_ns, context_switch_ns, arithmetic_ns] =
        [90.0, 1200.0, 2400.0, 100.0].map(Some);
    sums.canaries = Some(Canaries { syscall_ns, vm_exit_ns, context_switch_ns, arithmetic_ns });
    (sums.cpus[0].network_softirqs, sums.cpus[0].busiest_second_pct) = (Some(500), Some(77));
    Report { profile: Some(crate::profiles::profile(20)), ..report }
}

/// Something in every tier, and a rollout with its steps, its alert and its delivery.
fn fill(collector: &Collector, database: &Database, start: i64) {
    let receiver = Receiver::register(collector, &[]);
    for number in 0..3 {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "i3.xlarge", 300_000);
        (host.requests_per_second, host.has_signals) = (0.2, true);
        let mut reports = host.reports(start, start + 4 * HOUR);
        if number < 2 {
            host.install(NEW_KERNEL, 2.0);
        }
        reports.extend(host.reports(start + 4 * HOUR, start + 8 * HOUR));
        host.send(collector, &reports);
    }
    collector.await_rollups(database, true);
    let point = |night: i64| {
        let (value, patch) = if night < 10 { (100.0, "base") } else { (130.0, "imported-patch") };
        json!({"time": rfc3339(1_514_764_800_000 + night * 24 * HOUR), "value": value + (night * 7 % 5) as f64 / 4.0, "patch": patch})
    };
    let series = json!({"labels": {"host": "bench"}, "metric": "runtime", "points": (0..20).map(point).collect::<Vec<_>>()});
    collector.post("imports", json!({"series": [series]}));
    collector.cli(&["mark", "declared", "--at", "2017-06-01"]).ok();
    collector
        .cli(&["policy", "set", "--max-change", "4", "--floor-us", "20", "--where", "role=replica"])
        .ok();
    collector.cli(&["accept", "declared", "--up-to", "9", "--reason", "It is exploited"]).ok();
    collector
        .cli(&["waive", "declared", "--check", "disk", "--for", "1d", "--reason", "A known backup"])
        .ok();
    collector.cli(&["start", "6.1.0-60", "--first", "host=db-2"]).ok();
    collector.cli(&["pause", "6.1.0-60", "--reason", "It is a holiday"]).ok();
    collector.cli(&["note", "declared", "Asked the vendor"]).ok();
    database.sql("UPDATE rollouts SET revision = revision + 1");
    collector.get(&format!("rollouts/{NEW_KERNEL}"));
    receiver.wait_for("an alert", |_| true);
    until("it is logged", || {
        database.number("SELECT count(*) FROM deliveries WHERE state = 'delivered'") > 0
    });
    // A restored copy must keep its verdicts, and send nothing to a port that is no longer ours.
    database.sql(
        "UPDATE webhooks SET disabled = true; DELETE FROM deliveries WHERE state = 'pending';
         UPDATE rollouts SET active_at = now() - interval '15 days'",
    );
}

fn spool(folder: &Path) {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../agent/fixtures/hosts/6.1-default");
    let nobody = format!("http://127.0.0.1:{}", free_port());
    let mut agent = Agent::start(SPOOL_HOST, &nobody, &["--interval", "200ms", "--root", root]);
    until("it has spooled some reports", || agent.spooled().len() >= 5);
    agent.process.stop(Signal::SIGTERM);
    let sequences: String =
        agent.spooled().iter().map(|sequence| format!("{sequence}\n")).collect();
    std::fs::write(folder.join("spooled.txt"), sequences).unwrap();
    run(Command::new("cp").arg("-RT").arg(agent.state()).arg(folder.join("agent-state"))).ok();
}

fn write_answers(file: &Path, collector: &Collector, routes: &[String]) {
    let answers = routes.iter().map(|route| (route.clone(), stable_fields(collector.get(route))));
    write_json(file, &Value::Object(answers.collect()));
}

fn stable_fields(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(stable_fields).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, value)| {
                !UNSTABLE_FIELDS.contains(&name.as_str())
                    && value != "reporting"
                    && value != "silent"
            });
            Value::Object(
                kept.map(|(name, value)| (name, stable_fields(value))).collect::<Map<_, _>>(),
            )
        }
        other => other,
    }
}

fn write_json(file: &Path, value: &Value) {
    std::fs::write(file, format!("{value:#}\n")).unwrap();
}
