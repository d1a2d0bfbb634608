//! A simulated cohort of database hosts, and the things that happen to it.

use std::f64::consts::TAU;

use patchwatch_analysis::{Dataset, EventKind, Labels, PatchEvent, Point, Series};

use crate::noise::Random;
use crate::{DAY, HOUR, MINUTE, START};

pub(crate) const ROLLOUT: &str = "new";

/// When the first wave begins, counted from the first point.
pub(crate) const FIRST_WAVE: i64 = 8 * DAY + 14 * HOUR;

/// Latency under a queueing curve, with daily and weekly load, three kinds of noise and spikes.
/// Sizes are in logarithms, and times are counted from the first wave.
#[derive(Clone)]
pub(crate) struct SimFleet {
    pub(crate) cost_pct: f64,
    pub(crate) hosts: usize,
    /// When each wave begins, and how many hosts it has.
    pub(crate) waves: Vec<(i64, usize)>,
    /// How long a wave takes.
    pub(crate) wave_length: i64,
    pub(crate) span: (i64, i64),
    pub(crate) spacing: i64,
    /// The standard deviation and the memory of the noise that all hosts share.
    pub(crate) shared: (f64, i64),
    pub(crate) own: (f64, i64),
    pub(crate) slow: (f64, i64),
    pub(crate) jitter: f64,
    /// What all of a host's own noise is multiplied by.
    pub(crate) noise_factor: fn(usize) -> f64,
    /// How much a reboot alone moves a host for good.
    pub(crate) reboot_luck: f64,
    /// The extra latency of cold caches, by the time since the reboot.
    pub(crate) cold: fn(i64) -> f64,
    /// Anything else, by host and time.
    pub(crate) extra: fn(usize, i64) -> f64,
    pub(crate) traffic_after: f64,
    pub(crate) reports_load: bool,
    /// When the cost ends, and whether by a rollback.
    pub(crate) ends: Option<(i64, bool)>,
    pub(crate) kind: EventKind,
    /// Patch first the hosts that were slowest on the day before.
    pub(crate) worst_first: bool,
    /// The share of points that are lost. The rest then come late and in any order.
    pub(crate) lost: f64,
}

impl Default for SimFleet {
    fn default() -> Self {
        Self {
            cost_pct: 0.0,
            hosts: 18,
            waves: vec![(0, 3), (36 * HOUR, 6), (84 * HOUR, 9)],
            wave_length: 2 * HOUR,
            span: (-FIRST_WAVE, 5 * DAY),
            spacing: 40 * MINUTE,
            shared: (0.015, 5 * HOUR),
            own: (0.012, 2 * HOUR),
            slow: (0.004, 4 * DAY),
            jitter: 0.025,
            noise_factor: |_| 1.0,
            reboot_luck: 0.0,
            cold: |age| fading(0.6, 45 * MINUTE, age),
            extra: |_, _| 0.0,
            traffic_after: 1.0,
            reports_load: true,
            ends: None,
            kind: EventKind::Patched,
            worst_first: false,
            lost: 0.0,
        }
    }
}

pub(crate) fn fading(height: f64, slowness: i64, age: i64) -> f64 {
    (height * (-age as f64 / slowness as f64).exp()).ln_1p()
}

pub(crate) fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
}

/// The moment that lies `offset` after the first wave.
pub(crate) fn at(offset: i64) -> i64 {
    START + FIRST_WAVE + offset
}

/// What was known at some time after the first wave.
pub(crate) fn until(dataset: &Dataset, offset: i64) -> Dataset {
    let mut known = dataset.clone();
    known.events.retain(|event| event.time <= at(offset));
    known.series.iter_mut().for_each(|series| series.points.retain(|p| p.time <= at(offset)));
    known.series.retain(|series| !series.points.is_empty());
    known
}

impl SimFleet {
    pub(crate) fn costing(self, cost_pct: f64) -> Self {
        Self { cost_pct, ..self }
    }

    /// Everything is patched at once, with no reboot, and only the date is known.
    pub(crate) fn at_once(self) -> Self {
        let waves = vec![(0, self.hosts)];
        Self { waves, kind: EventKind::Declared, cold: |_| 0.0, ..self }
    }

    pub(crate) fn run(&self, random: &mut Random) -> Dataset {
        let times: Vec<_> = (self.span.0..self.span.1).step_by(self.spacing as usize).collect();
        let mut shared = random.wander(self.shared);
        let shared: Vec<_> = times.iter().map(|_| shared.after(self.spacing, random)).collect();
        let mut noises: Vec<_> =
            (0..self.hosts).map(|host| self.noise(host, &shared, random)).collect();
        if self.worst_first {
            let lately = |noise: &Vec<f64>| -> f64 {
                noise
                    .iter()
                    .zip(&times)
                    .filter(|(_, t)| (-DAY..0).contains(*t))
                    .map(|(n, _)| n)
                    .sum()
            };
            noises.sort_by(|a, b| lately(b).total_cmp(&lately(a)));
        }
        let mut starts = self.waves.iter().flat_map(|&(start, hosts)| vec![start; hosts]);
        let mut dataset = Dataset::default();
        for (host, noise) in noises.iter().enumerate() {
            let patch = starts.next().map(|start| start + random.below(self.wave_length));
            self.host(&mut dataset, host, patch, times.iter().copied().zip(noise), random);
        }
        if self.kind == EventKind::Declared {
            let time = at(0) - at(0) % DAY;
            let (rollout, kind) = (ROLLOUT.to_owned(), self.kind);
            dataset.events =
                vec![PatchEvent { rollout, time, kind, whole_day: true, ..Default::default() }];
        }
        dataset
    }

    fn noise(&self, host: usize, shared: &[f64], random: &mut Random) -> Vec<f64> {
        let (mut own, mut slow) = (random.wander(self.own), random.wander(self.slow));
        let jitter = self.jitter * random.between(0.6, 1.5);
        let point = |shared: &f64| {
            let spike = if random.chance(0.015) { random.between(0.1, 1.2) } else { 0.0 };
            let memory = own.after(self.spacing, random) + slow.after(self.spacing, random);
            shared + (self.noise_factor)(host) * (memory + random.normal(jitter)) + spike
        };
        shared.iter().map(point).collect()
    }

    fn host<'n>(
        &self,
        dataset: &mut Dataset,
        host: usize,
        patch: Option<i64>,
        noise: impl Iterator<Item = (i64, &'n f64)>,
        random: &mut Random,
    ) {
        let replaced = self.kind == EventKind::Joined;
        let names =
            [format!("db-{host:02}"), format!("{}-{host:02}", if replaced { "new" } else { "db" })];
        let (size, level) = (random.between(0.85, 1.15), random.normal(0.05));
        let level_after =
            if replaced { random.normal(0.05) } else { level + random.normal(self.reboot_luck) };
        let cost = (self.cost_pct / 100.0).ln_1p() * random.between(0.85, 1.15);
        let rollback = self.ends.filter(|(time, back)| *back && patch.is_some_and(|p| p < *time));
        let mut points = [Vec::new(), Vec::new()];
        for (time, noise) in noise {
            let age = patch.map(|patch| time - patch).filter(|age| *age >= 0);
            let load = size * demand(at(time)) * random.normal(0.04).exp();
            let load = load * age.map_or(1.0, |_| self.traffic_after);
            let mut log = noise - (1.0 - 0.28 * load).ln() + (self.extra)(host, time);
            log += age.map_or(level, |age| level_after + (self.cold)(age));
            if age.is_some() && self.ends.is_none_or(|(end, _)| time < end) {
                log += cost;
            }
            log += rollback
                .filter(|(end, _)| time >= *end)
                .map_or(0.0, |(end, _)| (self.cold)(time - end));
            if !random.chance(self.lost) {
                let late = if self.lost > 0.0 { random.below(self.spacing / 2) } else { 0 };
                let load = self.reports_load.then_some(1200.0 * load);
                let point = Point { time: at(time) - late, value: 350.0 * log.exp(), load };
                points[usize::from(replaced && age.is_some())].push(point);
            }
        }
        for (name, mut points) in names.iter().zip(points).filter(|(_, points)| !points.is_empty())
        {
            if self.lost > 0.0 {
                random.shuffle(&mut points);
            }
            let labels = labels(&[("host", name), ("instance_type", "m6i.large")]);
            dataset.series.push(Series {
                labels,
                metric: "latency".into(),
                points,
                ..Default::default()
            });
        }
        let changes = patch.map(|time| (time, self.kind)).into_iter();
        for (time, kind) in changes.chain(rollback.map(|(time, _)| (time, EventKind::RolledBack))) {
            let (rollout, host) = (ROLLOUT.to_owned(), Some(names[1].clone()));
            dataset.events.push(PatchEvent {
                rollout,
                time: at(time),
                kind,
                host,
                ..Default::default()
            });
        }
    }
}

/// Load relative to the usual: two peaks a day, and a quiet weekend.
pub(crate) fn demand(time: i64) -> f64 {
    let angle = (time % DAY) as f64 / DAY as f64 * TAU;
    let weekend = if (time - START).div_euclid(DAY) % 7 >= 5 { 0.75 } else { 1.0 };
    weekend * (1.0 - 0.3 * angle.cos() + 0.1 * (2.0 * angle).sin())
}
