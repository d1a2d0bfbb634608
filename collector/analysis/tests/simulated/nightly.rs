//! A simulated benchmark: one run a night of many queries, on no named host.

use patchwatch_analysis::{Dataset, EventKind, PatchEvent, Point, Series};

use crate::fleet::{ROLLOUT, labels};
use crate::noise::Random;
use crate::{DAY, HOUR, MINUTE, START};

#[derive(Clone)]
pub(crate) struct Nightly {
    pub(crate) cost_pct: f64,
    /// Counted from the day of the patch.
    pub(crate) nights: std::ops::Range<i64>,
    /// Anything else, in logarithms, by night.
    pub(crate) extra: fn(i64) -> f64,
    /// A faster version is run beside the old one from the day of the patch.
    pub(crate) new_version: bool,
}

impl Default for Nightly {
    fn default() -> Self {
        Self { cost_pct: 0.0, nights: -12..10, extra: |_| 0.0, new_version: false }
    }
}

impl Nightly {
    pub(crate) fn run(&self, random: &mut Random) -> Dataset {
        let patch = START + 20 * DAY;
        let mut memory = random.wander((0.003, 2 * DAY));
        let nights: Vec<_> = (self.nights.clone())
            .map(|night| {
                let start = patch + night * DAY + HOUR + random.below(2 * HOUR);
                let cost = if night >= 0 { (self.cost_pct / 100.0).ln_1p() } else { 0.0 };
                let noise = memory.after(DAY, random) + random.normal(0.004);
                (night, start, cost + noise + (self.extra)(night))
            })
            .collect();
        let mut series = Vec::new();
        for query in 0..22 {
            let seconds = random.between(1.0, 5.0).exp();
            let versions = [("3.4", 1.0, i64::MIN), ("3.5", 0.7, 0)];
            for (version, speed, since) in
                versions.into_iter().take(1 + usize::from(self.new_version))
            {
                let point = |&(_, start, level): &(i64, i64, f64)| {
                    let spike = if random.chance(0.03) { random.between(0.3, 1.5) } else { 0.0 };
                    let value = seconds * speed * (level + spike + random.normal(0.02)).exp();
                    Point { time: start + query * 4 * MINUTE, value, load: None }
                };
                let points = nights.iter().filter(|night| night.0 >= since).map(point).collect();
                let labels = labels(&[("workload", &format!("q{query}")), ("version", version)]);
                series.push(Series {
                    labels,
                    metric: "runtime".into(),
                    points,
                    ..Default::default()
                });
            }
        }
        let (rollout, kind) = (ROLLOUT.to_owned(), EventKind::Declared);
        let event =
            PatchEvent { rollout, time: patch, kind, whole_day: true, ..Default::default() };
        Dataset { series, events: vec![event] }
    }
}
