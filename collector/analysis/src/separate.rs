//! Finds the labels that separate the hosts that a patch hurt from the rest (a one-way analysis of variance).

use std::collections::BTreeMap;

use crate::Labels;
use crate::distributions::t_tail;
use crate::stats::{SMALLEST_NOISE, mean, median};

/// A group needs this many hosts to have a variance.
const FEWEST_HOSTS: usize = 2;

/// The share of all hosts that a label's groups must hold for it to describe the cohort.
const LEAST_COVERAGE: f64 = 0.75;

/// A label, and what the patch cost the hosts with each of its values.
#[derive(Clone, Debug, PartialEq)]
pub struct Separation {
    pub label: String,
    /// For each value of the label: the value, the number of hosts and their median cost. The worst comes first.
    pub groups: Vec<(String, usize, f64)>,
}

/// The chance of naming any label when none matters.
const FALSE_ALARMS: f64 = 0.01;

/// A label with more values than this is not tested.
const MOST_GROUPS: usize = 8;

/// Takes each host's labels and its cost in percent. Returns the labels that explain the costs, the best first.
///
/// A label must account for half of the variance between hosts. The gap between its worst and its best group must also
/// be statistically significant, and larger than `tolerance_pct`.
pub fn separations(hosts: &[(&Labels, f64)], tolerance_pct: f64) -> Vec<Separation> {
    let mut labels = BTreeMap::<&str, BTreeMap<&str, Vec<f64>>>::new();
    for (facts, cost) in hosts {
        for (name, value) in *facts {
            labels.entry(name).or_default().entry(value).or_default().push(*cost);
        }
    }
    for groups in labels.values_mut() {
        groups.retain(|_, costs| costs.len() >= FEWEST_HOSTS);
    }
    labels.retain(|_, groups| {
        let covered: usize = groups.values().map(Vec::len).sum();
        (2..=MOST_GROUPS).contains(&groups.len())
            && covered as f64 >= LEAST_COVERAGE * hosts.len() as f64
    });
    let tests = labels.values().map(|groups| groups.len() * (groups.len() - 1)).sum::<usize>();
    let weigh = |(label, groups): (&&str, &BTreeMap<&str, Vec<f64>>)| {
        let all: Vec<_> = groups.values().flatten().copied().collect();
        let (kinds, degrees_of_freedom) = (groups.len() as f64, (all.len() - groups.len()) as f64);
        let within: f64 = groups.values().map(|costs| sum_of_squares(costs)).sum();
        let (between, noise) =
            (sum_of_squares(&all) - within, (within / degrees_of_freedom).max(SMALLEST_NOISE));
        let summary = |(value, costs): (&&str, &Vec<f64>)| {
            Some(((*value).to_owned(), costs.len(), median(costs.iter().copied())?))
        };
        let mut groups: Vec<_> = groups.iter().filter_map(summary).collect();
        groups.sort_by(|a, b| b.2.total_cmp(&a.2));
        let (worst, best) = (groups.first()?, groups.last()?);
        let gap = worst.2 - best.2;
        let error = (noise * ((worst.1 as f64).recip() + (best.1 as f64).recip())).sqrt();
        let is_clear = t_tail(gap / error, degrees_of_freedom) * tests as f64 <= FALSE_ALARMS;
        let matters = between >= within && gap > tolerance_pct && worst.2 > tolerance_pct;
        let separation = Separation { label: (*label).to_owned(), groups };
        (is_clear && matters).then_some((between / (kinds - 1.0) / noise, separation))
    };
    let mut found: Vec<_> = labels.iter().filter_map(weigh).collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().map(|(_, separation)| separation).collect()
}

fn sum_of_squares(values: &[f64]) -> f64 {
    let centre = mean(values.iter().copied()).unwrap_or(0.0);
    values.iter().map(|value| (value - centre).powi(2)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each label is named first, in fleets with an `engine` label and twenty labels that have no effect.
    fn named(engine_cost: f64) -> BTreeMap<String, usize> {
        let (mut rng, mut named) = (fastrand::Rng::with_seed(7), BTreeMap::new());
        for _ in 0..300 {
            let host = |number: usize| {
                let idle = (0..20).map(|n| (format!("idle{n}"), rng.u8(..2 + n % 3).to_string()));
                let mut facts: Labels = idle.collect();
                facts.insert("engine".into(), (number % 2).to_string());
                facts.insert("host".into(), number.to_string());
                let noise = 2.0 * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0);
                (facts, 5.0 + engine_cost * (number % 2) as f64 + noise)
            };
            let hosts: Vec<_> = (0..16).map(host).collect();
            let hosts: Vec<_> = hosts.iter().map(|(facts, cost)| (facts, *cost)).collect();
            if let Some(best) = separations(&hosts, 2.0).into_iter().next() {
                *named.entry(best.label).or_default() += 1;
            }
        }
        named
    }

    #[test]
    fn the_label_that_matters_is_named() {
        assert!(named(12.0)["engine"] >= 295);
    }

    #[test]
    fn chance_seldom_names_a_label() {
        let named = named(0.0);
        assert!(named.values().sum::<usize>() <= 9, "{named:?}");
    }
}
