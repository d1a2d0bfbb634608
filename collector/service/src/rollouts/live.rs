//! Judging one cohort on what its agents reported.

use std::time::Duration;

use patchwatch_analysis::{self as analysis, Dataset, Health, Impact, Options, Timing, label};
use patchwatch_store::HostId;
use patchwatch_summary::MINUTE;

use super::cohort_data::{self, CohortData, MOST_STREAMS};
use super::explain::Basis;
use super::exposure::{Exposure, LiveCohort};
use super::incidents;
use super::recency::{Ends, Recency};
use crate::Result;
use crate::service::{Service, compute};

/// However coarse its points, a cohort is judged this often, so that failures alert in good time.
const LONGEST_REST: i64 = 5 * MINUTE;
const OUTLIVES_DATA: &str = "Its baseline has expired, so the verdict stands as it was.";

pub(super) struct LiveVerdict<'a> {
    pub(super) basis: Basis<'a>,
    pub(super) health: Health,
    pub(super) recency: Recency,
    /// The hosts that were read, with how many reports each had by then.
    pub(super) read: Vec<(HostId, i64)>,
    /// How long until there are new points.
    pub(super) good_for: Duration,
}

/// `earlier` is the cohort's last verdict.
pub(super) async fn judge<'a>(
    service: &Service,
    exposure: &Exposure,
    cohort: LiveCohort<'a>,
    options: &Options,
    earlier: Option<&Impact>,
) -> Result<LiveVerdict<'a>> {
    let (plan, CohortData { judged, vitals, has_more_streams, begin, read }) =
        cohort_data::read(service, exposure, &cohort, &options.by).await?;
    let (restarts, lossy) =
        incidents::read(&service.store, exposure, &cohort, plan.span.from).await?;
    let ends = Ends::of(&judged.series, exposure, &plan);
    let timing = Timing {
        interval: plan.interval_ms,
        point: plan.tail.map_or(plan.resolution, |(_, finer)| finer).width_ms,
    };
    let history_ms = begin.filter(|_| plan.is_young).map(|begin| plan.span.to - begin);
    let (rollout, options) = (exposure.rollout.clone(), Options { history_ms, ..options.clone() });
    let (impact, health, events) = compute(move || {
        let impact = analysis::judge(&judged, &rollout, &options).pop();
        let vitals = Dataset { series: vitals, events: judged.events };
        (impact, Health::of(&vitals, &restarts, &rollout, timing), vitals.events)
    })
    .await?;
    let headline = impact.as_ref().and_then(|impact| impact.stream.as_deref());
    let recency =
        Recency { lossy, has_more_streams, ..ends.recency(exposure, &cohort, &plan, headline) };
    // A patched cohort with no data must still stand in the gate's way.
    let mut impact = impact.unwrap_or_else(|| {
        let patched = plan.hosts.iter().filter(|host| exposure.reached.contains_key(&host.id));
        let mut patched_hosts: Vec<_> = patched.map(|host| host.name.clone()).collect();
        patched_hosts.sort();
        Impact {
            rollout: exposure.rollout.clone(),
            instance_type: cohort.labels.get(label::INSTANCE_TYPE).cloned(),
            cohort: cohort.labels.clone(),
            metric: analysis::LATENCY_MEAN.into(),
            patched_hosts,
            evidence: vec!["Its patched hosts have no measurements yet.".into()],
            ..Impact::default()
        }
    });
    let notes = [
        (
            plan.hosts.len() < plan.out_of,
            format!(
                "A fixed sample of {} of the cohort's {} hosts was used.",
                plan.hosts.len(),
                plan.out_of
            ),
        ),
        (
            has_more_streams,
            format!(
                "Only the {MOST_STREAMS} longest-running and busiest streams of each host were judged."
            ),
        ),
        (
            !recency.quiet.is_empty(),
            format!(
                "Requests are no longer timed on {} of the patched hosts, so waiting adds nothing from them.",
                recency.quiet.len()
            ),
        ),
    ];
    impact.evidence.extend(notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)));
    if let Some(earlier) = earlier.filter(|earlier| {
        plan.has_expired && impact.verdict.is_open() && !earlier.verdict.is_open()
    }) {
        impact = Impact { ended: impact.ended.or(earlier.ended.clone()), ..earlier.clone() };
        impact.evidence.retain(|line| line != OUTLIVES_DATA);
        impact.evidence.push(OUTLIVES_DATA.into());
    }
    let rest = (10 * plan.interval_ms).max(plan.judged().width_ms / 4).min(LONGEST_REST);
    let roles = plan
        .hosts
        .iter()
        .map(|host| (host.id, exposure.labels.stretches(host, |name| name == label::ROLE)))
        .collect();
    let sample = plan.hosts.iter().map(|host| host.id).collect();
    let hosts = cohort.hosts.into_iter().map(|host| (host, exposure.patched_since(host))).collect();
    Ok(LiveVerdict {
        basis: Basis { impact, hosts, sample, events, span: plan.span, roles },
        health: Health { cohort: cohort.labels, ..health },
        recency,
        read,
        good_for: Duration::from_millis(rest.unsigned_abs()),
    })
}
