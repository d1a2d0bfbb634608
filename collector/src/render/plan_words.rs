//! What a plan says in words, in a terminal and on a page alike.

use std::collections::BTreeMap;

use patchwatch_plan::{Next, Outlook, Step};
use patchwatch_service::rollouts::steer::Started;
use patchwatch_service::rollouts::{Floor, HostFloor, Plan};

use super::words::{self, NONE};

const NAMES_SHOWN: usize = 8;
/// A floor lists this many of the hosts that would pay most.
pub(super) const FLOORS_SHOWN: usize = 10;
pub(super) const FLOOR_COLUMNS: [&str; 4] =
    ["host", "added cores", "added per request", "of its latency"];

pub(super) fn summary(plan: &Plan) -> String {
    let hosts = plan.waves.iter().map(|wave| wave.hosts.len()).sum();
    match hosts {
        0 if plan.rollout.is_some() => {
            "Every host has this patch. For the next one, plan a new rollout.".into()
        }
        0 => "There is no host to patch. Start an agent, or remove a filter.".into(),
        _ => format!(
            "{}{} in {}, for a gate at {}%.",
            words::count(hosts, "host"),
            if plan.simulated { ", all simulated," } else { "" },
            words::count(plan.waves.len(), "wave"),
            plan.max_change_pct
        ),
    }
}

pub(super) fn next_title(next: &Next) -> &'static str {
    match next.decision {
        Step::Go => "Go",
        Step::Wait => "Wait",
        Step::Stop => "Stopped",
        Step::Done => "Done",
    }
}

pub(super) fn next(next: &Next) -> Vec<String> {
    let mut lines =
        Vec::from_iter((!next.hosts.is_empty()).then(|| format!("Next: {}.", names(&next.hosts))));
    lines.push(next.reason.clone());
    let finish = next.expected_finish.map(words::stamp);
    lines.extend(
        finish.map(|time| format!("If the patch is harmless, it should finish by {time} UTC.")),
    );
    lines.extend(next.is_late.then(|| "It will miss its deadline.".into()));
    lines
}

pub(super) fn started(started: &Started) -> Vec<String> {
    let mut lines = outline(started);
    lines.extend(started.leases.iter().take(NAMES_SHOWN).map(|lease| lease.state.clone()));
    lines.extend(by_reason("Held", &started.held));
    lines
}

/// All but the hosts that are away or held.
pub(super) fn outline(started: &Started) -> Vec<String> {
    let mut lines = next(started.step());
    let (done, all) = (started.total - started.waiting.len(), words::count(started.total, "host"));
    let level = if started.back.is_some() { "without the patch" } else { "patched" };
    let simulated = if started.simulated { ", all simulated" } else { "" };
    lines.push(format!("{} of {all} {level}{simulated}.", words::grouped(done)));
    lines.extend(
        started
            .terms
            .max_change_pct
            .map(|pct| format!("It was started with its own limit of {pct}%.")),
    );
    if !started.by_rule.is_empty() {
        lines.push(format!(
            "These go by your rule, and may cause downtime: {}.",
            names(&started.by_rule)
        ));
    }
    lines.extend(by_reason("Left out", &started.left_out));
    lines
}

fn by_reason(lead: &str, whys: &BTreeMap<String, String>) -> Vec<String> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    whys.iter().for_each(|(host, why)| hosts.entry(why).or_default().push(host.clone()));
    let each = hosts.iter().map(|(why, hosts)| format!("{lead}: {} ({why}).", names(hosts)));
    each.take(NAMES_SHOWN).collect()
}

pub(super) fn names(hosts: &[String]) -> String {
    words::list(hosts, NAMES_SHOWN, hosts.len())
}

pub(super) fn judged_on(outlook: &Outlook) -> String {
    outlook
        .metric
        .as_deref()
        .map_or(NONE.into(), |name| words::metric(name, outlook.stream.as_deref()))
}

pub(super) fn floor(floor: &Floor) -> Vec<String> {
    let Floor { like, rollout, .. } = floor;
    let nanos = |added: f64| words::amount(added, Some("ns"));
    let switch = floor
        .added_ns_per_context_switch
        .map(|added| format!(", and {} to a context switch beyond its own syscalls", nanos(added)));
    let mut lines = vec![
        format!(
            "On {like}, {rollout} added {} to a syscall{}.",
            nanos(floor.added_ns_per_syscall),
            switch.unwrap_or_default()
        ),
        "This is a floor: real work also pays for colder caches, and other CPUs pay other prices."
            .into(),
    ];
    lines.extend(floor.shortfalls.iter().map(|one| {
        let [least, measured] =
            [one.floor_us, one.measured_us].map(|us| words::amount(us, Some("us")));
        format!(
            "{} cost {} {measured} per request, where its syscalls' floor was {least}.",
            one.rollout, one.cohort
        )
    }));
    if floor.shortfalls.is_empty() {
        lines.push("No rollout in this fleet shows yet how far such a floor falls short.".into());
    }
    if !floor.unmeasured.is_empty() {
        lines.push(format!(
            "No floor, since they count no syscalls: {}.",
            words::some_among(&floor.unmeasured, floor.unmeasured.len())
        ));
    }
    lines
}

pub(super) fn floor_row(one: &HostFloor) -> [String; 4] {
    [
        one.host.clone(),
        format!("{:.3}", one.added_cores),
        one.added_us_per_request.map_or(NONE.into(), |us| words::amount(us, Some("us"))),
        one.latency_pct.map_or(NONE.into(), words::percent),
    ]
}
