//! Reduces segments to one number for each host and block of time, free of load and spikes.

use std::collections::{BTreeMap, BTreeSet};

use super::segments::{Observation, SeriesSegment};
use super::time_grid::TimeGrid;
use crate::load::{LoadCurve, LoadFit, PERIODS, bend};
use crate::stats::{mean, point_noise};
use crate::{label, spikes};

/// A label describes a kind of host, not single hosts, if it has this many hosts for each value.
const HOSTS_PER_SHARED_VALUE: usize = 4;

/// Load is fitted on movement within periods, so a period must hold several points.
const FEWEST_POINTS_A_PERIOD: i64 = 6;

#[derive(Clone)]
pub(super) struct Panel<'a> {
    pub(super) grid: TimeGrid,
    pub(super) units: Vec<Unit<'a>>,
    /// The curve that was taken out.
    pub(super) load: Option<LoadCurve>,
    pub(super) closed_loop: bool,
    pub(super) spikes: usize,
    /// The mean unpatched log value of the series that the patch is judged on.
    pub(super) baseline: Option<f64>,
}

/// One host running one version, with its workloads combined.
#[derive(Clone)]
pub(super) struct Unit<'a> {
    pub(super) host: Option<&'a str>,
    /// The machine whose unpatched cells it has, if they are not its own.
    pub(super) donor: Option<&'a str>,
    /// In time order, at most one a block.
    pub(super) cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) block: usize,
    /// How far the log value is from its reference. Higher is worse.
    pub(super) value: f64,
    /// The mean log load, counted from its reference, and the mean of its bend.
    pub(super) load: [f64; 2],
    pub(super) patched: bool,
    /// The time from the host's last event to the cell's first point.
    pub(super) age: Option<i64>,
}

/// What a series is measured from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reference {
    /// Its own unpatched points.
    Own,
    /// The unpatched points of like series on other hosts, for hosts that were born patched.
    Peers,
}

/// Where a segment's value and load are counted from.
#[derive(Clone, Copy)]
struct Centre {
    value: f64,
    load: Option<f64>,
}

impl<'a> Panel<'a> {
    pub(super) fn new(
        grid: TimeGrid,
        segments: &[SeriesSegment<'a>],
        reference: Reference,
        use_load: bool,
    ) -> Self {
        let mut centred = match reference {
            Reference::Own => own_centres(segments),
            Reference::Peers => peer_centres(segments),
        };
        let curve = fit_load(&grid, &centred).filter(|_| use_load);
        let closed_loop = curve.is_some_and(|curve| curve.is_closed_loop());
        let load = curve.filter(|_| !closed_loop);
        if load.is_none() {
            centred.iter_mut().for_each(|(_, centre)| centre.load = None);
        }
        let judged =
            centred.iter().filter(|(segment, _)| segment.observations.iter().any(|s| s.patched));
        let baseline = mean(judged.map(|(_, centre)| centre.value));

        let mut by_unit: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (segment, centre) in centred {
            let names = [label::HOST, label::INSTANCE_TYPE, label::VERSION, label::METHOD];
            let key =
                (names.map(|name| segment.series.label(name)), segment.epoch, segment.born_patched);
            by_unit.entry(key).or_default().push((segment, centre));
        }
        let mut panel = Self { grid, units: Vec::new(), load, closed_loop, spikes: 0, baseline };
        for (([host, ..], ..), segments) in by_unit {
            let cells = panel.cells(&segments);
            panel.units.push(Unit {
                host,
                donor: segments.iter().find_map(|(segment, _)| segment.donor),
                cells,
            });
        }
        panel
    }

    /// A copy with only the cells that pass.
    pub(super) fn filtered(&self, keep: impl Fn(&Unit, &Cell) -> bool) -> Self {
        let unit = |unit: &Unit<'a>| {
            let cells: Vec<_> =
                unit.cells.iter().filter(|cell| keep(unit, cell)).copied().collect();
            (!cells.is_empty()).then_some(Unit { cells, ..*unit })
        };
        Self { units: self.units.iter().filter_map(unit).collect(), ..*self }
    }

    fn cells(&mut self, segments: &[(&SeriesSegment, Centre)]) -> Vec<Cell> {
        // A workload whose baseline is under half as long as the longest is left out: its mean
        // comes from different hours, so it is not comparable with the others.
        let reach = |segment: &SeriesSegment| {
            let mut times = segment.observations.iter().filter(|s| !s.patched).map(|s| s.time);
            times.next().map_or(0, |first| times.next_back().unwrap_or(first) - first)
        };
        let longest = segments.iter().map(|(segment, _)| reach(segment)).max().unwrap_or(0);
        let mut sums: Vec<Option<(Cell, f64)>> = vec![None; self.grid.blocks()];
        for (segment, centre) in
            segments.iter().filter(|(segment, _)| 2 * reach(segment) >= longest)
        {
            for cell in self.clean(segment, *centre) {
                match &mut sums[cell.block] {
                    Some((sum, count)) if sum.patched == cell.patched => {
                        sum.value += cell.value;
                        sum.load = [sum.load[0] + cell.load[0], sum.load[1] + cell.load[1]];
                        sum.age = sum.age.into_iter().chain(cell.age).min();
                        *count += 1.0;
                    }
                    // Where a block holds both states, the one that began in it is kept.
                    Some((sum, _))
                        if sum.age.is_some_and(|age| cell.age.is_none_or(|a| age < a)) => {}
                    slot => *slot = Some((cell, 1.0)),
                }
            }
        }
        let average = |(sum, count): (Cell, f64)| Cell {
            value: sum.value / count,
            load: sum.load.map(|total| total / count),
            ..sum
        };
        sums.into_iter().flatten().map(average).collect()
    }

    /// One cell for each of a segment's points that is no spike.
    fn clean(&mut self, segment: &SeriesSegment, centre: Centre) -> Vec<Cell> {
        let curve = self.load.unwrap_or_default();
        let cell = |point: &Observation| {
            let load = centre.load.map_or(Some(0.0), |usual| Some(point.load? - usual))?;
            Some(Cell {
                block: self.grid.block_of(point.time),
                value: point.value - centre.value - curve.at(load),
                load: [load, bend(load)],
                patched: point.patched,
                age: point.age,
            })
        };
        let mut cells: Vec<_> = segment.observations.iter().filter_map(cell).collect();
        let values: Vec<_> = cells.iter().map(|cell| cell.value).collect();
        let noise = point_noise(&values);
        let mut flags = Vec::with_capacity(cells.len());
        for run in cells.chunk_by(|a, b| a.patched == b.patched) {
            flags.extend(spikes::find(&values[flags.len()..][..run.len()], noise));
        }
        spikes::remove(&mut cells, &flags);
        self.spikes += values.len() - cells.len();
        cells
    }
}

impl Unit<'_> {
    pub(super) fn side(&self, patched: bool) -> impl DoubleEndedIterator<Item = &Cell> + Clone {
        self.cells.iter().filter(move |cell| cell.patched == patched)
    }
}

fn centre<'s>(observations: impl Iterator<Item = &'s Observation> + Clone) -> Option<Centre> {
    let unpatched = observations.filter(|point| !point.patched);
    let loads = unpatched.clone().filter_map(|point| point.load);
    let has_load = loads.clone().count() * 2 > unpatched.clone().count();
    Some(Centre {
        value: mean(unpatched.map(|s| s.value))?,
        load: mean(loads).filter(|_| has_load),
    })
}

fn own_centres<'t, 'a>(segments: &'t [SeriesSegment<'a>]) -> Vec<(&'t SeriesSegment<'a>, Centre)> {
    let owner = |segment: &SeriesSegment<'a>| {
        (
            [label::HOST, label::VERSION, label::METHOD].map(|name| segment.series.label(name)),
            segment.epoch,
        )
    };
    let is_patched =
        |segment: &SeriesSegment| segment.observations.iter().any(|point| point.patched);
    let judged: BTreeSet<_> =
        segments.iter().filter(|segment| is_patched(segment)).map(owner).collect();
    // A workload that stopped at the patch would be in the geometric mean on one side only.
    let comparable =
        |segment: &&SeriesSegment<'a>| is_patched(segment) || !judged.contains(&owner(segment));
    let centred =
        |segment: &'t SeriesSegment<'a>| Some((segment, centre(segment.observations.iter())?));
    segments.iter().filter(comparable).filter_map(centred).collect()
}

/// Series are alike if they agree in workload, version and every label that many hosts share.
fn peer_centres<'t, 'a>(segments: &'t [SeriesSegment<'a>]) -> Vec<(&'t SeriesSegment<'a>, Centre)> {
    let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, value) in segments.iter().flat_map(|segment| &segment.series.labels) {
        values.entry(name).or_default().insert(value);
    }
    let hosts = values.get(label::HOST).map_or(0, BTreeSet::len);
    values.retain(|name, values| {
        [label::WORKLOAD, label::VERSION, label::METHOD, label::INSTANCE_TYPE].contains(name)
            || values.len() * HOSTS_PER_SHARED_VALUE <= hosts
    });
    let mut kinds: BTreeMap<Vec<_>, Vec<&SeriesSegment>> = BTreeMap::new();
    for segment in segments.iter().filter(|segment| segment.series.label(label::HOST).is_some()) {
        if segment.born_patched || segment.observations.iter().any(|point| !point.patched) {
            let kind = values.keys().map(|name| segment.series.label(name)).collect();
            kinds.entry(kind).or_default().push(segment);
        }
    }
    let mut centred = Vec::new();
    for segments in
        kinds.values().filter(|segments| segments.iter().any(|segment| segment.born_patched))
    {
        if let Some(centre) = centre(segments.iter().flat_map(|segment| &segment.observations)) {
            centred.extend(segments.iter().map(|segment| (*segment, centre)));
        }
    }
    centred
}

/// Learns the effect of load from unpatched points that have had time to warm up.
fn fit_load(grid: &TimeGrid, centred: &[(&SeriesSegment, Centre)]) -> Option<LoadCurve> {
    let lasts =
        centred.iter().filter_map(|(segment, _)| segment.observations.iter().rfind(|s| !s.patched));
    let length = (lasts.map(|point| point.time).max()? - grid.span.0) / PERIODS as i64 + 1;
    let length = length.max(FEWEST_POINTS_A_PERIOD * grid.spacing);
    let period = |point: &Observation| ((point.time - grid.span.0) / length) as usize;
    let cold = grid.slowest_warm_up();
    let settled = |s: &&Observation| !s.patched && s.age.is_none_or(|age| age > cold);
    let mut fit = None;
    for (segment, centre) in centred {
        let Some(usual) = centre.load else { continue };
        let mut rest = &segment.observations[..];
        while let Some(at) = rest.first().map(period) {
            let (run, later) = rest.split_at(rest.partition_point(|point| period(point) == at));
            let pairs = run.iter().filter(settled).filter_map(|s| Some((s.load? - usual, s.value)));
            fit.get_or_insert_with(LoadFit::default).add(at, pairs);
            rest = later;
        }
    }
    fit.map(|fit| fit.curve())
}
