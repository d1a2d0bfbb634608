//! Judging one cohort on what its agents reported.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use patchwatch_analysis::{
    self as analysis, Assessment, Decision, Fact, Finding, Impact, Labels, Options, PatchEvent,
    START_UP_POINTS, Verdict, check_leaks, check_peak, check_restarts, check_signals, label,
};
use patchwatch_store::{HostRow, Span, time_of};
use patchwatch_summary::{HOUR, MINUTE};

use super::exposure::{Exposure, LiveCohort, WATCHED_FOR};
use super::measures::CohortData;
use super::recency::{PatchedHost, Recency};
use super::views::Views;
use super::{down, faults, incidents, neighbours};
use crate::policy::Allowed;
use crate::service::{Service, compute};
use crate::{Result, patches};

/// A cohort is judged after this many reports of each host, and at least this often, so that harm
/// alerts in good time.
const REST: (i64, i64) = (6, 2 * MINUTE);

const OUTLIVES_DATA: &str = "Its baseline has expired, so the verdict stands as it was.";

pub(super) struct LiveVerdict {
    pub(super) impact: Impact,
    pub(super) recency: Recency,
    /// How long until there is enough new data to judge it again.
    pub(super) good_for: Duration,
}

/// All that the analysis of one cohort needs. It borrows nothing, since that runs on another thread.
struct Inputs {
    rollout: String,
    cohort: Labels,
    long: CohortData,
    short: Option<CohortData>,
    is_young: bool,
    events: Vec<PatchEvent>,
    /// For the unpatched members of clusters that the rollout has touched.
    imagined: Vec<PatchEvent>,
    patched: Vec<PatchedHost>,
    options: Options,
    allowed: Arc<Allowed>,
}

/// `earlier` is the cohort's last verdict.
pub(super) async fn judge(
    service: &Service,
    (exposure, cohort): (&Exposure, &LiveCohort<'_>),
    (options, allowed): (&Options, &Arc<Allowed>),
    earlier: Option<&Impact>,
) -> Result<LiveVerdict> {
    let views = Views::of(&service.settings.retention, exposure, &cohort.hosts);
    let read = async |view| CohortData::read(service, exposure, (cohort, &options.by), view).await;
    let from = views.long.span().from;
    let events = patches::events_of(&service.store, &cohort.hosts, time_of(from)).await?;
    let patched = |host: &&HostRow| {
        let since = exposure.patched_since(host).filter(|_| !host.retired)?.timestamp_millis();
        Some(PatchedHost { name: host.name.clone(), since, interval: host.interval_ms.into() })
    };
    // Retiring a host is a person's word that what it showed no longer matters.
    let retired = cohort.hosts.iter().filter(|host| host.retired).map(|host| host.name.clone());
    let retired = BTreeSet::from_iter(retired);
    let inputs = Inputs {
        rollout: exposure.rollout.clone(),
        cohort: cohort.labels.clone(),
        long: read(&views.long).await?,
        short: match &views.short {
            Some(view) => Some(read(view).await?),
            None => None,
        },
        is_young: views.is_young,
        events: events.into_iter().map(|(event, _)| event).collect(),
        imagined: neighbours::events(exposure, cohort),
        patched: cohort.hosts.iter().filter_map(patched).collect(),
        options: Options {
            start_up_ms: START_UP_POINTS * views.interval,
            retired: retired.clone(),
            ..options.clone()
        },
        allowed: Arc::clone(allowed),
    };
    let (restarts, lossy) = incidents::read(&service.store, exposure, cohort, from).await?;
    let faults = faults::check(&service.store, cohort, &restarts).await?;
    let (own, of) = (service.clone(), inputs.patched.len());
    let (impact, recency, restarts, served) = compute(move || {
        let (impact, recency) = inputs.assess(&own);
        (impact, recency, check_restarts(&restarts), inputs.last_served())
    })
    .await?;

    // A patched cohort with no data must still stand in the gate's way.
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
        impact = outliving_its_data(earlier, impact);
    }
    let boot_time =
        TimeDelta::from_std(service.settings.boot_time).unwrap_or(WATCHED_FOR).min(WATCHED_FOR);
    let down = down::check((exposure, cohort), &served, (boot_time, allowed.limits()));
    let more = faults.into_iter().chain(down).chain([restarts]);
    impact.findings.extend(more.map(|one| one.in_cohort(&cohort.labels)));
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

/// The earlier verdict and the harm that it found, with any further harm that shows now.
fn outliving_its_data(earlier: &Impact, mut new: Impact) -> Impact {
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

impl Inputs {
    /// The verdict comes from one view, and the checks look at both.
    fn assess(&self, service: &Service) -> (Option<Impact>, Recency) {
        CohortData::agree_on_streams(&Vec::from_iter(self.short.iter().chain([&self.long])));
        let finest = self.short.as_ref().unwrap_or(&self.long);
        let long = match self.short {
            Some(_) if !self.is_young => self.of_closed_blocks(service),
            _ => None,
        };
        let has_verdict = |one: &Assessment| one.impact.verdict != Verdict::InsufficientData;
        let mut measures = finest.measures(|_| true);
        if let Some(long) = long.as_ref().filter(|long| has_verdict(long)) {
            measures.retain(|one| one.metric == long.impact.metric || analysis::may_show_harm(one));
        }
        let latest = self.of_view(finest, &measures, (&self.events, &self.imagined));
        let (mut lead, other) = match long {
            Some(long) if has_verdict(&long) || !latest.as_ref().is_some_and(has_verdict) => {
                (Some(long), latest)
            }
            long => (latest, long),
        };
        if let Some((lead, other)) = lead.as_mut().zip(other) {
            lead.take_in(other);
        }
        let Assessment { impact, judged_hosts, warm_up_ms } = lead.clone().unwrap_or_default();
        let ends = finest.ends();
        let recency = Recency::of(
            &self.patched,
            (&measures, &ends),
            (impact.stream.as_deref(), &judged_hosts),
        );
        drop(measures);

        let mut headline = self.long.measures(|metric| metric == impact.metric);
        headline.retain(|measure| measure.stream == impact.stream);
        if headline.is_empty() {
            // A stream that is too new for the long view follows its hosts' load.
            headline = self.long.measures(|metric| metric == analysis::CPU_BUSY);
        }
        let patched = BTreeMap::from_iter(
            self.patched.iter().map(|host| (&*host.name, host.since + warm_up_ms)),
        );
        let mut impact = lead.map(|_| impact);
        if let Some(impact) = &mut impact {
            let headline = headline.into_iter().max_by_key(|measure| measure.tracks.len());
            let peak = check_peak(&headline.unwrap_or_default(), &patched, self.allowed.limits());
            let since = self.patched.iter().map(|host| (&*host.name, host.since)).collect();
            let leaks = check_leaks(&self.long.signals(), &since);
            impact
                .findings
                .extend(leaks.into_iter().chain([peak]).map(|one| one.in_cohort(&self.cohort)));
        }
        (impact, recency)
    }

    fn last_served(&self) -> BTreeMap<String, Span> {
        let mut all =
            Vec::from_iter(self.short.iter().chain([&self.long]).flat_map(CohortData::last_served));
        all.sort_by_key(|(_, block)| block.from);
        all.into_iter().map(|(host, block)| (host.clone(), block)).collect()
    }

    /// The long view changes only when an hour closes, or when something turns up late.
    fn of_closed_blocks(&self, service: &Service) -> Option<Assessment> {
        let end = self.long.grid.starts.last()? + HOUR;
        let [events, imagined] = [&self.events, &self.imagined]
            .map(|all| Vec::from_iter(all.iter().filter(|event| event.time < end).cloned()));
        let (mut question, mut data) = (DefaultHasher::new(), DefaultHasher::new());
        let Options { by, start_up_ms, retired, .. } = &self.options;
        (&self.rollout, &self.cohort, by, &self.allowed).hash(&mut question);
        (&self.long, &events, &imagined, start_up_ms, retired).hash(&mut data);
        service.assessments.get_or(question.finish(), data.finish(), || {
            self.of_view(&self.long, &self.long.measures(|_| true), (&events, &imagined))
        })
    }

    /// `measures` are those of the `view`.
    fn of_view(
        &self,
        view: &CohortData,
        measures: &[analysis::Measure],
        (events, imagined): (&[PatchEvent], &[PatchEvent]),
    ) -> Option<Assessment> {
        let (limits, rollout) = (self.allowed.limits(), (&*self.rollout, events));
        let mut found = analysis::assess((&self.cohort, measures), rollout, &self.options, limits)?;
        let signals = view.signals();
        let Impact { findings, patched_hosts, .. } = &mut found.impact;
        findings.extend(neighbours::check(
            (&self.cohort, measures),
            (events, imagined),
            (&self.options, limits),
            patched_hosts,
        ));
        findings.extend(check_signals((&self.cohort, &signals), rollout, &self.options, limits));
        if signals.iter().any(|one| one.metric == analysis::metric::KERNEL_FAULTS) {
            let fine = Fact::Fine { patched: 0, controls: 0 };
            findings.push(Finding::new(analysis::CheckName::Kernel, Decision::Pass, fine));
        }
        Some(found)
    }
}
