//! What node_exporter's series say of each machine, window by window.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::label;
use patchwatch_proto::{Cpu, Fingerprint, Host, Measurements, limits};
use patchwatch_store::Labels;

use super::inventory::{SAID_CLUSTER, SAID_ROLE, UNAME, named};
use super::latency::MOST_SAMPLES;
use super::members::Member;
use super::queries::Selector;
use super::settings::NewFollow;
use super::signals::{
    COUNTERS, GAUGES, HAD_RECEIVER, LABELLED_RECEIVER, RECEIVER, STREAMING, Signals,
};
use crate::promql::{
    Machines, Matrix, NAME, Prometheus, QueryError, Steps, instance_type, own_label,
};

const BOOT_TIME: &str = "node_boot_time_seconds";
const CPU_TIME: &str = "node_cpu_seconds_total";
/// Boot times within this many seconds are the same boot, since the reported time drifts with the clock.
const SAME_BOOT: f64 = 30.0;
const TICKS_PER_SECOND: f64 = 100.0;

/// By machine, and then by the end of the window.
pub(super) type Nodes<'a> = BTreeMap<&'a str, BTreeMap<i64, Scraped<'a>>>;

/// The answers to this file's queries.
#[derive(Default)]
pub(super) struct NodeSeries {
    /// The machines that were asked about.
    ids: BTreeSet<String>,
    /// For each info series, the time of its latest sample at each step.
    facts: Vec<Matrix>,
    /// The counters hold their rise in each window.
    counters: Matrix,
    gauges: Matrix,
}

#[derive(Default)]
pub(super) struct Scraped<'a> {
    /// The latest of each kind of info series, and of each flaw, with the time of its sample. The
    /// series of an old kernel can linger beside the new one's for five minutes.
    facts: BTreeMap<(Fact, &'a str), (f64, &'a Labels)>,
    boot: Option<f64>,
    cpus: BTreeMap<u32, Cpu>,
    signals: Signals<'a>,
    member: Member<'a>,
    was_reset: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fact {
    Uname,
    Flaw,
    Microcode,
    Product,
}

const FACTS: [(Fact, &str); 4] = [
    (Fact::Uname, UNAME),
    (Fact::Flaw, "node_cpu_vulnerabilities_info"),
    (Fact::Microcode, "node_cpu_info"),
    (Fact::Product, "node_dmi_info"),
];

impl NodeSeries {
    pub(super) async fn read(
        server: &mut Prometheus,
        known: &Machines<'_>,
        targets: &[&str],
        steps: Steps,
    ) -> Result<Self, QueryError> {
        let ids = targets.iter().filter_map(|target| Some(known.find(target)?.id.into())).collect();
        let mut read = Self { ids, ..Self::default() };
        let machines = Vec::from_iter(read.ids.iter().flat_map(|id| known.addresses(id)));
        if machines.is_empty() {
            return Ok(read);
        }
        let label = &server.spell(known.label).await?;
        let series =
            |name: &str| Selector::named(name).of_hosts(label, machines.iter().copied()).text("");
        let mut ask = async |query: String| server.range(&query, steps, MOST_SAMPLES, |_| {}).await;
        for (fact, name) in FACTS {
            let times = format!("timestamp({})", series(name));
            read.facts.push(
                ask(if fact == Fact::Microcode {
                    format!("max by ({label}, microcode) ({times})")
                } else {
                    times
                })
                .await?,
            );
        }
        let matching = |first: &str, others: &str| {
            let named = Selector::named("").and(&format!("{NAME}=~\"{first}|{others}\""));
            named.of_hosts(label, machines.iter().copied()).text("")
        };
        read.gauges = ask(matching(BOOT_TIME, GAUGES)).await?;
        if read
            .gauges
            .keys()
            .any(|labels| labels.get(NAME).is_some_and(|name| name == "pg_replication_is_replica"))
        {
            let is_collected = Selector::named("pg_scrape_collector_success")
                .and(r#"collector="stat_wal_receiver""#)
                .of_hosts(label, machines.iter().copied())
                .text("");
            let had = format!("count_over_time({}[6h]) or {is_collected} == 1", series(RECEIVER));
            read.gauges.extend(named(HAD_RECEIVER, ask(had).await?));
        }
        // These are most of the series. Subtracting here costs far less than it would cost Prometheus.
        let from_earlier = Steps { first: steps.first - steps.step, ..steps };
        read.counters =
            server.range(&matching(CPU_TIME, COUNTERS), from_earlier, MOST_SAMPLES, |_| {}).await?;
        for samples in read.counters.values_mut() {
            let change = |pair: &[(i64, f64)]| (pair[1].0, pair[1].1 - pair[0].1);
            let neighbours =
                samples.values.windows(2).filter(|pair| pair[1].0 - pair[0].0 == steps.step);
            samples.values = neighbours.map(change).collect();
        }
        Ok(read)
    }

    /// `said` has the answers to the user's queries.
    pub(super) fn by_machine<'a>(&'a self, machines: &Machines<'a>, said: &'a Matrix) -> Nodes<'a> {
        let mut nodes = Nodes::new();
        let mut each = |matrix: &'a Matrix, add: &dyn Fn(&mut Scraped<'a>, &'a Labels, f64)| {
            for (labels, samples) in matrix {
                let Some(id) = machines.of(labels).filter(|id| self.ids.contains(*id)) else {
                    continue;
                };
                let windows = nodes.entry(id).or_default();
                for &(end, value) in samples.values.iter().filter(|(_, value)| value.is_finite()) {
                    add(windows.entry(end).or_default(), labels, value);
                }
            }
        };
        for ((fact, _), matrix) in FACTS.iter().zip(&self.facts) {
            each(matrix, &|scraped, labels, time| scraped.add_fact(*fact, labels, time));
        }
        for matrix in [&self.gauges, &self.counters, said] {
            each(matrix, &Scraped::add);
        }
        nodes
    }
}

impl<'a> Scraped<'a> {
    fn add_fact(&mut self, fact: Fact, labels: &'a Labels, time: f64) {
        let flaw = labels.get("codename").filter(|_| fact == Fact::Flaw).map_or("", String::as_str);
        let known = self.facts.entry((fact, flaw)).or_insert((time, labels));
        *known = if time > known.0 { (time, labels) } else { *known };
        if fact == Fact::Uname {
            self.member.targets = vec![known.1];
        }
    }

    fn add(&mut self, labels: &'a Labels, value: f64) {
        let text = |name| labels.get(name).map_or("", String::as_str);
        match text(NAME) {
            BOOT_TIME => self.boot = Some(self.boot.map_or(value, |other| other.max(value))),
            CPU_TIME if value == 0.0 => {}
            CPU_TIME => self.add_cpu_time(labels, value),
            SAID_ROLE => {
                self.member.said_role = Some(if value == 0.0 { "primary" } else { "replica" })
            }
            SAID_CLUSTER => {
                self.member.said_cluster = labels.get(label::CLUSTER).map(String::as_str)
            }
            name @ ("pg_up" | "mysql_up" | "redis_up") => {
                self.member.targets.push(labels);
                self.signals.add(name, "", value);
            }
            LABELLED_RECEIVER => {
                let streams = own_label(labels, "status") == Some("streaming");
                self.signals.add(RECEIVER, "", if streams { STREAMING } else { 0.0 })
            }
            name @ "redis_instance_info" => {
                self.signals.add(name, own_label(labels, "role").unwrap_or_default(), value)
            }
            name => self.signals.add(name, text("device"), value),
        }
    }

    fn add_cpu_time(&mut self, labels: &Labels, seconds: f64) {
        // iowait may go back a little. More than that is a reboot.
        self.was_reset |= seconds < -1.0;
        let number = labels.get("cpu").and_then(|text| text.trim_start_matches("cpu").parse().ok());
        let Some(cpu) = number.filter(|cpu| (*cpu as usize) < limits::CPUS) else { return };
        let core = self.cpus.entry(cpu).or_insert(Cpu { cpu, steal: Some(0), ..Cpu::default() });
        let ticks = match labels.get("mode").map_or("", String::as_str) {
            "user" => &mut core.user,
            "nice" => &mut core.nice,
            "system" => &mut core.system,
            "idle" => &mut core.idle,
            "iowait" => &mut core.iowait,
            "irq" => &mut core.irq,
            "softirq" => &mut core.softirq,
            "steal" => core.steal.get_or_insert(0),
            _ => return,
        };
        *ticks = (seconds * TICKS_PER_SECOND).round() as u64;
    }

    /// Whether the machine was scraped after a time. Info series are repeated for a while after it is gone.
    pub(super) fn is_after(&self, millis: i64) -> bool {
        !self.cpus.is_empty()
            || self.facts.values().any(|(seconds, _)| seconds * 1e3 > millis as f64)
    }

    /// Whether node_exporter is gone, or an exporter cannot reach its database.
    pub(super) fn is_down(&self) -> bool {
        !self.facts.contains_key(&(Fact::Uname, "")) || self.signals.has_database_down()
    }

    pub(super) fn has_stopped_replicating(&self) -> bool {
        self.signals.databases().iter().any(|database| database.replicating == Some(false))
    }

    /// The measurements of a window that is `millis` long. `None` if the machine rebooted during it.
    pub(super) fn measurements(&self, millis: u64) -> Option<Measurements> {
        let cpus = self.cpus.values().copied().collect();
        (!self.was_reset).then(|| Measurements { cpus, ..self.signals.measurements(millis) })
    }

    /// Brings a host's description up to date. What is not known here stays as it was.
    pub(super) fn describe(&self, host: &mut Host, settings: &NewFollow) {
        let last_boot = host.boot_id.parse::<f64>().ok();
        if let Some(boot) =
            self.boot.filter(|boot| last_boot.is_none_or(|last| (boot - last).abs() > SAME_BOOT))
        {
            host.boot_id = format!("{boot:.0}");
        }
        self.member.describe(host, self.signals.role(), settings);
        let value =
            |fact: Fact, name: &str| own_label(self.facts.get(&(fact, ""))?.1, name).map(fitted);
        let Some(kernel) = value(Fact::Uname, "release") else { return };
        let flaws =
            self.facts.iter().filter(|((fact, _), _)| *fact == Fact::Flaw).take(limits::ENTRIES);
        let mitigations: BTreeMap<_, _> =
            flaws.map(|((_, flaw), (_, labels))| (fitted(flaw), flaw_text(labels))).collect();
        host.fingerprint = Some(Fingerprint {
            kernel: Some(kernel),
            kernel_build: value(Fact::Uname, "version"),
            microcode: value(Fact::Microcode, "microcode"),
            pti: mitigations.get("meltdown").map(|text| text.contains("PTI")),
            mitigations,
            scraped: true,
            ..Fingerprint::default()
        });
        let is_ec2 =
            value(Fact::Product, "system_vendor").is_some_and(|vendor| vendor == "Amazon EC2");
        let product = value(Fact::Product, "product_name").filter(|_| is_ec2);
        let given = settings.instance_type_label.as_deref();
        let labelled = self.member.targets.iter().find_map(|labels| instance_type(labels, given));
        host.instance_type = labelled.map(fitted).or(product).or(host.instance_type.take());
    }
}

/// node_exporter splits the kernel's line into a state and the rest.
fn flaw_text(labels: &Labels) -> String {
    let state = match labels.get("state").map_or("", String::as_str) {
        "not affected" => "Not affected",
        "vulnerable" => "Vulnerable",
        "mitigation" => "Mitigation",
        _ => "Unknown",
    };
    fitted(&labels.get("mitigation").map_or(state.into(), |rest| format!("{state}: {rest}")))
}

fn fitted(text: &str) -> String {
    text[..text.floor_char_boundary(limits::NAME_BYTES)].replace(char::is_control, " ")
}
