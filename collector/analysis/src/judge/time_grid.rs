//! The time scales of a judgement: which hours count, and how long a block of time is.

use std::f64::consts::TAU;

use super::clusters;
use super::estimate::FEWEST_BLOCKS;
use super::segments::SeriesSegment;
use crate::history::PatchHistory;
use crate::time::{DAY, HOUR, MINUTE, spacing};
use crate::{PatchEvent, Series};

/// Points are merged until there are no more blocks than this.
const MOST_BLOCKS: i64 = 256;

/// How many runs of nightly data are used on each side of a patch.
const NIGHTS: i64 = 7;

/// The longest time constant of a warm-up that is assumed without being seen.
const SLOWEST_WARM_UP: i64 = 8 * HOUR;

/// A window is clamped to a century, so that adding it to a time cannot overflow.
const LONGEST_WINDOW: i64 = 36_500 * DAY;

/// With no window, the baseline reaches back this many times as long as the patch has been on.
const BASELINE_PER_PATCHED_TIME: i64 = 4;

/// With no window, it reaches back at least this far, which holds two weekly cycles.
const SHORTEST_BASELINE: i64 = 15 * DAY;

/// A verdict needs this many times more blocks when they are under a minute long. A shared machine
/// has slow spells that last for several of those.
const SHORT_BLOCK_FACTOR: usize = 4;

/// The history is at least this many time constants of any warm-up that is assumed without being
/// seen.
const HISTORY_PER_WARM_UP: i64 = 20;

/// The probability, on each side, that one look's interval misses. It is set by simulation, so that
/// all looks at a rollout together miss under 5% of the time.
const TAIL: f64 = 0.006;

/// The same for a week of nightly runs, which offers only five looks. It is set by simulation too.
const TAIL_OF_FEW_LOOKS: f64 = 0.0125;

/// Runs whose spacing is within this of a day are daily.
const DAILY_SLACK: i64 = DAY / 4;

/// To save time, the spacing is taken from at most this many series.
const SPACING_SAMPLE: usize = 32;

/// Likewise the time at which points come is taken from this many segments, and points of each.
const PHASE_SAMPLE: (usize, usize) = (16, 32);

/// The period that is judged, divided into blocks of equal length. Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeGrid {
    /// The usual time between points.
    pub(super) spacing: i64,
    /// When the rollout first reached the cohort.
    pub(super) arrival: i64,
    /// The time of the first patched point.
    pub(super) first_patched: i64,
    /// The first and last times that count.
    pub(super) span: (i64, i64),
    /// Where block 0 begins.
    origin: i64,
    pub(super) block: i64,
    /// How much is used on each side of a patch, if there is a limit.
    pub(super) window: Option<i64>,
}

impl TimeGrid {
    /// The grid for one metric of a cohort and the segments inside it, if there are any.
    pub(super) fn new<'a>(
        series: &[&'a Series],
        history: &PatchHistory<'a>,
        window: Option<i64>,
    ) -> Option<(Self, Vec<SeriesSegment<'a>>)> {
        let spacing = usual_spacing(series)?;
        let arrivals = series.iter().filter_map(|series| history.arrival(series));
        let arrival = arrivals.clone().map(|event| event.time).min()?;
        let window = window.map(|window| window.clamp(1, LONGEST_WINDOW));
        let window = window.or((spacing >= DAY).then_some(NIGHTS * spacing));

        let mut segments = Vec::new();
        for series in series {
            let limit = history
                .arrival(series)
                .map(PatchEvent::end)
                .zip(window)
                .map(|(end, more)| end + more);
            for mut segment in history.segments(series, spacing) {
                segment
                    .observations
                    .retain(|s| !s.patched || limit.is_none_or(|limit| s.time < limit));
                segments.push(segment);
            }
        }
        let observations = || segments.iter().flat_map(|segment| &segment.observations);
        let last_patched =
            observations().filter(|s| s.patched).map(|s| s.time).max().unwrap_or(arrival);
        let first_patched =
            observations().filter(|s| s.patched).map(|s| s.time).min().unwrap_or(arrival);
        let reach = window.unwrap_or(
            (BASELINE_PER_PATCHED_TIME * (last_patched - arrival)).max(SHORTEST_BASELINE),
        );
        for segment in &mut segments {
            segment
                .observations
                .retain(|s| (arrival - reach..=last_patched + reach).contains(&s.time));
        }
        let begins =
            segments.iter().filter_map(|one| one.observations.first()).map(|s| s.time).min()?;
        clusters::drop_cold_baselines(&mut segments, history, slowest_warm_up(arrival - begins));
        clusters::inherit_baselines(&mut segments);
        segments.retain(|segment| !segment.observations.is_empty());

        let first = segments
            .iter()
            .filter_map(|segment| segment.observations.first())
            .map(|s| s.time)
            .min()?;
        let last = segments
            .iter()
            .filter_map(|segment| segment.observations.last())
            .map(|s| s.time)
            .max()?;
        let mut block = spacing;
        while (last - first) / block >= MOST_BLOCKS {
            block *= 2;
        }
        // Blocks are counted from the patch, so that they stay the same from one look to the next.
        let edge = arrival
            - (arrival - block_edge_offset(&segments, spacing, arrival)).rem_euclid(spacing);
        let origin = first - (first - edge).rem_euclid(block);
        Some((
            Self { spacing, arrival, first_patched, span: (first, last), origin, block, window },
            segments,
        ))
    }

    pub(super) fn block_of(&self, time: i64) -> usize {
        ((time - self.origin) / self.block) as usize
    }

    pub(super) fn blocks(&self) -> usize {
        self.block_of(self.span.1) + 1
    }

    pub(super) fn middle_of(&self, block: usize) -> i64 {
        self.origin + block as i64 * self.block + self.block / 2
    }

    /// How many patched blocks a verdict needs.
    pub(super) fn fewest_patched(&self) -> usize {
        if self.block < MINUTE { SHORT_BLOCK_FACTOR * FEWEST_BLOCKS } else { FEWEST_BLOCKS }
    }

    /// The time constant of the slowest warm-up that is allowed for without being seen.
    pub(super) fn slowest_warm_up(&self) -> i64 {
        slowest_warm_up(self.arrival - self.span.0)
    }

    /// The chance, each side, that one look's interval misses.
    pub(super) fn tail(&self) -> f64 {
        let few_looks = self.window.is_some_and(|window| window <= NIGHTS * self.spacing);
        if few_looks { TAIL_OF_FEW_LOOKS } else { TAIL }
    }
}

fn slowest_warm_up(history: i64) -> i64 {
    (history / HISTORY_PER_WARM_UP).clamp(1, SLOWEST_WARM_UP)
}

/// The median spacing of a sample of the series. Runs that start at about the same hour are daily.
fn usual_spacing(series: &[&Series]) -> Option<i64> {
    let of_series = |series: &&Series| {
        let usable = series.points.iter().filter(|point| point.log_value().is_some());
        let mut times: Vec<_> = usable.map(|point| point.time).collect();
        times.sort_unstable();
        spacing(times.iter().copied())
    };
    let sample = series.iter().step_by(series.len() / SPACING_SAMPLE + 1);
    let mut spacings: Vec<_> = sample.filter_map(of_series).collect();
    spacings.sort_unstable();
    let usual = *spacings.get(spacings.len() / 2)?;
    Some(if (usual - DAY).abs() <= DAILY_SLACK { DAY } else { usual })
}

/// The offset, within one spacing, that is furthest from when points come. Blocks begin there, so
/// that the points of one nightly run fall into one block.
fn block_edge_offset(segments: &[SeriesSegment], spacing: i64, arrival: i64) -> i64 {
    let sample = segments.iter().step_by(segments.len() / PHASE_SAMPLE.0 + 1);
    let earlier = sample.flat_map(|segment| {
        segment.observations.iter().filter(|s| s.time < arrival).take(PHASE_SAMPLE.1)
    });
    let angles = earlier.map(|point| point.time.rem_euclid(spacing) as f64 / spacing as f64 * TAU);
    let (sine, cosine) =
        angles.fold((0.0, 0.0), |(s, c), angle| (s + angle.sin(), c + angle.cos()));
    (f64::atan2(-sine, -cosine) / TAU * spacing as f64) as i64
}
