//! Times the analysis on simulated data of the sizes that the collector gives it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use patchwatch_analysis::{
    Dataset, Options, PatchEvent, Point, Series, find_steps, judge, label, recent_step,
};

const BLOCK_MS: i64 = 1_800_000;

fn main() {
    let mut random = fastrand::Rng::with_seed(1);
    let quiet = points(240, usize::MAX, &mut random);
    let calls = fastest(|| (0..10_000).for_each(|_| _ = black_box(recent_step(black_box(&quiet)))));
    println!("recent_step, 240 quiet points: {:.1?}", calls / 10_000);

    for count in [10_000, 100_000, 1_000_000] {
        let series = points(count, count / 2, &mut random);
        println!("find_steps, {count} points: {:.1?}", fastest(|| find_steps(&series)));
    }

    let fleet = cohort(400, 20, &mut random);
    let time = fastest(|| judge(&fleet, "new", &Options::default()));
    println!("judge, 400 hosts x 20 series x 300 points: {time:.2?}");

    // With no controls, most of the work is in the noise models and their quantiles.
    let mut alone = cohort(1, 20, &mut random);
    alone.series.iter_mut().for_each(|series| series.points.truncate(240));
    let time = fastest(|| judge(&alone, "new", &Options::default()));
    println!("judge, 1 host x 20 series x 240 points: {time:.2?}");
}

fn fastest<T>(work: impl Fn() -> T) -> Duration {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    };
    (0..3).map(time).min().unwrap_or_default()
}

/// Noisy points that rise by 10% at `step`.
fn points(count: usize, step: usize, random: &mut fastrand::Rng) -> Vec<Point> {
    let point = |at: usize| Point {
        time: at as i64 * BLOCK_MS,
        value: (100.0 + 10.0 * random.f64()) * if at < step { 1.0 } else { 1.1 },
        load: Some(500.0 + 100.0 * random.f64()),
    };
    (0..count).map(point).collect()
}

/// A cohort patched in four waves.
fn cohort(hosts: usize, streams: usize, random: &mut fastrand::Rng) -> Dataset {
    let mut dataset = Dataset::default();
    for host in 0..hosts {
        let (name, patch) = (format!("db-{host}"), 180 + 30 * (host % 4));
        for stream in 0..streams {
            let labels = [(label::HOST, name.clone()), (label::STREAM, stream.to_string())];
            let labels = labels.map(|(name, value)| (name.to_owned(), value)).into();
            let points = points(300, patch, random);
            dataset.series.push(Series { labels, points, ..Series::default() });
        }
        let (rollout, time) = ("new".to_owned(), patch as i64 * BLOCK_MS);
        dataset.events.push(PatchEvent { rollout, time, host: Some(name), ..Default::default() });
    }
    dataset
}
