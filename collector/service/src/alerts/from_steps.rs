//! Gathering hosts' steps into one finding for each instance type and cause.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{CPU_BUSY, LATENCY_MEAN, LATENCY_P50, fleet_wide, label, median};
use patchwatch_proto::Source;
use patchwatch_store::{HostFilter, StepRow, Store};
use patchwatch_summary::{HostMetric, StreamKey};

use super::finding::{AlertKind, Finding};
use crate::Result;
use crate::measurements::unit_of;
use crate::policy::Allowed;
use crate::steps::{self, AttributedStep, TOGETHER, as_step};

/// A syscall benchmark that moves by less than this is within its own noise.
const CANARY_NOISE_PCT: f64 = 10.0;
const OTHER_SERIES_SHOWN: usize = 5;

pub(super) async fn findings(
    store: &Store,
    allowed: &BTreeMap<&str, Allowed>,
) -> Result<Vec<Finding>> {
    let mut groups = BTreeMap::<_, Vec<AttributedStep>>::new();
    for one in steps::alerting(store).await? {
        if one
            .rollout
            .as_deref()
            .and_then(|id| allowed.get(id))
            .is_some_and(|allowed| one.is_within(allowed))
        {
            continue;
        }
        // CPU rises for many harmless reasons, so its steps alert only near a patch.
        if one.row.step.metric != CPU_BUSY || one.rollout.is_some() {
            groups
                .entry((one.row.instance_type.clone(), one.rollout.clone()))
                .or_default()
                .push(one);
        }
    }
    let mut sizes = BTreeMap::<_, usize>::new();
    if groups.iter().any(|((_, rollout), rows)| rollout.is_none() && rows.len() > 1) {
        for host in store.hosts(&HostFilter::default()).await? {
            *sizes.entry(host.instance_type).or_default() += usize::from(!host.retired);
        }
    }
    let finding = |((kind, _), rows): (&(Option<String>, _), &Vec<AttributedStep>)| {
        finding(rows, sizes.get(kind).copied().unwrap_or(usize::MAX))
    };
    Ok(groups.iter().filter_map(finding).collect())
}

/// `all` are in time order, and share an instance type and a rollout.
fn finding(all: &[AttributedStep], cohort_hosts: usize) -> Option<Finding> {
    let AttributedStep { row: first, rollout, .. } = all.first()?;
    let rows = || all.iter().map(|one| &one.row);
    let mut series = BTreeMap::<_, Vec<&StepRow>>::new();
    for row in rows() {
        series.entry((&row.step.metric, &row.step.stream)).or_default().push(row);
    }
    // The median before the tail, more hosts before fewer, and what clients see before the rest.
    let mut series: Vec<_> = series.into_values().collect();
    series.sort_by_key(|rows| {
        let step = &rows[0].step;
        let source = StreamKey::from_stored(step.stream.clone()).known_source();
        (
            ![LATENCY_MEAN, LATENCY_P50].contains(&&*step.metric),
            source.is_none(),
            std::cmp::Reverse(rows.len()),
            source,
        )
    });
    let (headline, others) = series.split_first()?;
    let hosts: BTreeSet<_> = rows().map(|row| row.host.clone()).collect();
    let steps: Vec<_> = headline.iter().map(|row| (row.host.clone(), as_step(&row.step))).collect();
    let is_fleet_wide = rollout.is_none() && !fleet_wide(&steps, cohort_hosts, TOGETHER).is_empty();

    if rollout.is_none() && !is_fleet_wide && rows().all(is_small_ping_step) {
        return None;
    }

    let mut evidence: Vec<_> = (others.iter().take(OTHER_SERIES_SHOWN))
        .filter_map(|rows| Some(format!("Also, {}.", sized(rows)?.change_in_words())))
        .collect();
    evidence.extend(canary_evidence(headline));
    let mut finding = Finding {
        kind: if is_fleet_wide { AlertKind::FleetChange } else { AlertKind::Step },
        cohort: first
            .instance_type
            .iter()
            .map(|kind| (label::INSTANCE_TYPE.into(), kind.clone()))
            .collect(),
        instance_type: first.instance_type.clone(),
        rollout: rollout.clone(),
        since: first.step.time,
        fingerprint_changes: all
            .iter()
            .map(|one| &one.changes)
            .find(|own| !own.is_empty())
            .cloned()
            .unwrap_or_default(),
        evidence,
        ..sized(headline)?
    };
    let place = match (hosts.len(), &first.instance_type) {
        (1, _) => first.host.clone(),
        (count, Some(kind)) => format!("{count} {kind} hosts"),
        (count, None) => format!("{count} hosts"),
    };
    let change = finding.change_in_words();
    finding.summary = match rollout {
        Some(rollout) => format!("Step on {place} near rollout {rollout}: {change}"),
        None if is_fleet_wide => format!(
            "Step on {place} at once with no patch event, so the hypervisor may have been patched: {change}"
        ),
        None => format!("Step on {place} with no patch event near it: {change}"),
    };
    Some(finding.with_hosts(hosts.into_iter().collect()))
}

/// A probe's pings do no work, so a busy neighbour alone can slow them by a third. Unless they double,
/// that is news only near a patch, or on much of a fleet at once.
fn is_small_ping_step(row: &StepRow) -> bool {
    let source = StreamKey::from_stored(row.step.stream.clone()).known_source();
    source == Some(Source::Probe) && row.step.after < 2.0 * row.step.before
}

/// The typical size of one series' steps over its hosts. A host's successive steps add up.
fn sized(rows: &[&StepRow]) -> Option<Finding> {
    let step = &rows.first()?.step;
    let mut rises = BTreeMap::new();
    for StepRow { step, .. } in rows {
        rises.entry(step.host_id).or_insert_with(|| step.clone()).after = step.after;
    }
    let before = median(rises.values().map(|rise| rise.before))?;
    let change_pct = median(rises.values().map(|rise| as_step(rise).change_pct))?;
    Some(Finding {
        metric: step.metric.clone(),
        stream: (!step.stream.is_empty())
            .then(|| StreamKey::from_stored(step.stream.clone()).to_string()),
        unit: unit_of(&step.metric).map(str::to_owned),
        before: Some(before),
        after: Some(before * (1.0 + change_pct / 100.0)),
        change_pct,
        ..Finding::default()
    })
}

/// Whether the machine itself got slower at the step, as a hypervisor patch makes it.
fn canary_evidence(rows: &[&StepRow]) -> Option<String> {
    let change = |canary: HostMetric| {
        median(rows.iter().filter_map(|row| row.step.canaries.get(canary.name()).copied()))
    };
    let canaries = [
        (HostMetric::CanarySyscall, "a syscall"),
        (HostMetric::CanaryVmExit, "a VM exit"),
        (HostMetric::CanaryContextSwitch, "a context switch"),
    ];
    let measured: Vec<_> =
        canaries.iter().filter_map(|(canary, what)| Some((what, change(*canary)?))).collect();
    let costs: Vec<_> =
        measured.iter().map(|(what, change)| format!("{what} {change:+.0}%")).collect();
    let most = measured.iter().map(|(_, change)| *change).reduce(f64::max)?;
    let arithmetic = change(HostMetric::CanaryArithmetic).unwrap_or(0.0);
    let meaning = if most - arithmetic.max(0.0) >= CANARY_NOISE_PCT {
        "Entering the kernel or hypervisor got slower, as a mitigation makes it"
    } else if arithmetic >= CANARY_NOISE_PCT {
        "Plain arithmetic slowed as much, which points to the CPU or a neighbour, not a mitigation"
    } else {
        "The syscall benchmark did not change, which speaks against a mitigation"
    };
    Some(format!("{meaning}: {}.", costs.join(", ")))
}
