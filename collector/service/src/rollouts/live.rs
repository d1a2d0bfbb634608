//! Judging one cohort on what its agents reported.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use patchwatch_analysis::{
    self as analysis, Decision, Fact, Finding, Impact, Options, check_restarts, label,
};
use patchwatch_store::WaiverRow;
use patchwatch_summary::MINUTE;

use super::exposure::{Exposure, LiveCohort};
use super::inputs::Inputs;
use super::recency::Recency;
use super::views::Views;
use super::{down, faults, incidents, neighbours};
use crate::Result;
use crate::labels::matches;
use crate::policy::Allowed;
use crate::service::{Service, compute};

/// (reports, time): a cohort is judged again after this many reports per host or after this time,
/// whichever comes first, so that harm raises an alert promptly.
const REST: (i64, i64) = (6, 2 * MINUTE);

const OUTLIVES_DATA: &str = "Its baseline has expired, so the verdict stands as it was.";

pub(super) struct LiveVerdict {
    pub(super) impact: Impact,
    pub(super) recency: Recency,
    /// How long until there is enough new data to judge it again.
    pub(super) good_for: Duration,
}

/// `earlier` is the cohort's last verdict.
pub(super) async fn judge(
    service: &Service,
    (exposure, cohort): (&Exposure, &LiveCohort<'_>),
    (options, allowed): (&Options, &Arc<Allowed>),
    earlier: Option<&Impact>,
) -> Result<LiveVerdict> {
    let views = Views::of(&service.settings.retention, exposure, &cohort.hosts);
    let from = views.long.span().from;
    let inputs = Inputs::read(service, (exposure, cohort), (options, allowed), &views).await?;
    let (retired, mut elsewhere) = (inputs.options.retired.clone(), Vec::new());
    for other in neighbours::elsewhere(exposure, cohort) {
        let (own, terms) = (service.clone(), (&Options::default(), allowed));
        let inputs = Inputs::read(service, (exposure, &other), terms, &views).await?;
        elsewhere.extend(compute(move || inputs.of_neighbours(&own)).await?);
    }
    // A check reports only its strongest finding, so harm on waived hosts could hide harm on the others.
    let mut unwaived = Vec::new();
    for (check, rest) in unwaived_parts(&service.store.waivers().await?, exposure, cohort) {
        let inputs = Inputs::read(service, (exposure, &rest), (options, allowed), &views).await?;
        let own = service.clone();
        unwaived.extend(compute(move || inputs.harm_found_by(&own, &check)).await?);
    }
    let (restarts, lossy) = incidents::read(&service.store, exposure, cohort, from).await?;
    let faults = faults::check(&service.store, cohort, &restarts).await?;
    let (own, of) = (service.clone(), inputs.patched.len());
    let (impact, recency, restarts, served) = compute(move || {
        let (impact, recency) = inputs.assess(&own);
        (impact, recency, check_restarts(&restarts), inputs.last_served())
    })
    .await?;

    // A patched cohort with no data must still keep the gate from passing.
    let mut impact = impact.unwrap_or_else(|| Impact {
        rollout: exposure.rollout.clone(),
        instance_type: cohort.labels.get(label::INSTANCE_TYPE).cloned(),
        cohort: cohort.labels.clone(),
        metric: analysis::LATENCY_MEAN.into(),
        evidence: vec!["Its patched hosts have no measurements yet.".into()],
        ..Impact::default()
    });
    let reached = cohort.hosts.iter().filter(|host| exposure.reached.contains_key(&host.id));
    impact.patched_hosts = reached.map(|host| host.name.clone()).collect();
    if let Some(earlier) = earlier
        && views.has_expired
        && impact.verdict.is_open()
        && !earlier.verdict.is_open()
    {
        impact = keep_earlier_verdict(earlier, impact);
    }
    let boot_time = service.settings.boot_time();
    let down = down::check((exposure, cohort), &served, (boot_time, allowed.limits()));
    let roles = neighbours::of_roles(exposure, cohort);
    let more = faults.into_iter().chain(down).chain(roles).chain([restarts]);
    impact.findings.extend(more.map(|one| one.in_cohort(&cohort.labels)));
    impact.findings.extend(elsewhere);
    unwaived.retain(|new| {
        impact.findings.iter().all(|old| (old.check, &old.hosts) != (new.check, &new.hosts))
    });
    impact.findings.extend(unwaived);
    if allowed.limits().is_too_many(lossy.len(), of) {
        let fact = Fact::LostReports { of };
        let finding = Finding::new(analysis::CheckName::Freshness, Decision::Unknown, fact);
        impact.findings.push(finding.in_cohort(&cohort.labels).on_hosts(lossy));
    }
    impact
        .findings
        .retain(|one| one.hosts.is_empty() || one.hosts.iter().any(|host| !retired.contains(host)));
    impact.findings.sort_by_key(|finding| finding.decision);
    let good_for = Duration::from_millis(REST.1.min(REST.0 * views.interval).unsigned_abs());
    Ok(LiveVerdict { impact, recency, good_for })
}

/// Each check that is waived for only some of a cohort's hosts, with the rest of them.
fn unwaived_parts<'e>(
    waivers: &[WaiverRow],
    exposure: &Exposure,
    cohort: &LiveCohort<'e>,
) -> Vec<(String, LiveCohort<'e>)> {
    let mut rests = BTreeMap::new();
    for row in waivers.iter().filter(|row| row.rollout_id == exposure.rollout) {
        let rest = rests.entry(row.check_name.clone()).or_insert_with(|| cohort.hosts.clone());
        rest.retain(|host| !matches(&host.labels, &row.selector));
    }
    rests.retain(|_, rest| (1..cohort.hosts.len()).contains(&rest.len()));
    let narrowed = |(check, hosts)| (check, LiveCohort { labels: cohort.labels.clone(), hosts });
    rests.into_iter().map(narrowed).collect()
}

/// Keeps an earlier verdict whose data has expired, with the harm that it found, and adds any new harm.
fn keep_earlier_verdict(earlier: &Impact, mut new: Impact) -> Impact {
    let mut impact = Impact { ended: new.ended.or(earlier.ended.clone()), ..earlier.clone() };
    impact.evidence.retain(|line| line != OUTLIVES_DATA);
    impact.evidence.push(OUTLIVES_DATA.into());
    impact.findings.append(&mut new.findings);
    impact.findings.sort_by_key(|finding| finding.decision);
    let mut seen = BTreeSet::new();
    impact.findings.retain(|one| {
        one.moved().is_some_and(|moved| {
            seen.insert((one.role.clone(), moved.metric.clone(), moved.stream.clone()))
        })
    });
    impact
}
