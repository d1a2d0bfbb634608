//! The observations behind a rollout's verdicts, read again so that they can be drawn.

use std::sync::Arc;

use patchwatch_analysis::{Dataset, Impact};
use patchwatch_store::{HostRow, Mark, RolloutRow, Store};

use super::exposure::{Exposure, is_marked};
use super::{imported, live};
use crate::context::Context;

pub(crate) struct Observed {
    rollout: RolloutRow,
    exposure: Exposure,
    imported: Option<Arc<Dataset>>,
}

/// The declared dates that are about any of `hosts`.
pub(crate) async fn marks_about(store: &Store, hosts: &[HostRow]) -> anyhow::Result<Vec<Mark>> {
    let mut marks = store.marks().await?;
    marks.retain(|mark| hosts.iter().any(|host| is_marked(host, mark)));
    Ok(marks)
}

impl Observed {
    pub(crate) async fn load(context: &Context, rollout: RolloutRow) -> anyhow::Result<Self> {
        let exposure = Exposure::load(&context.store, &rollout).await?;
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

    /// The series that `impact` was judged on, when cohorts were formed `by` these labels.
    pub(crate) async fn dataset(
        &mut self,
        context: &Context,
        impact: &Impact,
        by: &[String],
    ) -> anyhow::Result<Arc<Dataset>> {
        let _turn = context.analysis.acquire().await?;
        let cohorts = self.exposure.cohorts(by);
        if let Some(cohort) = cohorts.iter().find(|cohort| cohort.labels == impact.cohort) {
            let dataset = live::observe(context, &self.exposure, cohort, by).await?;
            if dataset.series.iter().any(|series| series.metric == impact.metric) {
                return Ok(Arc::new(dataset));
            }
        }
        if self.imported.is_none() {
            let marks = self.exposure.marks.clone();
            let dataset = imported::observe(&context.store, &self.rollout, marks).await?;
            self.imported = Some(Arc::new(dataset));
        }
        Ok(self.imported.clone().unwrap_or_default())
    }
}
