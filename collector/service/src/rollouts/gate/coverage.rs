//! Finds the kinds of host, such as instance types and roles, on which the patch has not been tested yet.

use std::collections::BTreeSet;

use patchwatch_analysis::{CheckName, Decision, Fact, Finding, label};
use patchwatch_store::{Labels, Store};

use super::question::Question;
use crate::Result;
use crate::labels::matches;
use crate::rollouts::exposure::Exposure;
use crate::rollouts::judge::Judged;

/// The words by which kernel releases name their architecture.
const ARCHITECTURES: [&str; 7] =
    ["x86_64", "amd64", "aarch64", "arm64", "ppc64le", "ppc64el", "s390x"];

/// When several rollouts are asked about together, a kind of host counts as tested if any of them has reached it.
pub(super) async fn check(
    store: &Store,
    judged: &Judged,
    question: &Question,
) -> Result<Vec<Finding>> {
    let Judged { row, exposure, judgement, .. } = judged;
    let found = |decision, fact| Finding::new(CheckName::Coverage, decision, fact);
    let (mut findings, mut others) = (Vec::new(), BTreeSet::new());
    for (id, name) in
        store.watched_rollout_names().await?.into_iter().filter(|(id, _)| *id != row.id)
    {
        if question.companions.contains(&id) {
            let Some(other) = store.rollout(&id).await? else { continue };
            let reached = Exposure::load(store, &other).await?.reached.into_iter();
            others.extend(reached.filter(|(_, reach)| !reach.rolled_back).map(|(host, _)| host));
        } else if are_siblings(&row.name, &name) {
            findings.push(found(Decision::Pass, Fact::Sibling { rollout: id }));
        }
    }
    let in_service = || exposure.hosts.iter().filter(|host| !host.retired);
    let patched = in_service()
        .filter(|host| exposure.patched_since(host).is_some() || others.contains(&host.id))
        .map(|host| &host.labels);
    // A cohort that was judged on imported series counts as tested too.
    let is_imported =
        |cohort: &&Labels| judgement.cohort_progress.iter().all(|(live, _)| live != *cohort);
    let tested: Vec<_> = patched
        .chain(judgement.impacts.iter().map(|impact| &impact.cohort).filter(is_imported))
        .collect();
    for selector in &question.required {
        if !tested.iter().any(|labels| matches(labels, selector)) {
            let exists = in_service().any(|host| matches(&host.labels, selector));
            let required =
                |(label, value)| found(Decision::Unknown, Fact::Required { label, value, exists });
            findings.extend(selector.clone().into_iter().map(required));
        }
    }
    for name in [label::INSTANCE_TYPE, label::ROLE] {
        let tested = BTreeSet::from_iter(tested.iter().filter_map(|labels| labels.get(name)));
        let all = BTreeSet::from_iter(in_service().filter_map(|host| host.labels.get(name)));
        let values = Vec::from_iter(all.difference(&tested).map(|value| (*value).clone()));
        if !values.is_empty() {
            findings.push(found(Decision::Pass, Fact::Untested { label: name.into(), values }));
        }
    }
    if findings.is_empty() {
        findings.push(found(Decision::Pass, Fact::Fine { patched: 0, controls: 0 }));
    }
    Ok(findings)
}

fn are_siblings(one: &str, other: &str) -> bool {
    let neutral = |name: &str| {
        ARCHITECTURES.iter().fold(name.to_owned(), |name, word| name.replace(word, "*"))
    };
    neutral(one) == neutral(other)
}
