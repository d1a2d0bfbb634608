//! Forecasts and advice for simulated fleets that the demo does not have.

use std::f64::consts::TAU;

use patchwatch_proto::{Canaries, Count, Cpu, Histogram, Measurements, Network, Report, Syscalls};
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost, stream};
use patchwatch_tests::{DAY, HOUR, MINUTE, now};
use serde_json::Value;

use crate::assert_near;
use crate::rollouts::judged_rollout;

/// All that a rollout says of one cohort.
pub(crate) struct Cohort<'a> {
    pub(crate) impact: &'a Value,
    pub(crate) why: &'a Value,
    pub(crate) advice: Vec<&'a Value>,
}

impl<'a> Cohort<'a> {
    /// The cohort that has a label of this value.
    pub(crate) fn of(rollout: &'a Value, value: &str) -> Self {
        let own = |list: &str| -> Vec<_> {
            let has_value = |item: &&Value| {
                item["cohort"].as_object().unwrap().values().any(|own| own == value)
            };
            rollout[list].as_array().unwrap().iter().filter(has_value).collect()
        };
        let why = own("explanations").pop().unwrap_or(&Value::Null);
        Self { impact: own("impacts").pop().expect(value), why, advice: own("advice") }
    }

    #[track_caller]
    pub(crate) fn is(&self, verdict: &str, change_pct: f64, shape: Option<&str>, advice: &[&str]) {
        assert_eq!(
            (self.impact["verdict"].as_str(), self.impact["shape"].as_str()),
            (Some(verdict), shape),
            "{}",
            self.impact
        );
        assert_near(&self.impact["change_pct"], change_pct, 1.5);
        assert_eq!(self.advice.iter().map(|one| &one["kind"]).collect::<Vec<_>>(), advice);
    }

    #[track_caller]
    pub(crate) fn says(&self, words: &str) {
        assert!(self.why["text"].to_string().contains(words), "{}", self.why);
    }
}

pub(crate) fn names<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

/// A host whose CPU follows no law that the forecast assumes: it has an idle floor, grows faster than
/// its load, pays partly by the syscall and partly by the cycle, and has its own noise.
struct Server {
    host: SimulatedHost,
    /// At the peak, before the floor.
    work_pct: f64,
    floor_pct: f64,
    syscalls_per_request: f64,
    /// The share that the patch adds to the work.
    cost: f64,
    /// How busy each day is.
    days: [f64; 4],
}

const STEP: i64 = 15 * MINUTE;

impl Server {
    fn new(name: &str, kind: &str, [by_syscall, by_cycle]: [f64; 2]) -> Self {
        let mut host = SimulatedHost::new(name, kind, 300_000);
        let mut between = |low: f64, high: f64| low + (high - low) * host.rng.f64();
        let (work_pct, floor_pct, syscalls_per_request) =
            (between(35.0, 68.0), between(1.0, 6.0), between(8.0, 16.0));
        let cost =
            (by_syscall * syscalls_per_request / 12.0 + by_cycle) * (1.0 + 0.1 * host.normal());
        let days = [(); 4].map(|()| 1.0 + 0.01 * host.normal());
        Self { host, work_pct, floor_pct, syscalls_per_request, cost, days }
    }

    fn busy_pct(&self, load: f64, patched: bool) -> f64 {
        self.floor_pct
            + self.work_pct * load.powf(1.1) * (1.0 + if patched { self.cost } else { 0.0 })
    }

    /// Reports for three days, the last 14 hours of them patched if `kernel` is given.
    fn send(&mut self, collector: &Collector, kernel: Option<&str>) {
        let start = now() / HOUR * HOUR - 3 * DAY;
        let mut reports = Vec::new();
        for since in (0..3 * DAY).step_by(STEP as usize) {
            let patched = kernel.filter(|_| since >= 3 * DAY - 14 * HOUR);
            if let Some(kernel) = patched.filter(|_| since == 3 * DAY - 14 * HOUR) {
                self.host.install(kernel, 1.0 + self.cost);
                self.host.host.fingerprint.as_mut().unwrap().pti = Some(true);
            }
            let day = (1.0 + 0.4 * (TAU * (since as f64 / DAY as f64 - 0.6)).cos()) / 1.4;
            let load = day * self.days[(since / DAY) as usize] * (1.0 + 0.02 * self.host.normal());
            reports.push(self.report(start + since, load, patched.is_some()));
        }
        self.host.send(collector, &reports);
    }

    fn report(&mut self, time: i64, load: f64, patched: bool) -> Report {
        let (millis, ticks) = (STEP as u64, STEP as f64 / 1000.0);
        let busy = (self.busy_pct(load, patched) * (1.0 + 0.015 * self.host.normal())).min(100.0);
        let core = |cpu| Cpu {
            cpu,
            user: (busy * ticks) as u64,
            idle: ((100.0 - busy) * ticks) as u64,
            ..Cpu::default()
        };
        let requests = self.work_pct * load * millis as f64 * 2.0;
        let mut timings = Histogram::default();
        timings.record(
            (1000.0 * self.host.median_us * (1.0 + 0.01 * self.host.normal())) as u64,
            requests as u64,
        );
        let total = Some(Count::exact((requests * self.syscalls_per_request) as u64, millis));
        let measurements = Measurements {
            millis,
            cpus: vec![core(0), core(1)],
            streams: vec![stream("query", &timings)],
            syscalls: Some(Syscalls { total, classes: None }),
            network: Some(Network {
                millis,
                rx_packets: 2 * requests as u64,
                ..Network::default()
            }),
            ..Measurements::default()
        };
        self.host.report_of(time, measurements)
    }
}

fn judged(collector: &Collector, database: &Database, rollout: &str) -> Value {
    collector.await_rollups(database, true);
    database.sql("UPDATE rollouts SET revision = revision + 1");
    collector.get(&format!("rollouts/{rollout}"))
}

#[test]
fn after_the_first_wave_nine_forecasts_in_ten_are_within_three_points() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let costs = [[0.2, 0.0], [0.0, 0.2], [0.06, 0.06], [0.03, 0.01], [0.12, 0.04], [0.0, 0.0]];
    let mut waiting = Vec::new();
    for (kind, cost) in costs.into_iter().enumerate() {
        for number in 0..14 {
            let mut server =
                Server::new(&format!("db-{kind}-{number}"), &format!("type-{kind}"), cost);
            server.send(&collector, (number < 4).then_some(NEW_KERNEL));
            waiting.extend((number >= 4).then_some(server));
        }
    }
    let forecast = &judged(&collector, &database, NEW_KERNEL)["forecast"];
    let (mut near, mut covered) = (0, 0);
    for server in &waiting {
        let mut hosts = forecast["hosts"].as_array().unwrap().iter();
        let Some(found) = hosts.find(|found| found["host"] == server.host.name()) else { continue };
        let tomorrow = server.busy_pct(server.days[3], true);
        let [low, high] = [0, 1].map(|end| found["cpu"]["interval_pct"][end].as_f64().unwrap());
        near +=
            usize::from((found["cpu"]["forecast_pct"].as_f64().unwrap() - tomorrow).abs() <= 3.0);
        covered += usize::from((low..=high).contains(&tomorrow));
    }
    println!("of {} hosts: {near} within 3 points, {covered} inside their interval", waiting.len());
    assert!(10 * near >= 9 * waiting.len() && 10 * covered >= 8 * waiting.len());
    let whole = collector.get(&format!("rollouts/{NEW_KERNEL}/forecast"));
    assert_eq!(
        whole["hosts"].as_array().unwrap().len(),
        forecast["hosts"].as_array().unwrap().len()
    );
}

#[test]
fn a_healthy_fleet_gets_no_advice_and_an_unhealthy_one_its_own() {
    let (database, folder) = (Database::new(), tempfile::tempdir().unwrap());
    let file = folder.path().join("patchwatch.toml");
    std::fs::write(&file, format!("database_url = {:?}\n[prices]\nfull = 2.0\n", database.url))
        .unwrap();
    let collector = Collector::start_with(&["serve", "--config", file.to_str().unwrap()]);
    for (kind, cost) in [("healthy", 0.0), ("full", 0.25)] {
        for number in 0..8 {
            let mut server = Server::new(&format!("{kind}-{number}"), kind, [0.0, 0.0]);
            (server.cost, server.work_pct) = (cost, if cost > 0.0 { 73.0 } else { 60.0 });
            // Both types have every setting that would draw advice if the patch cost anything.
            let model = if number == 7 { "another CPU" } else { "one CPU" };
            let facts = [("nic.eth0.mtu", "1500"), ("pcid", "no"), ("cpu_model", model)];
            server.host.host.context.extend(facts.map(|(name, value)| (name.into(), value.into())));
            server.send(&collector, (number < 4).then_some("4.9.75"));
        }
    }
    let rollout = judged(&collector, &database, "4.9.75");
    let healthy = Cohort::of(&rollout, "healthy");
    assert!(healthy.advice.is_empty() && healthy.why.is_null(), "{rollout}");
    let full = Cohort::of(&rollout, "full");
    let kinds: Vec<_> = full.advice.iter().map(|advice| &advice["kind"]).collect();
    assert_eq!(kinds, ["scale_out", "raise_mtu", "enable_pcid", "upgrade_kernel"]);

    let forecast = &rollout["forecast"];
    let order = names(&forecast["hosts"], "instance_type");
    assert_eq!(order, ["healthy", "healthy", "healthy", "full", "full", "full"]);
    let refused: Vec<_> =
        forecast["refused"].as_array().unwrap().iter().map(|one| &one["hosts"][0]).collect();
    assert_eq!(refused, ["full-7", "healthy-7"]);
    // Eight hosts at about 95% are the work of nine at 85%.
    let capacity = &forecast["capacity"][0];
    assert_near(&capacity["extra_hosts"], 1.5, 0.5);
    assert_near(
        &capacity["extra_cost_per_month"],
        capacity["extra_hosts"].as_f64().unwrap() * 1460.0,
        0.0,
    );
    assert_eq!(forecast["capacity"][1]["extra_hosts"], 0);
}

#[test]
fn a_rollout_of_a_few_minutes_is_explained_by_its_syscalls() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let start = now() / MINUTE * MINUTE - 5 * MINUTE;
    for number in 0..4 {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "young", 1000);
        let mut syscall_ns = 100.0;
        let reports = (0..300).map(|second| {
            if number < 2 && second == 150 {
                host.install(NEW_KERNEL, 1.5);
                syscall_ns += 5000.0;
            }
            let mut report = host.report(start + second * 1000);
            report.measurements.as_mut().unwrap().canaries =
                Some(Canaries { syscall_ns: Some(syscall_ns), ..Canaries::default() });
            report
        });
        let reports: Vec<_> = reports.collect();
        host.send(&collector, &reports);
    }
    let rollout = judged_rollout(&collector, &database, NEW_KERNEL);
    let cohort = Cohort::of(&rollout, "young");
    assert_eq!(cohort.impact["verdict"], "regression");
    assert_near(&cohort.why["syscall_cost"]["added_us_per_syscall"], 5.0, 0.01);
    assert_near(&cohort.why["syscall_cost"]["explained_us"], 101.0, 1.0);
}
