//! An estimate for a cohort that has no verdict yet, pooled from similar cohorts (a meta-analysis).

use std::collections::BTreeMap;

use crate::distributions::{TAIL, normal_quantile};
use crate::stats::{SMALLEST_NOISE, percent, weighted_mean};
use crate::{Impact, Pooled};

/// How many cohort names are kept. The list is short because every undecided cohort stores a copy.
const MOST_NAMES: usize = 8;

/// Sets `pooled` on each undecided impact that has similar cohorts: those of the same rollout that are judged on the
/// same metric, stream and role, against controls.
pub fn pool(impacts: &mut [Impact]) {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for impact in impacts {
        let Impact { rollout, metric, stream, role, higher_is_better, .. } = &*impact;
        let kind =
            (rollout.clone(), metric.clone(), stream.clone(), role.clone(), *higher_is_better);
        kinds.entry(kind).or_default().push(impact);
    }
    for alike in kinds.into_values() {
        let pooled = combine(&alike);
        for impact in alike {
            let adds_something = |pooled: &&Pooled| {
                impact.verdict.is_open() && pooled.cohorts != [impact.cohort_name()]
            };
            impact.pooled = pooled.as_ref().filter(adds_something).cloned();
        }
    }
}

/// A random-effects mean, by DerSimonian and Laird's method.
fn combine(impacts: &[&mut Impact]) -> Option<Pooled> {
    let (z, log) = (normal_quantile(TAIL), |pct: f64| (pct / 100.0).ln_1p());
    let measured = |impact: &&mut Impact| {
        let [low, high] =
            impact.interval_pct.filter(|_| !impact.uncontrolled && impact.ended.is_none())?;
        let sd = ((log(high) - log(low)) / (2.0 * z)).max(SMALLEST_NOISE);
        let change = log(impact.change_pct?);
        (sd + change).is_finite().then(|| (impact.cohort_name(), (change, sd * sd)))
    };
    let (mut cohorts, changes): (Vec<_>, Vec<_>) = impacts.iter().filter_map(measured).unzip();
    let weighted = |spread: f64| {
        changes.iter().map(move |(change, variance)| ((variance + spread).recip(), *change))
    };
    let total = |spread: f64| weighted(spread).map(|(weight, _)| weight).sum::<f64>();
    let centre = weighted_mean(weighted(0.0))?;
    let misfit: f64 =
        weighted(0.0).map(|(weight, change)| weight * (change - centre).powi(2)).sum();
    let scale =
        total(0.0) - weighted(0.0).map(|(weight, _)| weight * weight).sum::<f64>() / total(0.0);
    let others = (changes.len() - 1) as f64;
    let spread = if others > 0.0 { ((misfit - others) / scale).max(0.0) } else { 0.0 };
    let change = weighted_mean(weighted(spread))?;
    let margin = z * (total(spread).recip() + spread).sqrt();
    let count = cohorts.len();
    cohorts.truncate(MOST_NAMES);
    Some(Pooled {
        cohorts,
        count,
        change_pct: percent(change),
        interval_pct: [change - margin, change + margin].map(percent),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Verdict;

    fn cohort(name: &str, verdict: Verdict, [low, change, high]: [f64; 3]) -> Impact {
        let cohort = [("instance_type".to_owned(), name.to_owned())].into();
        Impact {
            cohort,
            verdict,
            change_pct: Some(change),
            interval_pct: Some([low, high]),
            ..Impact::default()
        }
    }

    #[test]
    fn only_an_undecided_cohort_gets_the_cost_of_like_ones() {
        let mut impacts = [
            cohort("small", Verdict::Inconclusive, [-20.0, 3.0, 30.0]),
            cohort("large", Verdict::Regression, [8.0, 10.0, 12.0]),
            Impact {
                metric: "other".into(),
                ..cohort("unlike", Verdict::Inconclusive, [-5.0, 0.0, 5.0])
            },
        ];
        pool(&mut impacts);
        let pooled = impacts[0].pooled.clone().unwrap();
        assert_eq!(pooled.cohorts, ["small", "large"]);
        assert!(
            (9.5..10.0).contains(&pooled.change_pct) && pooled.interval_pct[0] > 7.5,
            "{pooled:?}"
        );
        assert_eq!((&impacts[1].pooled, &impacts[2].pooled), (&None, &None));
    }

    #[test]
    fn cohorts_that_disagree_give_an_interval_that_holds_them_both() {
        let mut impacts = [
            cohort("small", Verdict::Inconclusive, [-20.0, 3.0, 30.0]),
            cohort("spared", Verdict::NoChange, [-1.0, 0.0, 1.0]),
            cohort("hurt", Verdict::Regression, [19.0, 20.0, 21.0]),
        ];
        pool(&mut impacts);
        let [low, high] = impacts[0].pooled.as_ref().unwrap().interval_pct;
        assert!(low < 0.0 && high > 20.0, "{low} to {high}");
    }
}
