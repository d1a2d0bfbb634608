//! One rollout: its verdicts, the gate's answer, and the data behind some of its cohorts.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{
    Dataset, Decision, EventKind, Finding, Gate, Impact, JudgedSeries, Labels, Options, Part,
    PartKind, PatchEvent, SeriesStep, folded_stacks, label, steps_in, worst_first,
};
use patchwatch_store::HostRow;

use super::distribution::{BeforeAndAfter, before_and_after};
use super::search::offered_labels;
use crate::alerts::silences::{self, Silence};
use crate::alerts::{self, Alert};
use crate::policy::{Allowance, Policy};
use crate::rollouts::steer::Started;
use crate::rollouts::{self, DeclaredDate, Entry, Observed, PlanQuery, Rollout};
use crate::{Error, Result, Service, compute};

pub struct RolloutOverview {
    pub rollout: Rollout,
    pub gate: Gate,
    /// Where it stands, if it was started.
    pub started: Option<Started>,
    /// What each cohort's headline may cost, in percent.
    pub limits: BTreeMap<Labels, f64>,
    pub accepted: Vec<Allowance>,
    /// Those that fire.
    pub alerts: Vec<Alert>,
    /// Those that are about it, or about no one rollout.
    pub silences: Vec<Silence>,
    pub timeline: Vec<Entry>,
    pub marks: Vec<DeclaredDate>,
    pub hosts: RolloutHosts,
    /// The labels that its hosts could be grouped by.
    pub labels: BTreeSet<String>,
    /// What was asked for and is not there.
    pub notices: Vec<String>,
    /// It reached hosts that have agents.
    pub is_live: bool,
    /// For each named host, when it was patched and when rolled back.
    pub reached: Vec<(i64, Option<i64>)>,
    pub cohorts: Vec<CohortDetail>,
    /// In the imported series that it reached, if it reached no live host.
    pub imported_steps: Vec<SeriesStep>,
}

/// The hosts in service of the instance types that it has reached.
#[derive(Default)]
pub struct RolloutHosts {
    pub patched: Vec<String>,
    pub waiting: Vec<String>,
    pub rolled_back: Vec<String>,
    /// By host, for the whole fleet, if the rollout was started.
    pub clusters: BTreeMap<String, String>,
    /// As `plan` gives it. `None` unless it was worked out.
    pub next_wave: Option<Vec<String>>,
}

#[derive(Default)]
pub struct CohortDetail {
    pub impact: Impact,
    /// The figures of the metric that is drawn, if that is not the headline.
    pub other_metric: Option<Impact>,
    /// The worst finding that holds the gate, if it is about the metric that is drawn.
    pub deciding: Option<Finding>,
    /// Those of the metric that is drawn.
    pub series: Vec<JudgedSeries>,
    pub events: Vec<PatchEvent>,
    pub distribution: Option<BeforeAndAfter>,
    /// Folded, for a differential flame graph. Empty without profiles.
    pub stacks: Vec<String>,
}

/// Which cohorts to read the data of.
#[derive(Clone, Copy)]
pub enum Detailed<'a> {
    /// The `cohort` of this name, by default the worst, with the metric of this [`metric_key`].
    /// A plan is slow in a large fleet, so there it is made only `with_plan`.
    Named {
        cohort: &'a str,
        metric: &'a str,
        with_plan: bool,
    },
    Worst(usize),
}

const PLANNED_UNASKED: usize = 100;
const MOST_ALERTS: i64 = 200;

/// What tells one line of a breakdown from the others, in a URL.
pub fn metric_key(part: &Part) -> String {
    let words =
        [Some(&part.metric), part.stream.as_ref(), part.source.as_ref(), part.role.as_ref()];
    Vec::from_iter(words.into_iter().flatten().map(String::as_str)).join(" ")
}

pub async fn rollout(
    service: &Service,
    id: &str,
    by: &[String],
    detailed: Detailed<'_>,
) -> Result<RolloutOverview> {
    let (store, mut notices) = (&service.store, Vec::new());
    let (by, judged) = match (rollouts::judged(service, id, by.to_vec()).await, detailed) {
        // A page offers the labels that there are.
        (Err(Error::Invalid(why)), Detailed::Named { .. }) if !by.is_empty() => {
            notices.push(format!("{why}. These cohorts are instance types"));
            (&[][..], rollouts::judged(service, id, Vec::new()).await?)
        }
        (judged, _) => (by, judged?),
    };
    // The decision never depends on how the page groups the hosts.
    let gate = match by.is_empty() {
        true => rollouts::gate_of(store, &judged).await?,
        false => {
            rollouts::gate_of(store, &rollouts::judged(service, id, Vec::new()).await?).await?
        }
    };
    let mut explained = rollouts::explain::now(service, &judged, by).await?;
    let (trees, allowed) = (std::mem::take(&mut explained.call_trees), judged.allowed.clone());
    let rollout = rollouts::view(service, &judged.row, judged.judgement.clone(), explained).await?;
    let mut impacts = worst_first(&rollout.impacts);
    // The cohort that holds the gate leads, even if only a slice of it is hurt.
    let holding = gate.findings.first().filter(|one| one.decision != Decision::Pass);
    impacts
        .sort_by_key(|impact| holding.and_then(|one| one.cohort.as_ref()) != Some(&impact.cohort));
    match detailed {
        Detailed::Named { cohort, .. } => {
            impacts.retain(|impact| cohort.is_empty() || impact.cohort_name() == cohort);
            impacts.truncate(1);
            notices.extend((impacts.is_empty() && !cohort.is_empty()).then(|| {
                format!("it has no verdict on a cohort called {cohort:?}; choose one below")
            }));
        }
        Detailed::Worst(most) => impacts.truncate(most),
    }
    let by = if by.is_empty() { Options::default().by } else { by.to_vec() };
    let (mut observed, mut cohorts) = (Observed::of(judged), Vec::new());
    for impact in impacts {
        let mut findings = impact.gate_findings(&*allowed);
        let worst = findings.iter().map(|one| one.decision).min();
        findings.retain(|one| one.decision != Decision::Pass && Some(one.decision) == worst);
        let parts =
            || impact.breakdown.iter().filter(|part| part.kind == PartKind::Metric).enumerate();
        let mut chosen = None;
        if let Detailed::Named { metric, .. } = detailed
            && !metric.is_empty()
        {
            chosen = parts().find(|(_, part)| metric_key(part) == metric);
            if chosen.is_none() {
                notices.push(format!(
                    "this cohort has no metric {metric:?}, so the usual one is drawn"
                ));
            }
        }
        // Unless a metric was chosen, draw the one that holds the gate, or else the headline.
        // A finding does not say who timed its stream, so it has no part if two sources share the name.
        let part_of = |finding: &Finding| {
            let mut own = parts().filter(|(_, part)| is_about(finding, part));
            own.next().filter(|_| own.next().is_none())
        };
        let chosen = chosen.or_else(|| findings.iter().find_map(part_of));
        let is_drawn =
            |one: &&Finding| part_of(one).zip(chosen).is_some_and(|(own, drawn)| own.0 == drawn.0);
        let deciding = findings.iter().find(is_drawn).cloned();
        let other_metric =
            chosen.filter(|(at, _)| *at > 0).map(|(_, part)| impact.with_headline(part));
        let drawn = other_metric.as_ref().unwrap_or(impact);
        let (series, events) = observed.judged(service, drawn, &by).await?;
        let distribution =
            before_and_after(service, observed.reached().map(|(host, ..)| host), drawn, &series)
                .await?;
        let tree = trees.iter().find(|(cohort, _)| *cohort == impact.cohort);
        let stacks = tree
            .map(|(_, frames)| folded_stacks(&impact.cohort_name(), frames))
            .unwrap_or_default();
        cohorts.push(CohortDetail {
            impact: impact.clone(),
            other_metric,
            deciding,
            series,
            events,
            distribution,
            stacks,
        });
    }
    let mut reached: Vec<_> =
        observed.reached().map(|(_, first, undone)| (first, undone)).collect();
    let (is_live, mut imported_steps) = (!reached.is_empty(), Vec::new());
    if !is_live {
        let _turn = service.analysis_turn().await?;
        let (dataset, id) = (observed.imported(service).await?.clone(), rollout.id.clone());
        (reached, imported_steps) = compute(move || in_imports(&dataset, &id)).await?;
    }
    let mut hosts = RolloutHosts::default();
    for (host, is_patched) in observed.concerned() {
        match is_patched {
            Some(true) => &mut hosts.patched,
            Some(false) => &mut hosts.rolled_back,
            None => &mut hosts.waiting,
        }
        .push(host.name.clone());
    }
    let started = match store.start_of(&rollout.id).await? {
        Some(_) => Some(rollouts::steer::started(service, &rollout.id).await?),
        None => None,
    };
    if started.is_some() {
        let cluster = |host: &HostRow| {
            Some((host.name.clone(), label::cluster_in_words(&host.labels)?.clone()))
        };
        hosts.clusters = observed.fleet().iter().filter_map(cluster).collect();
    }
    if let Detailed::Named { with_plan, .. } = detailed
        && started.is_none()
        && !hosts.waiting.is_empty()
        && (with_plan || rollout.in_progress && observed.fleet().len() <= PLANNED_UNASKED)
    {
        let plan = rollouts::plan(
            service,
            &PlanQuery { rollout: Some(rollout.id.clone()), ..PlanQuery::default() },
        )
        .await?;
        hosts.next_wave =
            Some(plan.waves.into_iter().next().map(|wave| wave.hosts).unwrap_or_default());
    }
    let policy = Policy::load(store).await?;
    let limit =
        |impact: &Impact| (impact.cohort.clone(), impact.limit_pct(&impact.headline(), &*allowed));
    let mut alerts = store.alerts_of(&rollout.id, MOST_ALERTS).await?;
    alerts.retain(|alert| alert.resolved_at.is_none());
    let mut silences = silences::shown(service).await?;
    silences.retain(|one| one.selector.get("rollout").is_none_or(|id| *id == rollout.id));
    let mut labels =
        BTreeSet::from_iter(offered_labels(observed.concerned().map(|(host, _)| host)).into_keys());
    labels.extend(
        rollout.explanations.iter().filter_map(|why| Some(why.separator.as_ref()?.label.clone())),
    );
    Ok(RolloutOverview {
        silences,
        limits: rollout.impacts.iter().map(limit).collect(),
        accepted: policy.accepted_for(&rollout.id).map(Allowance::from).collect(),
        alerts: alerts::described(service, alerts).await?,
        started,
        timeline: rollouts::timeline(service, &rollout.id).await?,
        marks: rollouts::marks(service, &rollout.id).await?,
        labels,
        hosts,
        notices,
        rollout,
        gate,
        is_live,
        reached,
        cohorts,
        imported_steps,
    })
}

fn is_about(finding: &Finding, part: &Part) -> bool {
    let moved = finding.moved().filter(|moved| !moved.of_neighbours && finding.role == part.role);
    moved.is_some_and(|moved| (&moved.metric, &moved.stream) == (&part.metric, &part.stream))
}

/// When a rollout reached each imported host, and the steps in the series that it reached.
fn in_imports(dataset: &Dataset, rollout: &str) -> (Vec<(i64, Option<i64>)>, Vec<SeriesStep>) {
    let mut own: Vec<_> = dataset.events.iter().filter(|event| event.rollout == rollout).collect();
    own.sort_by_key(|event| event.time);
    let (mut hosts, mut touched) =
        (BTreeMap::new(), Dataset { events: dataset.events.clone(), ..Dataset::default() });
    for series in &dataset.series {
        let events: Vec<_> = own.iter().filter(|event| event.applies_to(&series.labels)).collect();
        let Some((first, last)) = events.first().zip(events.last()) else { continue };
        let undone = (last.kind == EventKind::RolledBack).then_some(last.time);
        hosts.extend(series.label(label::HOST).map(|host| (host, (first.time, undone))));
        touched.series.push(series.clone());
    }
    (hosts.into_values().collect(), steps_in(&touched, &[]).0)
}
