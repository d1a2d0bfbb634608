//! What follows from a verdict: why the patch has its cost, what it will do to the remaining hosts, and what to do.

mod advice;
mod basis;
mod forecast;
mod functions;
mod study;
mod view;
mod why;
mod words;

use std::collections::BTreeMap;

use patchwatch_analysis::{CPU_LIMIT_PCT, FlameFrame, Options, Verdict};
use patchwatch_store::{HostRow, Labels, Store};
use serde::{Deserialize, Serialize};

use self::basis::Basis;
pub(super) use self::forecast::HOURS_PER_MONTH;
use self::study::Study;
pub use self::view::*;
use super::judge::Judged;
use super::judgement::{Judgement, is_watched};
use crate::Result;
use crate::patches::{Change, KERNEL};
use crate::service::Service;

pub(super) const CORE_LIMIT_PCT: f64 = 90.0;

/// All that follows from a rollout's verdicts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Explained {
    pub(crate) explanations: Vec<Explanation>,
    /// For each cohort whose profiles were compared.
    pub(crate) call_trees: Vec<(Labels, Vec<FlameFrame>)>,
    pub(crate) forecast: Forecast,
    pub(crate) advice: Vec<Advice>,
    /// Those that it explains.
    verdicts: Vec<Verdict>,
}

impl Explained {
    pub(super) fn is_of(&self, judgement: &Judgement) -> bool {
        self.verdicts.iter().eq(judgement.impacts.iter().map(|impact| &impact.verdict))
    }
}

/// As it was last worked out.
pub(crate) async fn stored(store: &Store, rollout: &str) -> Result<Explained> {
    let stored = store.explanation(rollout).await?;
    Ok(stored.map(serde_json::from_value).transpose()?.unwrap_or_default())
}

/// For a judgement whose cohorts were formed `by` these labels, or by instance type if there are none.
/// A rollout that is over keeps the explanation that it has, since its profiles expire.
pub(crate) async fn now(service: &Service, judged: &Judged, by: &[String]) -> Result<Explained> {
    let row = &judged.row;
    if by.is_empty() && !is_watched(row) && row.explained_at >= row.judged_at {
        return stored(&service.store, &row.id).await;
    }
    let mut explained = work_out(service, judged, by).await?;
    if by.is_empty() {
        explained.forecast.abridge();
        service
            .store
            .save_explanation(&row.id, row.judged_at, &serde_json::to_value(&explained)?)
            .await?;
    } else {
        // A forecast is always by instance type.
        explained.forecast = stored(&service.store, &row.id).await?.forecast;
    }
    Ok(explained)
}

/// With a forecast for every host.
pub(super) async fn work_out(
    service: &Service,
    judged: &Judged,
    by: &[String],
) -> Result<Explained> {
    let _turn = service.analysis_turn().await?;
    let (exposure, impacts, usual) =
        (&judged.exposure, &judged.judgement.impacts, Options::default().by);
    let (by, mut explainer) = (if by.is_empty() { &usual } else { by }, Explainer::default());
    for cohort in exposure.cohorts(by) {
        let Some(impact) = impacts.iter().find(|one| one.cohort == cohort.labels) else { continue };
        explainer
            .add(service, Basis::of(service, exposure, cohort, impact).await?, by == usual)
            .await?;
    }
    if by == usual {
        explainer.add_unreached(&service.store, &exposure.hosts).await?;
    }
    let call_trees = explainer.take_call_trees();
    let (explanations, forecast, advice) = explainer.conclude();
    let verdicts = impacts.iter().map(|impact| impact.verdict).collect();
    Ok(Explained { explanations, call_trees, forecast, advice, verdicts })
}

/// Gathers a rollout's cohorts, since some findings compare them.
#[derive(Default)]
struct Explainer<'a> {
    studies: Vec<Study<'a>>,
    explanations: Vec<Explanation>,
    forecast: Forecast,
}

impl<'a> Explainer<'a> {
    /// Only cohorts that are whole instance types can have `forecast`.
    async fn add(&mut self, service: &Service, basis: Basis<'a>, forecast: bool) -> Result<()> {
        let mut study = Study::of(service, basis).await?;
        let separator = why::separator(&[&study]);
        separator.iter().for_each(|separator| study.narrow(separator));
        let why = why::explain(&study, separator);
        if forecast {
            let separator = why.separator.as_ref().map(|separator| separator.label.as_str());
            self.forecast.add(service, &study, separator).await?;
        }
        study.patched.iter_mut().for_each(|host| host.before = Vec::new());
        self.studies.push(study);
        self.explanations.push(why);
        Ok(())
    }

    /// Refuses a forecast for the instance types among `hosts` that still run the kernel which the
    /// rollout replaces, and that it has not reached.
    async fn add_unreached(&mut self, store: &Store, hosts: &[HostRow]) -> Result<()> {
        let mut types = BTreeMap::<_, Vec<_>>::new();
        for host in hosts.iter().filter(|host| !host.retired) {
            types.entry(&host.instance_type).or_default().push(host);
        }
        types.retain(|kind, _| {
            self.studies.iter().all(|study| study.impact.instance_type != **kind)
        });
        let firsts: Vec<_> = types.values().map(|hosts| hosts[0].id).collect();
        for ((kind, hosts), (first, _)) in types.into_iter().zip(store.descriptions(&firsts).await?)
        {
            let kernel = first.fingerprint.and_then(|print| print.kernel);
            let replaces = |change: &Change| change.setting == KERNEL && change.before == kernel;
            if self.studies.iter().flat_map(|study| &study.changes).any(replaces) {
                self.forecast.refused.push(NoForecast {
                    instance_type: kind.clone(),
                    hosts: hosts.iter().map(|host| host.name.clone()).collect(),
                    reason: "no host of that type is patched yet".into(),
                });
            }
        }
        Ok(())
    }

    /// Each cohort's call tree, with and without the patch, where profiles were compared.
    fn take_call_trees(&mut self) -> Vec<(Labels, Vec<FlameFrame>)> {
        let tree = |study: &mut Study| Some((study.impact.cohort.clone(), study.call_tree.take()?));
        self.studies.iter_mut().filter_map(tree).collect()
    }

    fn conclude(self) -> (Vec<Explanation>, Forecast, Vec<Advice>) {
        let Self { studies, mut explanations, mut forecast } = self;
        let all: Vec<_> = studies.iter().collect();
        if let Some(separator) = (all.len() > 1).then(|| why::separator(&all)).flatten() {
            let is_worst = |host: &study::Patched| {
                host.facts().get(&separator.label)
                    == separator.groups.first().map(|group| &group.value)
            };
            for (study, why) in studies.iter().zip(&mut explanations) {
                if study.hurt_by_pct.is_some()
                    && why.separator.is_none()
                    && study.patched.iter().any(is_worst)
                {
                    why.separate(separator.clone(), "all patched hosts");
                }
            }
        }
        forecast.conclude();
        let advice = advice::advise(&studies, &explanations, &forecast);
        explanations.retain(|why| !why.text.is_empty() || why.functions.is_some());
        (explanations, forecast, advice)
    }
}
