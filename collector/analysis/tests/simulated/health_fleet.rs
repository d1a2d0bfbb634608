//! Simulated hosts that fail requests, restart and lose load, with or without a patch's help.

use std::f64::consts::TAU;

use patchwatch_analysis::{
    CPU_BUSY, CheckName, Dataset, Decision, EventLog, FAILURE_SHARE, Finding, LATENCY_MEAN,
    Options, PatchEvent, Point, Series, THROUGHPUT, check_restarts, judge,
};

use crate::fleet::{ROLLOUT, labels};
use crate::noise::Random;
use crate::{DAY, HOUR, MINUTE, SECOND, START};

pub(crate) const PATCH: i64 = START + 6 * HOUR;
pub(crate) const END: i64 = PATCH + 3 * HOUR;
const INTERVAL: i64 = 15 * SECOND;

/// One host in one minute. A twist may change anything in it, and latency and CPU then follow its load.
pub(crate) struct Minute {
    pub(crate) host: usize,
    /// The time since the patch, which is negative before it. Controls count from it too.
    pub(crate) since: i64,
    pub(crate) patched: bool,
    pub(crate) latency: f64,
    pub(crate) load: f64,
    pub(crate) failure_share: f64,
    pub(crate) cpu: f64,
    pub(crate) restarts: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HealthFleet {
    pub(crate) patched: usize,
    pub(crate) controls: usize,
    /// Hosts differ fivefold in noise, meet noisy neighbours, and have bursts of errors, dips in
    /// load and reboots of their own.
    pub(crate) is_noisy: bool,
}

pub(crate) struct Run {
    dataset: Dataset,
    restarts: Vec<EventLog>,
}

/// Something that starts at random, `per_day` times a day, and lasts up to so many minutes.
struct Episode {
    per_day: f64,
    longest: i64,
    left: i64,
    size: f64,
}

impl Episode {
    fn new(per_day: f64, longest: i64) -> Self {
        Self { per_day, longest, left: 0, size: 0.0 }
    }

    /// Its size from 0 to 1, or 0 between episodes.
    fn next(&mut self, random: &mut Random) -> f64 {
        self.left -= 1;
        if self.left <= 0 && random.chance(self.per_day * MINUTE as f64 / DAY as f64) {
            (self.left, self.size) = (1 + random.below(self.longest), random.between(0.2, 1.0));
        }
        if self.left > 0 { self.size } else { 0.0 }
    }
}

impl HealthFleet {
    pub(crate) fn run(self, random: &mut Random, twist: &dyn Fn(&mut Minute)) -> Run {
        let mut run = Run { dataset: Dataset::default(), restarts: Vec::new() };
        let (phase, usual_share) =
            (random.between(0.0, TAU), [0.0, 0.0003, 0.01][random.below(3) as usize]);
        let (usual_load, usual_cpu) = (random.between(2.0, 8.0).exp(), random.between(15.0, 50.0));
        for host in 0..self.patched + self.controls {
            let (name, is_patched) = (format!("db-{host}"), host < self.patched);
            let (often, noise) =
                if self.is_noisy { (1.0, random.between(0.008, 0.04)) } else { (0.0, 0.008) };
            let [mut neighbour, mut burst, mut dip, mut reboot] =
                [(1.0, 90), (3.0, 12), (1.0, 15), (0.05, 1)]
                    .map(|(rate, longest)| Episode::new(often * rate, longest));
            let (level, mut wander) = (random.normal(0.3), random.wander((noise, 40 * MINUTE)));
            let patch = PATCH + random.below(6) * MINUTE;
            let (mut points, mut times) = (<[Vec<Point>; 4]>::default(), Vec::new());
            for time in (START..END).step_by(MINUTE as usize) {
                let demand = (0.3 * (phase + TAU * time as f64 / DAY as f64).sin()
                    + random.normal(0.05))
                .exp()
                    * (1.0 - 0.9 * dip.next(random));
                let (since, patched) = (time - patch, is_patched && time >= patch);
                let cold =
                    if patched { 0.4 * (-since as f64 / (2.0 * MINUTE as f64)).exp() } else { 0.0 };
                let slowed = wander.after(MINUTE, random)
                    + random.normal(noise)
                    + 0.2 * neighbour.next(random)
                    + cold;
                let mut minute = Minute {
                    host,
                    since,
                    patched,
                    latency: 700.0 * (level + slowed).exp(),
                    load: usual_load * demand,
                    failure_share: usual_share * random.normal(0.3).exp()
                        + 0.3 * burst.next(random).powi(3),
                    cpu: usual_cpu * (slowed / 2.0).exp(),
                    restarts: reboot.next(random) > 0.0,
                };
                twist(&mut minute);
                minute.latency *= (minute.load / usual_load).powf(0.15);
                minute.cpu *= 0.2 + 0.8 * minute.load / usual_load;
                // Whole failures, so that a quiet stream's share is as ragged as a real one's.
                let expected = 60.0 * minute.load * minute.failure_share;
                let failed = (expected
                    + random.normal(expected.sqrt()) * f64::from(expected > 1.0)
                    + random.between(0.0, 1.0))
                .floor()
                .max(0.0);
                let failed_pct = (100.0 * failed / (60.0 * minute.load)).min(100.0);
                let values = [minute.latency, failed_pct, minute.load, minute.cpu.min(100.0)];
                for (points, value) in points.iter_mut().zip(values) {
                    points.push(Point { time, value, load: Some(minute.load) });
                }
                times.extend(minute.restarts.then_some(time));
            }
            for (metric, points) in
                [LATENCY_MEAN, FAILURE_SHARE, THROUGHPUT, CPU_BUSY].into_iter().zip(points)
            {
                let all = [("host", &*name), ("stream", "query"), ("source", "statsd")];
                let labels = labels(&all[..if metric == CPU_BUSY { 1 } else { 3 }]);
                run.dataset.series.push(Series {
                    labels,
                    metric: metric.into(),
                    higher_is_better: metric == THROUGHPUT,
                    points,
                    ..Series::default()
                });
            }
            let event = PatchEvent {
                rollout: ROLLOUT.into(),
                time: patch,
                host: Some(name.clone()),
                ..PatchEvent::default()
            };
            run.dataset.events.extend(is_patched.then_some(event));
            run.restarts.push(EventLog {
                host: name,
                patched_since: is_patched.then_some(patch),
                interval: INTERVAL,
                span: (START, END),
                times,
            });
        }
        run
    }
}

impl Run {
    /// All that the checks find at some moment, worst first.
    pub(crate) fn findings(&self, now: i64) -> Vec<Finding> {
        let mut dataset = self.dataset.clone();
        for series in &mut dataset.series {
            series.points.retain(|point| point.time < now);
        }
        let mut restarts = self.restarts.clone();
        for log in &mut restarts {
            log.span.1 = now;
            log.times.retain(|time| *time < now);
        }
        let options = Options { start_up_ms: 90 * INTERVAL, ..Options::default() };
        let mut findings = judge(&dataset, ROLLOUT, &options)[0].gate_findings(&5.0);
        findings.push(check_restarts(&restarts));
        findings.sort_by_key(|finding| finding.decision);
        findings
    }
}

/// The worst decision of some checks.
pub(crate) fn worst(findings: &[Finding], is_wanted: impl Fn(CheckName) -> bool) -> Decision {
    let own = findings.iter().filter(|finding| is_wanted(finding.check));
    own.map(|finding| finding.decision).min().unwrap_or(Decision::Pass)
}
