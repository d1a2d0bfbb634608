//! A plan from the history in files, with no server. The present is their last time.

use std::collections::BTreeMap;

use patchwatch_analysis::{self as analysis, Dataset, Limits, Options, USUAL_COST_PCT, label};
use patchwatch_plan::PlanHost;

use super::{NO_MATCH, Plan, PlanQuery};
use crate::error::require;
use crate::{Result, labels};

/// Plans the rest of the named rollout, or of the last one if some hosts lack it, or else a new one.
pub fn plan_history(mut history: Dataset, query: &PlanQuery) -> Result<Plan> {
    let (selector, limit_pct) = (labels::parse(&query.label)?, query.limit_pct(USUAL_COST_PCT)?);
    let mut hosts = patchwatch_plan::hosts_of(&history);
    require(!hosts.is_empty(), "no series names a host; give the files a column called host")?;
    hosts.retain(|host| labels::matches(&host.labels, &selector));
    require(!hosts.is_empty(), NO_MATCH)?;
    let names = std::collections::BTreeSet::from_iter(hosts.iter().map(|host| host.name.clone()));
    history.series.retain(|one| one.label(label::HOST).is_none_or(|host| names.contains(host)));

    let mut known = analysis::rollouts(&history);
    require(
        query.rollout.as_ref().is_none_or(|name| known.contains(name)),
        format!("no host in the files has that patch; they show {known:?}"),
    )?;
    let last = known.pop().filter(|last| {
        !query.new && with_patch(&hosts, &history, last).iter().any(|host| !host.is_patched)
    });
    let (rollout, mut findings) = (query.rollout.clone().or(last), Vec::new());
    if let Some(rollout) = &rollout {
        hosts = with_patch(&hosts, &history, rollout);
        let limits = Limits { cost: &limit_pct, ..Limits::default() };
        let impacts = analysis::judge_within(&history, rollout, &Options::default(), limits);
        findings.extend(impacts.iter().flat_map(|impact| impact.gate_findings(&limit_pct)));
    }
    let times = history.series.iter().flat_map(|one| &one.points).map(|point| point.time);
    let (now, measures) = (times.max().unwrap_or(0), analysis::measures_of(&history));
    let mut plan = Plan::new(&hosts, (&measures, &history.events), limit_pct, query.seed);
    plan.notes.push("Files show no host's headroom, so none is held back for it.".into());
    Ok(Plan { rollout, ..plan.with_next(&hosts, (&findings, now), query) })
}

fn with_patch(hosts: &[PlanHost], history: &Dataset, rollout: &str) -> Vec<PlanHost> {
    let mut events = Vec::from_iter(history.events.iter().filter(|event| event.rollout == rollout));
    events.sort_by_key(|event| event.time);
    let last = BTreeMap::from_iter(events.iter().filter_map(|one| Some((one.host.as_ref()?, one))));
    let marked = |host: &PlanHost| {
        let patch = last.get(&host.name).filter(|event| event.kind.applies_patch());
        let counts_from = patch.map_or(0, |event| event.time);
        PlanHost { is_patched: patch.is_some(), counts_from, ..host.clone() }
    };
    hosts.iter().map(marked).collect()
}
