//! Turns a measure's tracks into rows of logarithms, relative to each host's usual value at its usual load.

use std::collections::BTreeMap;

use super::periods::{Period, State, Timeline};
use super::row::{Cell, FEWEST_BLOCKS, Row, median_and_sd, median_or_zero};
use crate::load::{LoadCurve, LoadFit, PERIODS};
use crate::stats::{SPIKE_SDS, mean};
use crate::{Measure, PatchEvent, Track, label};

/// How a measure's values become cells.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Treatment {
    /// Added to each value, so that zero has a logarithm and tiny values do not count as large changes.
    pub(crate) floor: f64,
    /// Whether to take out what load explains.
    pub(crate) at_equal_load: bool,
    /// Whether blocks are weighted by their number of requests.
    pub(crate) by_requests: bool,
}

/// One row for each stretch of a track, which is the time between two other rollouts. The cells still hold raw
/// logarithms and loads. Unpatched blocks are left out for `cold` milliseconds after a reboot.
pub(super) fn rows_of<'a>(
    measure: &Measure,
    track: &Track<'a>,
    (timeline, events): (&Timeline, &[&PatchEvent]),
    (floor, cold): (f64, i64),
) -> Vec<(u32, Row<'a>)> {
    let (periods, sign) = (timeline.periods(events), measure.sign() as f32);
    let is_patched = |period: &&Period| period.state == State::Patched;
    let arrival = periods.iter().find(is_patched).map(|period| period.begins);
    let empty = Row {
        labels: track.labels,
        host: track.host(),
        arrival,
        unpatched: Vec::new(),
        patched: Vec::new(),
        doubtful: Vec::new(),
        before: 0,
        level: 0.0,
        load: None,
        loan: None,
        scatter: 0.0,
        tests: Default::default(),
        weight: 1.0,
    };
    let mut rows =
        Vec::from_iter((0..=periods[periods.len() - 1].stretch).map(|n| (n, empty.clone())));
    let mut at = 0;
    for (index, value) in track.values.iter().enumerate() {
        let value = sign * (value + floor as f32).ln();
        if !value.is_finite() {
            continue;
        }
        let (from, to) = track.span(index, &measure.grid);
        while periods.get(at + 1).is_some_and(|next| next.begins <= to) {
            at += 1;
        }
        // A block with an event in it is neither before nor after.
        let period = &periods[at];
        if from < period.counts_from {
            continue;
        }
        let age = period.cold_since.map_or(i64::MAX, |since| from - since);
        let load = track.loads.get(index).copied().filter(|load| *load > 0.0 && load.is_finite());
        let cell = Cell {
            column: (track.first + index) as u32,
            value,
            trimmed: 0.0,
            demand: load.unwrap_or(f32::NAN),
            age: age as f32,
        };
        let row = &mut rows[period.stretch as usize].1;
        match period.state {
            State::Unpatched if age >= cold => {
                row.unpatched.push(cell);
                row.before += usize::from(arrival.is_none_or(|arrival| from < arrival));
            }
            State::Patched => row.patched.push(cell),
            State::Confounded => row.doubtful.push(cell),
            State::Unpatched | State::Superseded => {}
        }
    }
    rows.retain(|(_, row)| row.unpatched.len() + row.patched.len() + row.doubtful.len() > 0);
    for (_, row) in &mut rows {
        // Levels come from the time that all hosts share, before the first of them was patched.
        let is_early = |cell: &Cell| {
            timeline.arrival.is_none_or(|first| measure.grid.starts[cell.column as usize] < first)
        };
        let early = row.unpatched.partition_point(is_early);
        let cells = if early >= FEWEST_BLOCKS { &row.unpatched[..early] } else { &row.unpatched };
        let loads = || cells.iter().map(|cell| cell.demand).filter(|load| !load.is_nan());
        row.load = mean(loads().map(f64::from)).filter(|_| 2 * loads().count() > cells.len());
        row.level = mean(cells.iter().map(|cell| cell.value.into())).unwrap_or(0.0);
    }
    rows
}

/// Learns the effect of load from the unpatched cells.
pub(super) fn load_curve<'r>(
    rows: impl Iterator<Item = &'r Row<'r>>,
    columns: usize,
) -> Option<LoadCurve> {
    // The curve is fitted on movement within periods, so a period must hold several blocks.
    let period = columns.div_ceil(PERIODS).max(2 * FEWEST_BLOCKS) as u32;
    let (mut fit, mut pairs) = (None, Vec::new());
    for row in rows {
        let Some(usual) = row.load else { continue };
        for run in row.unpatched.chunk_by(|a, b| a.column / period == b.column / period) {
            let known = run.iter().filter(|cell| !cell.demand.is_nan());
            pairs.clear();
            pairs.extend(
                known.map(|cell| {
                    (f64::from(demand(cell, usual as f32)).ln(), f64::from(cell.value))
                }),
            );
            let at = (run[0].column / period) as usize;
            fit.get_or_insert_with(LoadFit::default).add(at, pairs.iter().copied());
        }
    }
    fit.map(|fit| fit.curve())
}

/// A cell's load as a multiple of the usual load. It is clamped, so that no sum of weights is zero or infinite.
fn demand(cell: &Cell, usual: f32) -> f32 {
    (cell.demand / usual).clamp(1e-6, 1e6)
}

/// Subtracts from each cell the row's level and the effect of the cell's load.
pub(super) fn centre(row: &mut Row, curve: Option<&LoadCurve>) {
    let (level, usual) = (row.level as f32, row.load.map(|load| load as f32));
    for cell in row.cells_mut() {
        cell.value -= level;
        cell.demand =
            usual.map(|usual| demand(cell, usual)).filter(|one| !one.is_nan()).unwrap_or(1.0);
        if let Some(curve) = curve {
            cell.value -= curve.at_ratio(cell.demand);
        }
    }
}

/// Combines the rows of each host. Workloads get equal weight in a geometric mean. Client applications that time the
/// same host are weighted by their requests.
pub(super) fn combine(rows: Vec<(u32, Row<'_>)>) -> Vec<Row<'_>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for (stretch, row) in rows {
        let names = [label::INSTANCE_TYPE, label::VERSION].map(|name| row.labels.get(name));
        let past = (row.before >= FEWEST_BLOCKS, row.loan.map(|loan| loan.lender));
        hosts.entry((row.host, names, row.arrival, stretch, past)).or_default().push(row);
    }
    let combined = |mut parts: Vec<_>| if parts.len() == 1 { parts.pop() } else { merged(parts) };
    hosts.into_values().filter_map(combined).collect()
}

fn merged(mut parts: Vec<Row<'_>>) -> Option<Row<'_>> {
    for part in &mut parts {
        // One workload's spike would be too small to see in the mean of all, so it is trimmed first.
        let (_, scatter) = median_and_sd(part.unpatched.iter().map(|cell| cell.value));
        let reach = if part.loan.is_some() { f32::MAX } else { SPIKE_SDS * scatter };
        for cells in [&mut part.unpatched, &mut part.patched, &mut part.doubtful] {
            let middle = median_or_zero(&Vec::from_iter(cells.iter().map(|cell| cell.value)));
            for cell in cells {
                let kept = cell.value.clamp(middle - reach, middle + reach);
                (cell.value, cell.trimmed) = (kept, cell.value - kept);
            }
        }
        let is_workload = part.labels.contains_key(label::WORKLOAD);
        part.weight = part.load.filter(|_| !is_workload).unwrap_or(1.0);
    }
    let average = |cells: fn(&Row) -> Vec<Cell>| {
        let mut columns = BTreeMap::<u32, (f32, Cell)>::new();
        for part in &parts {
            for cell in cells(part) {
                let (total, mean) = columns.entry(cell.column).or_insert((0.0, cell));
                *total += part.weight as f32;
                let share = part.weight as f32 / *total;
                mean.value += share * (cell.value - mean.value);
                mean.trimmed += share * (cell.trimmed - mean.trimmed);
                mean.demand += share * (cell.demand - mean.demand);
            }
        }
        Vec::from_iter(columns.into_values().map(|(_, cell)| cell))
    };
    Some(Row {
        unpatched: average(|part| part.unpatched.clone()),
        patched: average(|part| part.patched.clone()),
        doubtful: average(|part| part.doubtful.clone()),
        before: average(|part| part.past().to_vec()).len(),
        level: crate::stats::weighted_mean(parts.iter().map(|part| (part.weight, part.level)))?,
        load: parts.iter().map(|part| part.load).sum(),
        weight: 1.0,
        ..parts.into_iter().max_by(|a, b| a.weight.total_cmp(&b.weight))?
    })
}
