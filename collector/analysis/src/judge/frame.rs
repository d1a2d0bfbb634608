//! The time scales of a judgement: which hours count, and how long a block of time is.

use std::f64::consts::TAU;

use super::estimate::FEWEST_BLOCKS;
use super::tracks::{History, Track, end};
use crate::Series;
use crate::time::{DAY, HOUR, MINUTE, spacing};

/// Points are merged until there are no more blocks than this.
const MOST_BLOCKS: i64 = 256;

/// How many runs of nightly data are used on each side of a patch.
const NIGHTS: i64 = 7;

/// Caches are assumed to warm with a time constant of up to a twentieth of the history, or this.
const SLOWEST_WARM_UP: i64 = 8 * HOUR;

#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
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

impl Frame {
    /// The frame for one metric of a cohort and the tracks inside it, if there are any.
    pub(super) fn new<'a>(
        series: &[&'a Series],
        history: &History<'a>,
        window: Option<i64>,
    ) -> Option<(Self, Vec<Track<'a>>)> {
        let spacing = usual_spacing(series)?;
        let arrivals = series.iter().filter_map(|series| history.arrival(series));
        let arrival = arrivals.clone().map(|event| event.time).min()?;
        let window = window.map(|window| window.clamp(1, 36_500 * DAY));
        let window = window.or((spacing >= DAY).then_some(NIGHTS * spacing));

        let mut tracks = Vec::new();
        for series in series {
            let limit = history.arrival(series).map(end).zip(window).map(|(end, more)| end + more);
            for mut track in history.tracks(series, spacing) {
                track.samples.retain(|s| !s.patched || limit.is_none_or(|limit| s.time < limit));
                tracks.push(track);
            }
        }
        let samples = || tracks.iter().flat_map(|track| &track.samples);
        let last_patched = samples().filter(|s| s.patched).map(|s| s.time).max().unwrap_or(arrival);
        let first_patched =
            samples().filter(|s| s.patched).map(|s| s.time).min().unwrap_or(arrival);
        let reach = window.unwrap_or((4 * (last_patched - arrival)).max(15 * DAY));
        for track in &mut tracks {
            track.samples.retain(|s| (arrival - reach..=last_patched + reach).contains(&s.time));
        }
        tracks.retain(|track| !track.samples.is_empty());

        let first =
            tracks.iter().filter_map(|track| track.samples.first()).map(|s| s.time).min()?;
        let last = tracks.iter().filter_map(|track| track.samples.last()).map(|s| s.time).max()?;
        let mut block = spacing;
        while (last - first) / block >= MOST_BLOCKS {
            block *= 2;
        }
        // Blocks are counted from the patch, so that they stay the same from one look to the next.
        let edge = arrival - (arrival - quiet_phase(&tracks, spacing, arrival)).rem_euclid(spacing);
        let origin = first - (first - edge).rem_euclid(block);
        Some((
            Self { spacing, arrival, first_patched, span: (first, last), origin, block, window },
            tracks,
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

    /// How many patched blocks a verdict needs. A shared machine has bad spells that last for
    /// several short blocks, so those need more.
    pub(super) fn fewest_patched(&self) -> usize {
        if self.block < MINUTE { 4 * FEWEST_BLOCKS } else { FEWEST_BLOCKS }
    }

    /// The time constant of the slowest warm-up that is allowed for without being seen.
    pub(super) fn slowest_warm_up(&self) -> i64 {
        ((self.arrival - self.span.0) / 20).clamp(1, SLOWEST_WARM_UP)
    }

    /// The chance, each side, that one look's interval misses. It is set by simulation so that
    /// all looks together miss under 5% of the time: a week of nightly runs offers only five.
    pub(super) fn tail(&self) -> f64 {
        let few_looks = self.window.is_some_and(|window| window <= NIGHTS * self.spacing);
        if few_looks { 0.0125 } else { 0.006 }
    }
}

/// The median spacing of a sample of the series. Runs that start at about the same hour are daily.
fn usual_spacing(series: &[&Series]) -> Option<i64> {
    let of_series = |series: &&Series| {
        let usable = series.points.iter().filter(|point| point.log_value().is_some());
        let mut times: Vec<_> = usable.map(|point| point.time).collect();
        times.sort_unstable();
        spacing(times.iter().copied())
    };
    let sample = series.iter().step_by(series.len() / 32 + 1);
    let mut spacings: Vec<_> = sample.filter_map(of_series).collect();
    spacings.sort_unstable();
    let usual = *spacings.get(spacings.len() / 2)?;
    Some(if (usual - DAY).abs() <= DAY / 4 { DAY } else { usual })
}

/// The offset, within one spacing, that is furthest from when points come. An edge there splits no
/// night's run in two.
fn quiet_phase(tracks: &[Track], spacing: i64, arrival: i64) -> i64 {
    let sample = tracks.iter().step_by(tracks.len() / 16 + 1);
    let earlier =
        sample.flat_map(|track| track.samples.iter().filter(|s| s.time < arrival).take(32));
    let angles =
        earlier.map(|sample| sample.time.rem_euclid(spacing) as f64 / spacing as f64 * TAU);
    let (sine, cosine) =
        angles.fold((0.0, 0.0), |(s, c), angle| (s + angle.sin(), c + angle.cos()));
    (f64::atan2(-sine, -cosine) / TAU * spacing as f64) as i64
}
