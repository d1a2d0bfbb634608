//! Turns series, whose points may come at any times, into measures with one value for each block.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::sync::Arc;

use crate::history::PatchHistory;
use crate::time::{DAY, HOUR, is_sane, median_gap, spacing};
use crate::{Dataset, Grid, Measure, PatchEvent, Point, Series, Track, label, zeros};

/// Points are merged until a measure has no more blocks than this: about three weeks of hours.
pub const MOST_BLOCKS: i64 = 500;
/// A recent rollout is cut into at least this many blocks, so that it can be judged within minutes.
const FEWEST_YOUNG_BLOCKS: i64 = 6;
/// Without controls the baseline must show the daily cycle twice, so it is never cut shorter.
pub const SHORTEST_UNCONTROLLED_BASELINE: i64 = 2 * DAY;
/// For runs that come once a day or less often, this many are used on each side of the patch: a week of nightly runs.
const NIGHTS: i64 = 7;
/// For more frequent data, the baseline reaches back this far, which covers two weekly cycles.
const BASELINE: i64 = 15 * DAY;

/// One measure for each metric and stream of `series`. With a `window`, only that much time is used on each side of a
/// host's patch. If `finer` is true, a recent rollout gets shorter blocks.
pub(crate) fn measures<'a>(
    series: &[&'a Series],
    history: &PatchHistory,
    (window, finer): (Option<i64>, bool),
) -> Vec<Measure<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &one in series {
        let stream = [label::STREAM, label::SOURCE].map(|name| one.label(name));
        let key = (stream, &one.metric, &one.unit, one.higher_is_better);
        groups.entry(key).or_default().push(one);
    }
    groups.into_values().map(|group| measure(group, history, (window, finer))).collect()
}

/// The measures of a dataset without regard to any rollout, as needed for planning one.
pub fn measures_of(dataset: &Dataset) -> Vec<Measure<'_>> {
    let series = Vec::from_iter(&dataset.series);
    measures(&series, &PatchHistory::new(&[], ""), (None, false))
}

fn measure<'a>(
    mut group: Vec<&'a Series>,
    history: &PatchHistory,
    (window, finer): (Option<i64>, bool),
) -> Measure<'a> {
    // Sort, so that the result does not depend on the order of the input, even through rounding.
    group.sort_by_key(|one| &one.labels);
    let mut points = Vec::from_iter(group.iter().map(|one| usable_points(one)));
    let arrivals = group.iter().filter_map(|one| Some(history.arrival(&one.labels)?.time));
    let spacing = usual_spacing(&points, arrivals.min().unwrap_or(i64::MAX));
    let window = window.or((spacing >= DAY).then_some(NIGHTS * spacing));
    let (arrival, is_staged) = keep_near_rollout(&group, &mut points, history, window);

    let (first, last) = span_of(&points).unwrap_or_default();
    let mut width = spacing;
    while (last - first) / width >= MOST_BLOCKS {
        width *= 2;
    }
    // Finer blocks come at the price of a shorter baseline.
    let least_baseline = if is_staged { 0 } else { SHORTEST_UNCONTROLLED_BASELINE };
    let is_young = |width: i64| arrival.is_some_and(|at| last - at < FEWEST_YOUNG_BLOCKS * width);
    while finer && width > spacing && is_young(width) && MOST_BLOCKS * width / 2 >= least_baseline {
        width /= 2;
        for points in &mut points {
            points.retain(|point| last - point.time < MOST_BLOCKS * width);
        }
    }

    // Align the blocks to the patch time, so that their edges stay the same as new data arrive.
    let anchor = arrival.unwrap_or(last);
    let edge = anchor - (anchor - quietest_offset(&points, spacing)).rem_euclid(spacing);
    let start_of = |point: &Point| point.time - (point.time - edge).rem_euclid(width);
    let mut starts = Vec::new();
    for points in &points {
        starts.extend(
            points.chunk_by(|a, b| start_of(a) == start_of(b)).map(|run| start_of(&run[0])),
        );
    }
    starts.sort_unstable();
    starts.dedup();
    let grid = Grid { starts, width, since: first };

    // A monitoring system's point covers the time up to the next one. A benchmark's run does not.
    let covers = if spacing <= HOUR { spacing - 1 } else { 0 };
    let tracks = group.iter().zip(&points).filter_map(|(series, points)| {
        track(series, points, &history.events(&series.labels), &grid, covers)
    });
    let like = group[0];
    Measure {
        metric: like.metric.clone(),
        unit: like.unit.clone(),
        higher_is_better: like.higher_is_better,
        stream: like.label(label::STREAM).map(str::to_owned),
        source: like.label(label::SOURCE).map(str::to_owned),
        tracks: tracks.collect(),
        grid: Arc::new(grid),
    }
}

/// In time order, without gaps.
fn usable_points(series: &Series) -> Vec<Point> {
    let has_zeros = zeros::count_in(series);
    let is_usable = |point: &&Point| {
        let value = point.value as f32;
        is_sane(point.time) && value.is_finite() && (value > 0.0 || has_zeros && value == 0.0)
    };
    let mut points = Vec::from_iter(series.points.iter().filter(is_usable).copied());
    points.sort_by(|a, b| a.time.cmp(&b.time).then(a.value.total_cmp(&b.value)));
    points
}

/// The median spacing of the series' points around the time `near`. Runs that start at about the same hour each day
/// count as daily, unless they go on for hours.
fn usual_spacing(series: &[Vec<Point>], near: i64) -> i64 {
    let of_series = |points: &Vec<Point>| {
        let (at, reach) = (points.partition_point(|point| point.time < near), MOST_BLOCKS as usize);
        let times = points[at.saturating_sub(reach)..points.len().min(at + reach)]
            .iter()
            .map(|point| point.time);
        let usual = spacing(times.clone())?;
        let is_part_of_day = (2 * HOUR..DAY - 2 * HOUR).contains(&usual);
        if is_part_of_day { median_gap(times) } else { Some(usual) }
    };
    let mut spacings = Vec::from_iter(series.iter().filter_map(of_series));
    spacings.sort_unstable();
    let usual = spacings.get(spacings.len() / 2).copied().unwrap_or(DAY);
    if (usual - DAY).abs() <= DAY / 4 { DAY } else { usual }
}

/// Drops the points that lie far from the rollout, so that a long history does not make judging slower. Returns when
/// the rollout arrived, and whether it was staged: some series got it over half a day later, or never.
fn keep_near_rollout(
    group: &[&Series],
    points: &mut [Vec<Point>],
    history: &PatchHistory,
    window: Option<i64>,
) -> (Option<i64>, bool) {
    let arrivals = Vec::from_iter(group.iter().map(|one| history.arrival(&one.labels)));
    let Some(first) = arrivals.iter().flatten().map(|event| event.time).min() else {
        return (None, true);
    };
    // The rollout is of no more interest once every host has moved on to a later one.
    let moved_on = |(series, arrival): (&&Series, &Option<&PatchEvent>)| {
        let since = arrival.as_ref()?.time;
        let is_later =
            |event: &&PatchEvent| event.time > since + DAY / 4 && history.supersedes(event);
        let later = history.events(&series.labels).into_iter().find(is_later);
        Some(later.map_or(i64::MAX, |event| event.time))
    };
    let end = group.iter().zip(&arrivals).filter_map(moved_on).max().unwrap_or(i64::MAX);
    let last_point = span_of(points).map_or(first, |(_, last)| last);
    let from = first.min(last_point).saturating_sub(window.unwrap_or(BASELINE));
    let latest = arrivals.iter().flatten().map(|event| event.end()).max().unwrap_or(first);
    for (points, arrival) in points.iter_mut().zip(&arrivals) {
        let patched = arrival.map_or(latest, PatchEvent::end);
        let to = window.map_or(end, |window| end.min(patched.saturating_add(window)));
        points.retain(|point| (from..to).contains(&point.time));
    }
    let waited = |event: &Option<&PatchEvent>| event.is_none_or(|one| one.time - first > DAY / 2);
    (Some(first), arrivals.iter().any(waited))
}

fn span_of(series: &[Vec<Point>]) -> Option<(i64, i64)> {
    let first = series.iter().filter_map(|points| points.first()).map(|point| point.time).min()?;
    let last = series.iter().filter_map(|points| points.last()).map(|point| point.time).max()?;
    Some((first, last))
}

/// The offset, within one spacing, that is furthest from when points come: opposite their circular mean. Blocks begin
/// there, so that the points of one nightly run fall into one block.
fn quietest_offset(series: &[Vec<Point>], spacing: i64) -> i64 {
    let (mut sine, mut cosine) = (0.0, 0.0);
    for point in series.iter().filter_map(|points| points.first()) {
        let angle = point.time.rem_euclid(spacing) as f64 / spacing as f64 * TAU;
        sine += angle.sin();
        cosine += angle.cos();
    }
    (f64::atan2(-sine, -cosine) / TAU * spacing as f64) as i64
}

/// Builds a track from each block's mean, weighted by requests. In a block that contains an event, only
/// the points after the event count.
fn track<'a>(
    series: &'a Series,
    points: &[Point],
    events: &[&PatchEvent],
    grid: &Grid,
    covers: i64,
) -> Option<Track<'a>> {
    let block_of = |point: &Point| grid.starts.partition_point(|start| *start <= point.time) - 1;
    let first = block_of(points.first()?);
    let length = block_of(points.last()?) + 1 - first;
    let (mut values, mut loads) = (vec![f32::NAN; length], vec![f32::NAN; length]);
    let mut spans = vec![(0, 0); length];
    let mut rest = points;
    while let Some(next) = rest.first() {
        let at = block_of(next);
        let end = grid.starts[at] + grid.width;
        let (block, later) = rest.split_at(rest.partition_point(|point| point.time < end));
        rest = later;
        let last = block[block.len() - 1].time;
        let passed = events.iter().map(|event| event.end()).filter(|end| *end <= last).max();
        let block = &block[block.partition_point(|point| Some(point.time) < passed)..];

        let known = block.iter().map(|point| point.load.filter(|load| *load > 0.0));
        let load = known.sum::<Option<f64>>().map(|total| total / block.len() as f64);
        // Do not weight a rate, such as throughput, by load: that would weight it by itself.
        let is_weighted = load.is_some() && !series.higher_is_better;
        let weight = |point: &Point| point.load.filter(|_| is_weighted).unwrap_or(1.0);
        let total: f64 = block.iter().map(|point| weight(point) * point.value).sum();
        values[at - first] = (total / block.iter().map(weight).sum::<f64>()) as f32;
        loads[at - first] = load.map_or(f32::NAN, |load| load as f32);
        spans[at - first] = (block[0].time, last + covers);
    }
    if loads.iter().all(|load| load.is_nan()) {
        loads.clear();
    }
    Some(Track {
        labels: &series.labels,
        first,
        values: values.into(),
        loads: loads.into(),
        spans: spans.into(),
        error_pct: series.error_pct,
    })
}
