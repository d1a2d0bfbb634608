//! The kinds of host that no patched host stands for yet.

use std::collections::BTreeSet;

use chrono::Utc;
use patchwatch_analysis::words::some_of;
use patchwatch_analysis::{CheckName, Checklist, Decision, label};
use patchwatch_store::{Labels, RolloutRow, Store};

use super::question::Question;
use crate::Result;
use crate::labels::matches;
use crate::rollouts::exposure::Exposure;
use crate::rollouts::exposure::WATCHED_FOR;
use crate::rollouts::judgement::Judgement;

/// The words by which kernel releases name their architecture.
const ARCHITECTURES: [&str; 7] =
    ["x86_64", "amd64", "aarch64", "arm64", "ppc64le", "ppc64el", "s390x"];

/// What any of the rollouts that are asked about together has reached counts as tested.
pub(super) async fn check(
    list: &mut Checklist,
    store: &Store,
    (rollout, exposure, judgement): (&RolloutRow, &Exposure, &Judgement),
    question: &Question,
) -> Result<()> {
    let Question { required, companions, .. } = question;
    let mut others = BTreeSet::new();
    for (id, name) in store
        .rollout_names_active_since(Utc::now() - WATCHED_FOR)
        .await?
        .iter()
        .filter(|(id, _)| *id != rollout.id)
    {
        if companions.contains(id) {
            let Some(other) = store.rollout(id).await? else { continue };
            let reached = Exposure::load(store, &other).await?.reached.into_iter();
            others.extend(reached.filter(|(_, reach)| !reach.rolled_back).map(|(host, _)| host));
        } else if are_siblings(&rollout.name, name) {
            list.untested(
                CheckName::Coverage,
                format!(
                    "rollout {id} is this patch for another architecture, and was not asked about"
                ),
            );
        }
    }
    let in_service = || exposure.hosts.iter().filter(|host| !host.retired);
    let patched = in_service()
        .filter(|host| exposure.patched_since(host).is_some() || others.contains(&host.id))
        .map(|host| &host.labels);
    // Imported series stand for their cohort.
    let is_imported =
        |cohort: &&Labels| judgement.patched_hosts.iter().all(|(live, _)| live != *cohort);
    let tested: Vec<_> = patched
        .chain(judgement.impacts.iter().map(|impact| &impact.cohort).filter(is_imported))
        .collect();
    let mut is_whole = true;
    for selector in
        required.iter().filter(|selector| !tested.iter().any(|labels| matches(labels, selector)))
    {
        let is_known = in_service().any(|host| matches(&host.labels, selector));
        let remedy = if is_known {
            "patch one"
        } else {
            "no host in service has that label, so check its spelling"
        };
        for (name, value) in selector {
            list.add(
                CheckName::Coverage,
                Decision::Unknown,
                format!("no patched host has the required {name}={value}; {remedy}"),
            );
        }
    }
    for (name, words) in [(label::INSTANCE_TYPE, "instance type"), (label::ROLE, "role")] {
        let tested: BTreeSet<_> = tested.iter().filter_map(|labels| labels.get(name)).collect();
        let all: BTreeSet<_> = in_service().filter_map(|host| host.labels.get(name)).collect();
        let untested: Vec<_> = all.difference(&tested).collect();
        if !untested.is_empty() {
            list.untested(
                CheckName::Coverage,
                format!("no host is patched yet with the {words} {}", some_of(&untested)),
            );
            is_whole = false;
        }
    }
    if is_whole {
        list.add(
            CheckName::Coverage,
            Decision::Pass,
            "no instance type or role is without a patched host",
        );
    }
    Ok(())
}

fn are_siblings(one: &str, other: &str) -> bool {
    let neutral = |name: &str| {
        ARCHITECTURES.iter().fold(name.to_owned(), |name, word| name.replace(word, "*"))
    };
    neutral(one) == neutral(other)
}
