//! The time scales of a judgement: which hours count, and how long a block of time is.

use std::f64::consts::TAU;

use super::estimate::{Design, FEWEST_BLOCKS};
use super::segments::SeriesSegment;
use super::{Options, clusters};
use crate::history::PatchHistory;
use crate::time::{DAY, HOUR, MINUTE, median_gap, spacing};
use crate::{PatchEvent, Series};

/// Points are merged until there are no more blocks than this.
const MOST_BLOCKS: i64 = 256;

/// A young rollout is cut into at least this many blocks where its points allow, so that it is
/// judged within minutes. The baseline is then only as long as [`MOST_BLOCKS`] of them.
const FEWEST_YOUNG_BLOCKS: i64 = 4;

/// Without controls the baseline must show the daily cycle, so it is never cut shorter than this.
pub const SHORTEST_UNCONTROLLED_BASELINE: i64 = 2 * DAY;

/// Measurements that go on for longer than this each day are no nightly run.
const SHORTEST_PART_OF_DAY: i64 = 2 * HOUR;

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

/// The same for a comparison with controls, with a point every hour. Closer points offer more looks,
/// so it falls with the square of their spacing, down to the second figure.
const CONTROLLED_TAIL: (f64, f64) = (0.012, 0.002);

/// The same for a week of nightly runs, which offers only five looks.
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
    /// How much of the time before the patch has measurements, inside the span or before it.
    measured_history: i64,
}

impl TimeGrid {
    /// The grid for one metric of a cohort and the segments inside it, if there are any.
    pub(super) fn new<'a>(
        series: &[&'a Series],
        history: &PatchHistory<'a>,
        options: &Options,
    ) -> Option<(Self, Vec<SeriesSegment<'a>>)> {
        let arrivals = series.iter().filter_map(|series| history.arrival(series));
        let arrival = arrivals.clone().map(|event| event.time).min()?;
        let waits =
            |one: &&Series| history.arrival(one).is_none_or(|event| event.time - arrival > DAY / 2);
        let is_staged = series.iter().any(waits);
        let spacing = usual_spacing(series, is_staged)?;
        let window = options.window_ms.map(|window| window.clamp(1, LONGEST_WINDOW));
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
        let reach = window.unwrap_or(baseline_reach(last_patched - arrival));
        for segment in &mut segments {
            segment
                .observations
                .retain(|s| (arrival - reach..=last_patched + reach).contains(&s.time));
        }
        let begins =
            segments.iter().filter_map(|one| one.observations.first()).map(|s| s.time).min()?;
        clusters::drop_cold_baselines(
            &mut segments,
            history,
            slowest_warm_up(options.history_ms.unwrap_or(arrival - begins)),
        );
        clusters::inherit_baselines(&mut segments);
        segments.retain(|segment| !segment.observations.is_empty());

        let (first, last) = span_of(&segments)?;
        let mut block = spacing;
        while (last - first) / block >= MOST_BLOCKS {
            block *= 2;
        }
        let measured_history =
            options.history_ms.unwrap_or_else(|| measured_time(&segments, (first, arrival), block));

        let coarse = block;
        let least_baseline = if is_staged { 0 } else { SHORTEST_UNCONTROLLED_BASELINE };
        while block > spacing
            && last - first_patched < FEWEST_YOUNG_BLOCKS * block
            && MOST_BLOCKS * block / 2 >= least_baseline
        {
            block /= 2;
        }
        if block < coarse {
            for segment in &mut segments {
                segment.observations.retain(|point| last - point.time < MOST_BLOCKS * block);
            }
            segments.retain(|segment| !segment.observations.is_empty());
        }
        let (first, last) = span_of(&segments)?;
        // Blocks are counted from the patch, so that they stay the same from one look to the next.
        let edge = arrival
            - (arrival - block_edge_offset(&segments, spacing, arrival)).rem_euclid(spacing);
        let origin = first - (first - edge).rem_euclid(block);
        Some((
            Self {
                spacing,
                arrival,
                first_patched,
                span: (first, last),
                origin,
                block,
                window,
                measured_history,
            },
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
        slowest_warm_up(self.measured_history)
    }

    /// The first point after a reboot never counts, unless it comes long after.
    pub(super) fn least_warm_up(&self) -> i64 {
        self.spacing.min(self.slowest_warm_up())
    }

    /// The chance, each side, that one look's interval misses.
    pub(super) fn tail(&self, design: Design) -> f64 {
        let few_looks = self.window.is_some_and(|window| window <= NIGHTS * self.spacing);
        if few_looks {
            TAIL_OF_FEW_LOOKS
        } else if design == Design::Controlled {
            let (most, least) = CONTROLLED_TAIL;
            (most * (self.spacing as f64 / HOUR as f64).powi(2)).clamp(least, most)
        } else {
            TAIL
        }
    }
}

/// How far back the baseline reaches where there is no window.
pub(super) fn baseline_reach(patched_for: i64) -> i64 {
    (BASELINE_PER_PATCHED_TIME * patched_for).max(SHORTEST_BASELINE)
}

fn slowest_warm_up(history: i64) -> i64 {
    (history / HISTORY_PER_WARM_UP).clamp(1, SLOWEST_WARM_UP)
}

/// The times of the first and last points.
fn span_of(segments: &[SeriesSegment]) -> Option<(i64, i64)> {
    let first =
        segments.iter().filter_map(|one| one.observations.first()).map(|point| point.time).min()?;
    let last =
        segments.iter().filter_map(|one| one.observations.last()).map(|point| point.time).max()?;
    Some((first, last))
}

/// The length of the blocks between two times in which any host has a point.
fn measured_time(segments: &[SeriesSegment], (from, to): (i64, i64), block: i64) -> i64 {
    let mut is_measured = [false; MOST_BLOCKS as usize];
    for point in segments.iter().flat_map(|one| &one.observations).filter(|point| point.time < to) {
        is_measured[((point.time - from) / block) as usize] = true;
    }
    (is_measured.iter().filter(|is| **is).count() as i64 * block).min(to - from)
}

/// The median spacing of a sample of the series. Runs that start at about the same hour are daily.
///
/// Hosts that are measured for some hours of each day are compared with controls hour by hour. With
/// no controls, nothing cancels what happened on a day, so each day counts once.
fn usual_spacing(series: &[&Series], is_staged: bool) -> Option<i64> {
    let of_series = |series: &&Series| {
        let usable = series.points.iter().filter(|point| point.log_value().is_some());
        let mut times: Vec<_> = usable.map(|point| point.time).collect();
        times.sort_unstable();
        let usual = spacing(times.iter().copied())?;
        let is_part_of_day =
            is_staged && (SHORTEST_PART_OF_DAY..DAY - SHORTEST_PART_OF_DAY).contains(&usual);
        if is_part_of_day { median_gap(times.iter().copied()) } else { Some(usual) }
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
