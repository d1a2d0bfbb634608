//! The observations behind a rollout's verdicts, read again so that they can be drawn.

use std::sync::Arc;

use patchwatch_analysis::{
    Dataset, Impact, JudgedSeries, Options, PatchEvent, Series, judge_with_series, label,
};
use patchwatch_store::{HostRow, RolloutRow};

use super::exposure::Exposure;
use super::{cohort_data, imported};
use crate::service::Service;
use crate::{Result, compute};

pub(crate) struct Observed {
    rollout: RolloutRow,
    exposure: Exposure,
    imported: Option<Arc<Dataset>>,
}

impl Observed {
    pub(crate) async fn load(service: &Service, rollout: RolloutRow) -> Result<Self> {
        let exposure = Exposure::load(&service.store, &rollout).await?;
        Ok(Self { rollout, exposure, imported: None })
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

    /// The hosts in service of the types that it has reached, each with whether it has the patch, or
    /// `None` if it never had.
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
        let mut dataset = Dataset::default();
        if let Some(cohort) =
            self.exposure.cohorts(by).iter().find(|one| one.labels == impact.cohort)
        {
            dataset = headline_of(
                &cohort_data::read(service, &self.exposure, cohort, by).await?.1.judged,
                impact,
                by,
            );
        }
        if dataset.series.is_empty() {
            dataset = headline_of(self.imported(service).await?, impact, by);
        }
        let (rollout, options) =
            (self.rollout.id.clone(), Options { by: by.to_vec(), ..Options::default() });
        compute(move || {
            let series =
                judge_with_series(&dataset, &rollout, &options).pop().unwrap_or_default().1;
            dataset.events.retain(|event| event.rollout == rollout);
            (series, dataset.events)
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

/// Only the cohort's headline, so that newer data cannot put another metric under a stored verdict.
fn headline_of(dataset: &Dataset, impact: &Impact, by: &[String]) -> Dataset {
    let source = impact.breakdown.first().and_then(|part| part.source.as_deref());
    let is_headline = |series: &&Series| {
        (&series.metric, &series.unit) == (&impact.metric, &impact.unit)
            && series.label(label::STREAM) == impact.stream.as_deref()
            && impact
                .role
                .as_deref()
                .is_none_or(|role| series.label(label::ROLE).unwrap_or(label::NO_ROLE) == role)
            && source.is_none_or(|source| series.label(label::SOURCE) == Some(source))
            && by.iter().all(|name| series.labels.get(name) == impact.cohort.get(name))
    };
    Dataset {
        series: dataset.series.iter().filter(is_headline).cloned().collect(),
        events: dataset.events.clone(),
    }
}
