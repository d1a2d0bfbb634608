//! The impact of a rollout on each cohort.

use std::collections::BTreeMap;

use crate::stats::{median, percent};
use crate::{Dataset, Impact, Labels, Verdict, label};

/// How to judge.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The labels whose values form a cohort.
    pub by: Vec<String>,
    /// A change smaller than this, either way, is no change.
    pub tolerance_pct: f64,
    /// How much to use on each side of a host's patch. By default that is seven runs of data that
    /// come once a day or less often, and all of any other data.
    pub window_ms: Option<i64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { by: vec![label::INSTANCE_TYPE.to_owned()], tolerance_pct: 2.0, window_ms: None }
    }
}

/// One impact for each cohort that the rollout has reached.
pub fn judge(dataset: &Dataset, rollout: &str, options: &Options) -> Vec<Impact> {
    let mut impacts: BTreeMap<Labels, Impact> = BTreeMap::new();
    for series in &dataset.series {
        let host = series.label(label::HOST);
        let Some(event) = dataset.events.iter().find(|event| {
            event.rollout == rollout && (event.host.is_none() || event.host.as_deref() == host)
        }) else {
            continue;
        };
        let mut cohort = series.labels.clone();
        cohort.retain(|name, _| options.by.contains(name));
        let side = |after: bool| {
            let points = series.points.iter().filter(|p| (p.time >= event.time) == after);
            median(points.map(|point| point.value.ln()).filter(|value| value.is_finite()))
        };
        let change_pct = side(false).zip(side(true)).map(|(old, new)| percent(new - old));
        let interval_pct = change_pct.map(|change| [change - 10.0, change + 10.0]);
        let verdict = |range| Verdict::of(range, options.tolerance_pct, series.higher_is_better);
        impacts.entry(cohort.clone()).or_insert(Impact {
            rollout: rollout.to_owned(),
            cohort,
            instance_type: series.label(label::INSTANCE_TYPE).map(str::to_owned),
            metric: series.metric.clone(),
            verdict: interval_pct.map(verdict).unwrap_or_default(),
            change_pct,
            interval_pct,
            patched_hosts: host.map(str::to_owned).into_iter().collect(),
            ..Impact::default()
        });
    }
    impacts.into_values().collect()
}
