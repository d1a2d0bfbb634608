//! What node_exporter's series say of each machine, window by window.

use std::collections::BTreeMap;

use patchwatch_analysis::label;
use patchwatch_proto::{Cpu, Fingerprint, Host, Measurements, limits};
use patchwatch_store::Labels;

use super::latency::MOST_SAMPLES;
use super::queries::Selector;
use super::settings::NewFollow;
use super::signals::{COUNTERS, GAUGES, Signals};
use crate::promql::{Matrix, NAME, Prometheus, QueryError, Steps, TYPE_LABELS, without_port};

pub(super) const UNAME: &str = "node_uname_info";
const BOOT_TIME: &str = "node_boot_time_seconds";
const CPU_TIME: &str = "node_cpu_seconds_total";
/// Each boot's time wavers with the clock by less than this many seconds.
const SAME_BOOT: f64 = 30.0;
const TICKS_A_SECOND: f64 = 100.0;

/// By machine, and then by the end of the window.
pub(super) type Nodes<'a> = BTreeMap<&'a str, BTreeMap<i64, Scraped<'a>>>;

/// The answers to this file's queries.
#[derive(Default)]
pub(super) struct NodeSeries {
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
        label: &str,
        machines: &[&str],
        steps: Steps,
    ) -> Result<Self, QueryError> {
        let mut read = Self::default();
        if machines.is_empty() {
            return Ok(read);
        }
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

    pub(super) fn by_machine(&self, label: &str) -> Nodes<'_> {
        let mut nodes = Nodes::new();
        for ((fact, _), matrix) in FACTS.iter().zip(&self.facts) {
            each(&mut nodes, label, matrix, |scraped, labels, time| {
                let flaw = labels
                    .get("codename")
                    .filter(|_| *fact == Fact::Flaw)
                    .map_or("", String::as_str);
                let known = scraped.facts.entry((*fact, flaw)).or_insert((time, labels));
                *known = if time > known.0 { (time, labels) } else { *known };
            });
        }
        for matrix in [&self.gauges, &self.counters] {
            each(&mut nodes, label, matrix, Scraped::add);
        }
        nodes
    }
}

fn each<'a>(
    nodes: &mut Nodes<'a>,
    label: &str,
    matrix: &'a Matrix,
    add: impl Fn(&mut Scraped<'a>, &'a Labels, f64),
) {
    for (labels, samples) in matrix {
        let Some(machine) = labels.get(label) else { continue };
        let windows = nodes.entry(without_port(machine)).or_default();
        for &(end, value) in samples.values.iter().filter(|(_, value)| value.is_finite()) {
            add(windows.entry(end).or_default(), labels, value);
        }
    }
}

impl<'a> Scraped<'a> {
    fn add(&mut self, labels: &'a Labels, value: f64) {
        let text = |name| labels.get(name).map_or("", String::as_str);
        match text(NAME) {
            BOOT_TIME => self.boot = Some(self.boot.map_or(value, |other| other.max(value))),
            CPU_TIME if value == 0.0 => {}
            CPU_TIME => self.add_cpu_time(labels, value),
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
        *ticks = (seconds * TICKS_A_SECOND).round() as u64;
    }

    /// Whether the machine was scraped after a time. Info series are repeated for a while after it is gone.
    pub(super) fn is_after(&self, millis: i64) -> bool {
        !self.cpus.is_empty()
            || self.facts.values().any(|(seconds, _)| seconds * 1e3 > millis as f64)
    }

    /// Of a window that is `millis` long. One with a reboot in it has none.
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
        let value = |fact: Fact, name: &str| {
            self.facts.get(&(fact, ""))?.1.get(name).map(|text| fitted(text))
        };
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
        let own = |given: &Option<String>, usual: &[&str]| match given {
            Some(name) => value(Fact::Uname, name),
            None => usual.iter().find_map(|name| value(Fact::Uname, name)),
        };
        let is_ec2 =
            value(Fact::Product, "system_vendor").is_some_and(|vendor| vendor == "Amazon EC2");
        let product = value(Fact::Product, "product_name").filter(|_| is_ec2);
        host.instance_type = own(&settings.instance_type_label, &TYPE_LABELS)
            .or(product)
            .or(host.instance_type.take());
        for (name, given) in
            [(label::ROLE, &settings.role_label), (label::CLUSTER, &settings.cluster_label)]
        {
            host.labels.extend(own(given, &[name]).map(|value| (name.into(), value)));
        }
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
