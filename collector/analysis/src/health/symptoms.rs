//! The hosts that show one kind of harm, and whether they are more than chance would give.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::stats::median;

/// A symptom that began long after the patch says little, unless one patched host in this many
/// has it. So one bad canary of four counts, and one bad disk in a large wave does not.
const HOSTS_PER_LATE_SYMPTOM: usize = 4;

/// A split between patched hosts and controls that is less likely than this is no accident.
const SIGNIFICANT: f64 = 0.01;

/// What one host shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Symptom {
    pub host: String,
    pub stream: Option<String>,
    /// What was expected without the patch, and what was seen.
    pub before: f64,
    pub after: f64,
    /// How bad it is, from zero up. Only symptoms of one kind are comparable.
    pub size: f64,
    /// It has been there ever since the patch.
    pub from_patch: bool,
    /// It has outlasted any start-up.
    pub lasting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Symptoms {
    /// Each patched host's worst, the worst first.
    pub hosts: Vec<Symptom>,
    /// How many patched hosts and controls could be examined.
    pub patched: usize,
    pub controls: usize,
    /// The size of each control's worst.
    pub(crate) placebos: Vec<f64>,
}

impl Symptoms {
    /// Takes each examination: its host, whether that is patched, and what it found.
    pub(super) fn gather<'a>(
        examined: impl IntoIterator<Item = (&'a str, bool, Option<Symptom>)>,
    ) -> Self {
        let mut worst = BTreeMap::<_, Option<Symptom>>::new();
        let rank = |found: &Option<Symptom>| {
            found.as_ref().map(|one| (one.lasting, one.from_patch, one.size))
        };
        for (host, patched, found) in examined {
            let known = worst.entry((host, patched)).or_default();
            if rank(&found) > rank(known) {
                *known = found;
            }
        }
        let mut all = Self::default();
        for ((host, patched), found) in worst {
            if patched {
                all.patched += 1;
                all.hosts.extend(found.map(|found| Symptom { host: host.into(), ..found }));
            } else {
                all.controls += 1;
                all.placebos.extend(found.map(|found| found.size));
            }
        }
        all.hosts.sort_by(|a, b| b.size.total_cmp(&a.size));
        all
    }

    /// The same with only the patched hosts' symptoms that pass.
    pub(crate) fn only(&self, keep: impl Fn(&Symptom) -> bool) -> Self {
        Self { hosts: self.hosts.iter().filter(|one| keep(one)).cloned().collect(), ..self.clone() }
    }

    /// Whether there is reason to look before going on.
    pub fn is_suspect(&self) -> bool {
        self.exceeds_controls()
            && (self.hosts.iter().any(|one| one.from_patch)
                || self.hosts.len() * HOSTS_PER_LATE_SYMPTOM >= self.patched
                || self.chance() < SIGNIFICANT)
    }

    /// Whether the patch is clearly the cause: the symptom lasts on most patched hosts, or on too
    /// many more of them than of the controls.
    pub fn is_proven(&self) -> bool {
        let lasting = self.only(|one| one.lasting);
        lasting.exceeds_controls()
            && (2 * lasting.hosts.len() > self.patched || lasting.chance() < SIGNIFICANT)
    }

    /// The controls that are at least half as bad as the typical affected host. Slight trouble on a
    /// control does not excuse grave trouble on a patched host.
    fn comparable_placebos(&self) -> usize {
        let typical = median(self.hosts.iter().map(|one| one.size)).unwrap_or(0.0);
        self.placebos.iter().filter(|size| 2.0 * **size >= typical).count()
    }

    /// Whether more hosts have it than the controls' rate gives, by two standard deviations.
    fn exceeds_controls(&self) -> bool {
        let rate = self.comparable_placebos() as f64 / self.controls.max(1) as f64;
        let expected = rate * self.patched as f64;
        // However common it is among the controls, it cannot be expected on more than all hosts.
        let bar = (expected + 2.0 * (expected * (1.0 - rate)).sqrt())
            .min(expected.midpoint(self.patched as f64));
        self.hosts.len() as f64 > bar
    }

    /// How likely this many of the affected hosts would be patched ones if the patch did nothing.
    fn chance(&self) -> f64 {
        let (own, all) =
            (self.hosts.len() as u64, (self.hosts.len() + self.comparable_placebos()) as u64);
        let share = self.patched as f64 / (self.patched + self.controls).max(1) as f64;
        Binomial::new(share, all)
            .ok()
            .zip(own.checked_sub(1))
            .map_or(1.0, |(split, fewer)| split.sf(fewer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Late, lasting symptoms of size 1 on so many of so many patched hosts, and controls.
    fn judged(patched: [usize; 2], controls: [usize; 2], placebo: f64) -> (bool, bool) {
        let hosts = vec![Symptom { size: 1.0, lasting: true, ..Symptom::default() }; patched[0]];
        let all = Symptoms {
            hosts,
            patched: patched[1],
            controls: controls[1],
            placebos: vec![placebo; controls[0]],
        };
        (all.is_suspect(), all.is_proven())
    }

    #[test]
    fn only_trouble_that_the_controls_lack_counts() {
        assert_eq!(judged([0, 5], [0, 5], 1.0), (false, false));
        assert_eq!(judged([1, 3], [0, 5], 1.0), (true, false));
        assert_eq!(judged([1, 100], [0, 100], 1.0), (false, false));
        assert_eq!(judged([9, 100], [0, 100], 1.0), (true, true));
        assert_eq!(judged([5, 5], [5, 5], 1.0), (false, false));
        assert_eq!(judged([5, 5], [5, 5], 0.1), (true, true));
        assert_eq!(judged([1, 1], [1, 3], 1.0), (true, true));
    }
}
