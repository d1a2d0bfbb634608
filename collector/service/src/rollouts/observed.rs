//! The observations behind a rollout's verdicts, read again so that they can be drawn.

use std::sync::Arc;

use patchwatch_analysis::{
    Dataset, Impact, JudgedSeries, Measure, Options, PatchEvent, cohort_measures, judged_series,
};
use patchwatch_store::{HostRow, RolloutRow, time_of};

use super::exposure::Exposure;
use super::imported;
use super::judge::Judged;
use super::measures::CohortData;
use super::views::Views;
use crate::service::Service;
use crate::{Result, compute, patches};

pub(crate) struct Observed {
    rollout: RolloutRow,
    exposure: Exposure,
    imported: Option<Arc<Dataset>>,
}

impl Observed {
    pub(crate) fn of(Judged { row, exposure, .. }: Judged) -> Self {
        Self { rollout: row, exposure, imported: None }
    }

    /// Each live host that the rollout reached, with when it did and when it was rolled back.
    pub(crate) fn reached(&self) -> impl Iterator<Item = (&HostRow, i64, Option<i64>)> {
        self.exposure.hosts.iter().filter_map(|host| {
            let reach = self.exposure.reached.get(&host.id)?;
            let undone = reach.rolled_back.then(|| reach.last.timestamp_millis());
            Some((host, reach.first.timestamp_millis(), undone))
        })
    }

    /// All real hosts, or else all simulated ones.
    pub(crate) fn fleet(&self) -> &[HostRow] {
        &self.exposure.hosts
    }

    /// The hosts in service of the instance types that the rollout has reached. Each comes with
    /// whether it has the patch now, or `None` if it never had it.
    pub(crate) fn concerned(&self) -> impl Iterator<Item = (&HostRow, Option<bool>)> {
        self.exposure
            .concerned()
            .map(|host| (host, self.exposure.reached.get(&host.id).map(|reach| !reach.rolled_back)))
    }

    /// The series of `impact`'s headline as the analysis takes them, when cohorts are formed `by`
    /// these labels, and the rollout's events that apply to them.
    pub(crate) async fn judged(
        &mut self,
        service: &Service,
        impact: &Impact,
        by: &[String],
    ) -> Result<(Vec<JudgedSeries>, Vec<PatchEvent>)> {
        let _turn = service.analysis_turn().await?;
        let (rollout, own) = (self.rollout.id.clone(), impact.clone());
        let cohorts = self.exposure.cohorts(by);
        if let Some(cohort) = cohorts.iter().find(|one| one.labels == impact.cohort) {
            let views = Views::of(&service.settings.retention, &self.exposure, &cohort.hosts);
            let data =
                CohortData::read(service, &self.exposure, (cohort, by), views.leading()).await?;
            let from = time_of(views.long.span().from);
            let events = patches::events_of(&service.store, &cohort.hosts, from).await?;
            let events = Vec::from_iter(events.into_iter().map(|(event, _)| event));
            let (rollout, impact) = (rollout.clone(), own.clone());
            let draw = move || {
                drawn(data.measures(|name| name == impact.metric), &impact, (&rollout, &events))
            };
            let found = compute(draw).await?;
            if !found.0.is_empty() {
                return Ok(found);
            }
        }
        let dataset = Arc::clone(self.imported(service).await?);
        let options = Options { by: by.to_vec(), ..Options::default() };
        compute(move || {
            let measures = cohort_measures(&dataset, &rollout, &options, &own.cohort);
            drawn(measures, &own, (&rollout, &dataset.events))
        })
        .await
    }

    /// The imported series that bear on the rollout, with all their events.
    pub(crate) async fn imported(&mut self, service: &Service) -> Result<&Arc<Dataset>> {
        let dataset = match self.imported.take() {
            Some(dataset) => dataset,
            None => {
                Arc::new(imported::observe(service, &self.rollout, &self.exposure.marks).await?)
            }
        };
        Ok(self.imported.insert(dataset))
    }
}

fn drawn(
    measures: Vec<Measure>,
    impact: &Impact,
    (rollout, events): (&str, &[PatchEvent]),
) -> (Vec<JudgedSeries>, Vec<PatchEvent>) {
    let own = events.iter().filter(|event| event.rollout == rollout);
    (judged_series(&measures, impact, events), own.cloned().collect())
}
