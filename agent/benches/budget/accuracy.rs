//! The sampling agent's figures against the truth, and its own CPU against node_exporter's.

use std::net::UdpSocket;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use patchwatch_proto::{Count, Histogram, Measurements, Report};
use rustix::process::Signal;

use crate::load::Load;
use crate::support::agent::{Agent, reporting};
use crate::support::collector::MockCollector;
use crate::support::{self, Process, free_port};
use crate::usage;

/// `with_reference` runs a second agent with its hooks always on. It knows all syscalls and
/// timings, but hides the bias that comes of the server being slower inside a window.
pub(crate) fn run(bursty: bool, seconds: u64, with_reference: bool) {
    let load = Load::redis();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        if bursty {
            scope.spawn(|| burst(&load.client, &done));
        }
        let measured = scope.spawn(|| measure(&load, seconds as usize / 10, with_reference)).join();
        done.store(true, Ordering::Relaxed);
        measured.unwrap();
    });
}

/// Lets the client run for 200 ms in every 2 s, at random.
fn burst(client: &Process, done: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(1);
    while !done.load(Ordering::Relaxed) {
        let before = random.u64(0..1800);
        for (signal, millis) in
            [(Signal::STOP, before), (Signal::CONT, 200), (Signal::STOP, 1800 - before)]
        {
            client.signal(signal);
            sleep(Duration::from_millis(millis));
        }
    }
}

fn measure(load: &Load, intervals: usize, with_reference: bool) {
    let exporter_address = format!("127.0.0.1:{}", free_port());
    let mut exporter = Command::new("prometheus-node-exporter");
    let exporter = Process::quiet(exporter.args(["--web.listen-address", &exporter_address]));
    let [collector, reference] = [(); 2].map(|()| MockCollector::start(None));
    let states = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let always_on = &format!("--overhead-budget off --no-canaries {}", load.watch());
    let _reference = with_reference
        .then(|| Agent::start(&mut reporting(&reference.url, states[1].path(), always_on)));
    let flags = format!(
        "--statsd 127.0.0.1:0 --metrics-listen 127.0.0.1:0 {} {}",
        load.watch(),
        load.probe
    );
    let agent = Agent::start(&mut reporting(&collector.url, states[0].path(), &flags));
    let (statsd, timers) =
        (agent.logged("receiving StatsD on "), UdpSocket::bind("127.0.0.1:0").unwrap());
    let get = |url: &str| ureq::get(url).call().unwrap().body_mut().read_to_string().unwrap();
    let [agent_pid, exporter_pid, redis] =
        [&agent.process, &exporter, &load.server.process].map(|p| p.0.id());

    // A snapshot as each report arrives. The first interval is left out, as it begins exact.
    let (mut snapshots, mut threads, mut most_resident) = (Vec::new(), Vec::new(), 0.0_f64);
    let began = Instant::now();
    for count in 1..=intervals + 1 {
        sleep(Duration::from_millis(10_000 * count as u64 - 200).saturating_sub(began.elapsed()));
        collector.wait_for(count);
        let transfers = ["syscr", "syscw"].map(|key| usage::number(redis, "io", key).unwrap());
        let truth =
            [began.elapsed().as_secs_f64(), commands(load.server.port), transfers.iter().sum()];
        get(&format!("http://{exporter_address}/metrics"));
        threads.push(usage::cpu_by_thread(agent_pid));
        let own_cpu = usage::cpu(agent_pid) - threads[count - 1]["probe"];
        snapshots.push([truth[0], truth[1], truth[2], own_cpu, usage::cpu(exporter_pid)]);
        most_resident = most_resident.max(usage::megabytes(agent_pid, "VmHWM"));
        let lines = (0..40).map(|n| format!("stream{}:{}|ms\n", n % 4, 0.1 + fastrand::f64()));
        timers.send_to(lines.collect::<String>().as_bytes(), &statsd).unwrap();
    }
    let [elapsed, requests, transfers, own_cpu, exporter_cpu] =
        std::array::from_fn(|at| snapshots[intervals][at] - snapshots[0][at]);

    let sampled = Totals::of(&collector.reports()[1..=intervals]);
    let compare = |what: &str, estimate: f64, truth: f64| {
        println!(
            "{what}: {estimate:.1} against {truth:.1}, {:+.2}%",
            100.0 * (estimate / truth - 1.0)
        );
    };
    println!(
        "{} of {intervals} reports were estimates; at most {} databases",
        sampled.estimates, sampled.databases
    );
    compare("requests a second", sampled.requests, requests / elapsed);
    compare("Redis's reads and writes a second", sampled.transfers, transfers / elapsed);
    if with_reference {
        let exact = Totals::of(&reference.wait_for(intervals + 1)[1..=intervals]);
        compare("Redis's syscalls a second", sampled.syscalls, exact.syscalls);
        compare("the host's syscalls a second", sampled.host_syscalls, exact.host_syscalls);
        for (what, quantile) in [("p50, us", 0.5), ("p99, us", 0.99)] {
            let [estimate, truth] =
                [&sampled, &exact].map(|t| t.latency.quantile_us(quantile).unwrap());
            compare(what, estimate, truth);
        }
        let relative = sampled.count_variance.sqrt() / sampled.latency.count() as f64;
        println!("standard error of the timings' count: {:.1}%", 100.0 * relative);
    }
    let each = |seconds: f64| 1e3 * seconds / intervals as f64;
    let mut spent =
        Vec::from_iter(snapshots.windows(2).map(|pair| 1e3 * (pair[1][3] - pair[0][3])));
    spent.sort_by(f64::total_cmp);
    println!("agent without its probe: {:.2} ms of CPU in 10 s; each: {spent:.1?}", each(own_cpu));
    println!(
        "node_exporter: {:.2} ms a scrape; the agent takes {:.2} of that",
        each(exporter_cpu),
        own_cpu / exporter_cpu
    );
    for (thread, seconds) in &threads[intervals] {
        println!(
            "  thread {thread}: {:.2} ms",
            each(seconds - threads[0].get(thread).unwrap_or(&0.0))
        );
    }
    println!(
        "peak resident: agent {most_resident:.2} MB, node_exporter {:.2} MB",
        usage::megabytes(exporter_pid, "VmHWM")
    );
    let metrics = get(&agent.logged("metrics at "));
    let of_note = |line: &&str| {
        !line.starts_with('#') && (line.contains("duty") || line.contains("sampler_seconds"))
    };
    metrics.lines().filter(of_note).for_each(|line| println!("  {line}"));
}

/// Redis's own count.
fn commands(port: u16) -> f64 {
    let info =
        support::run(Command::new("redis-cli").args(["-p", &port.to_string(), "info", "stats"]));
    let count = info.lines().find_map(|line| line.strip_prefix("total_commands_processed:"));
    count.unwrap().trim().parse().unwrap()
}

/// Rates over many reports, a second.
#[derive(Default)]
struct Totals {
    requests: f64,
    transfers: f64,
    syscalls: f64,
    host_syscalls: f64,
    latency: Histogram,
    count_variance: f64,
    estimates: usize,
    databases: usize,
}

impl Totals {
    fn of(reports: &[Report]) -> Self {
        let mut totals = Self::default();
        let rate =
            |count: Option<Count>| count.unwrap().per_second().unwrap() / reports.len() as f64;
        for Measurements { databases, streams, syscalls, .. } in
            reports.iter().flat_map(|r| &r.measurements)
        {
            let redis = databases.iter().find(|database| database.name == "watched").unwrap();
            let (total, classes) =
                redis.syscalls.map(|calls| (calls.total.unwrap(), calls.classes.unwrap())).unwrap();
            totals.requests += rate(redis.requests);
            totals.transfers +=
                rate(Some(Count::exact(classes.read + classes.write, total.millis)));
            totals.syscalls += rate(Some(total));
            totals.host_syscalls += rate(syscalls.unwrap().total);
            totals.estimates += usize::from(total.standard_error.is_some());
            totals.databases = totals.databases.max(databases.len());
            for stream in streams.iter().filter(|stream| stream.name == "watched") {
                totals.latency.merge_encoded(&stream.histogram).unwrap();
                totals.count_variance += f64::from(stream.standard_error.unwrap_or(0.0)).powi(2);
            }
        }
        totals
    }
}
