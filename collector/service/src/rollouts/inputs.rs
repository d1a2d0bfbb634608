//! Reading one cohort's measurements and events, and handing them to the analysis.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use patchwatch_analysis::{
    self as analysis, Assessment, Decision, Finding, Impact, Labels, Options, PatchEvent,
    START_UP_POINTS, Verdict, check_leaks, check_peak, check_signals, label,
};
use patchwatch_store::{HostRow, Span, time_of};
use patchwatch_summary::HOUR;

use super::exposure::{Exposure, LiveCohort};
use super::measures::CohortData;
use super::recency::{PatchedHost, Recency};
use super::views::Views;
use super::{neighbours, readings};
use crate::policy::Allowed;
use crate::{Result, Service, patches};

/// All that the analysis of one cohort needs. It borrows nothing, since that runs on another thread.
pub(super) struct Inputs {
    rollout: String,
    cohort: Labels,
    /// How many hosts the question's filter left out. It is part of the cache key, to keep filtered answers apart.
    outside: usize,
    long: CohortData,
    short: Option<CohortData>,
    /// The long view by the minute, if its own blocks are shorter. Signals are stored no finer than by the minute.
    by_minute: Option<CohortData>,
    is_young: bool,
    events: Vec<PatchEvent>,
    /// Made-up patch events for the unpatched members of clusters that have a patched member.
    imagined: Vec<PatchEvent>,
    pub(super) patched: Vec<PatchedHost>,
    pub(super) options: Options,
    allowed: Arc<Allowed>,
}

impl Inputs {
    pub(super) async fn read(
        service: &Service,
        (exposure, cohort): (&Exposure, &LiveCohort<'_>),
        (options, allowed): (&Options, &Arc<Allowed>),
        views: &Views,
    ) -> Result<Self> {
        let read =
            async |view| CohortData::read(service, exposure, (cohort, &options.by), view).await;
        let from = time_of(views.long.span().from);
        let events = patches::events_of(&service.store, &cohort.hosts, from).await?;
        let patched = |host: &&HostRow| {
            let since = exposure.patched_since(host).filter(|_| !host.retired)?.timestamp_millis();
            let (interval, is_primary) = (host.interval_ms.into(), label::is_primary(&host.labels));
            Some(PatchedHost { name: host.name.clone(), since, interval, is_primary })
        };
        // By retiring a host, a person has said that its measurements no longer matter.
        let retired = cohort.hosts.iter().filter(|host| host.retired).map(|host| host.name.clone());
        Ok(Self {
            rollout: exposure.rollout.clone(),
            cohort: cohort.labels.clone(),
            outside: exposure.outside.len(),
            long: read(&views.long).await?,
            short: match &views.short {
                Some(view) => Some(read(view).await?),
                None => None,
            },
            by_minute: match &views.by_minute {
                Some(view) => Some(read(view).await?),
                None => None,
            },
            is_young: views.is_young,
            events: events.into_iter().map(|(event, _)| event).collect(),
            imagined: neighbours::events(exposure, cohort),
            patched: cohort.hosts.iter().filter_map(patched).collect(),
            options: Options {
                start_up_ms: START_UP_POINTS * views.interval,
                retired: retired.collect(),
                ..options.clone()
            },
            allowed: Arc::clone(allowed),
        })
    }

    /// For a cohort with no patched host: the harm that other members of its clusters do to it.
    pub(super) fn of_neighbours(&self, service: &Service) -> Vec<Finding> {
        let (impact, _) = self.assess(service);
        impact
            .into_iter()
            .flat_map(|impact| impact.findings)
            .filter(|one| one.moved().is_some())
            .collect()
    }

    /// The harm that one check finds on these hosts. Each finding names its hosts.
    pub(super) fn harm_found_by(&self, service: &Service, check: &str) -> Vec<Finding> {
        let mut findings = self.assess(service).0.map(|one| one.findings).unwrap_or_default();
        findings.retain(|one| one.decision != Decision::Pass && one.check.to_string() == check);
        for finding in findings.iter_mut().filter(|one| one.hosts.is_empty()) {
            finding.hosts.extend(self.patched.iter().map(|host| host.name.clone()));
        }
        findings
    }

    /// The verdict comes from one view, and the checks look at both.
    pub(super) fn assess(&self, service: &Service) -> (Option<Impact>, Recency) {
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
            let leaks =
                check_leaks(&self.by_minute.as_ref().unwrap_or(&self.long).signals(), &since);
            let latest = self.by_minute.as_ref().unwrap_or(finest).signals();
            let troubled =
                readings::troubled_replicas(&latest, &self.patched, self.allowed.limits());
            impact.findings.extend(
                leaks
                    .into_iter()
                    .chain(troubled)
                    .chain([peak])
                    .map(|one| one.in_cohort(&self.cohort)),
            );
        }
        (impact, recency)
    }

    pub(super) fn last_served(&self) -> BTreeMap<String, Span> {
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
        (&self.rollout, &self.cohort, self.outside, by, &self.allowed).hash(&mut question);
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
        let own = analysis::assess((&self.cohort, measures), rollout, &self.options, limits);
        let only_neighbours = self.patched.is_empty() && !imagined.is_empty();
        let mut found = own.or(only_neighbours.then(Assessment::default))?;
        let signals = self.by_minute.as_ref().unwrap_or(view).signals();
        let Impact { findings, patched_hosts, .. } = &mut found.impact;
        findings.extend(neighbours::check(
            (&self.cohort, measures, &signals),
            (events, imagined),
            (&self.options, limits),
            patched_hosts,
        ));
        findings.extend(check_signals((&self.cohort, &signals), rollout, &self.options, limits));
        let lost = readings::lost(&signals, (&self.patched, &view.ends()), limits);
        let readings = readings::seen(&signals, &self.patched).into_iter().chain(lost);
        findings.extend(readings.map(|one| one.in_cohort(&self.cohort)));
        Some(found)
    }
}
