//! Reduces tracks to one number for each host and block of time, free of load and spikes.

use std::collections::{BTreeMap, BTreeSet};

use super::frame::Frame;
use super::tracks::{Sample, Track};
use crate::load::{LoadCurve, LoadFit, PERIODS};
use crate::stats::{mean, point_noise};
use crate::{label, spikes};

#[derive(Clone)]
pub(super) struct Panel<'a> {
    pub(super) frame: Frame,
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
    /// In time order, at most one a block.
    pub(super) cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) block: usize,
    /// How far the log value is from its reference. Higher is worse.
    pub(super) value: f64,
    /// The mean log load, counted from its reference, and the mean of its square.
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

/// Where a track's value and load are counted from.
#[derive(Clone, Copy)]
struct Centre {
    value: f64,
    load: Option<f64>,
}

impl<'a> Panel<'a> {
    pub(super) fn new(
        frame: Frame,
        tracks: &[Track<'a>],
        reference: Reference,
        use_load: bool,
    ) -> Self {
        let mut centred = match reference {
            Reference::Own => own_centres(tracks),
            Reference::Peers => peer_centres(tracks),
        };
        let curve = fit_load(&frame, &centred).filter(|_| use_load);
        let closed_loop = curve.is_some_and(|curve| curve.is_closed_loop());
        let load = curve.filter(|_| !closed_loop);
        if load.is_none() {
            centred.iter_mut().for_each(|(_, centre)| centre.load = None);
        }
        let judged = centred.iter().filter(|(track, _)| track.samples.iter().any(|s| s.patched));
        let baseline = mean(judged.map(|(_, centre)| centre.value));

        let mut by_unit: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (track, centre) in centred {
            let names = [label::HOST, label::INSTANCE_TYPE, label::VERSION];
            let key = (names.map(|name| track.series.label(name)), track.epoch, track.born_patched);
            by_unit.entry(key).or_default().push((track, centre));
        }
        let mut panel = Self { frame, units: Vec::new(), load, closed_loop, spikes: 0, baseline };
        for (([host, ..], ..), tracks) in by_unit {
            let cells = panel.cells(&tracks);
            panel.units.push(Unit { host, cells });
        }
        panel
    }

    /// A copy with only the cells that pass.
    pub(super) fn filtered(&self, keep: impl Fn(&Unit, &Cell) -> bool) -> Self {
        let unit = |unit: &Unit<'a>| {
            let cells: Vec<_> =
                unit.cells.iter().filter(|cell| keep(unit, cell)).copied().collect();
            (!cells.is_empty()).then_some(Unit { host: unit.host, cells })
        };
        Self { units: self.units.iter().filter_map(unit).collect(), ..*self }
    }

    fn cells(&mut self, tracks: &[(&Track, Centre)]) -> Vec<Cell> {
        // A workload seen only briefly was centred on other hours than the rest.
        let reach = |track: &Track| {
            let mut times = track.samples.iter().filter(|s| !s.patched).map(|s| s.time);
            times.next().map_or(0, |first| times.next_back().unwrap_or(first) - first)
        };
        let longest = tracks.iter().map(|(track, _)| reach(track)).max().unwrap_or(0);
        let mut sums: Vec<Option<(Cell, f64)>> = vec![None; self.frame.blocks()];
        for (track, centre) in tracks.iter().filter(|(track, _)| 2 * reach(track) >= longest) {
            for cell in self.clean(track, *centre) {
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

    /// One cell for each of a track's points that is no spike.
    fn clean(&mut self, track: &Track, centre: Centre) -> Vec<Cell> {
        let curve = self.load.unwrap_or_default();
        let cell = |sample: &Sample| {
            let load = centre.load.map_or(Some(0.0), |usual| Some(sample.load? - usual))?;
            Some(Cell {
                block: self.frame.block_of(sample.time),
                value: sample.value - centre.value - curve.at(load),
                load: [load, load * load],
                patched: sample.patched,
                age: sample.age,
            })
        };
        let mut cells: Vec<_> = track.samples.iter().filter_map(cell).collect();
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

fn centre<'s>(samples: impl Iterator<Item = &'s Sample> + Clone) -> Option<Centre> {
    let unpatched = samples.filter(|sample| !sample.patched);
    let loads = unpatched.clone().filter_map(|sample| sample.load);
    let has_load = loads.clone().count() * 2 > unpatched.clone().count();
    Some(Centre {
        value: mean(unpatched.map(|s| s.value))?,
        load: mean(loads).filter(|_| has_load),
    })
}

fn own_centres<'t, 'a>(tracks: &'t [Track<'a>]) -> Vec<(&'t Track<'a>, Centre)> {
    let owner = |track: &Track<'a>| {
        ([label::HOST, label::VERSION].map(|name| track.series.label(name)), track.epoch)
    };
    let is_patched = |track: &Track| track.samples.iter().any(|sample| sample.patched);
    let judged: BTreeSet<_> = tracks.iter().filter(|track| is_patched(track)).map(owner).collect();
    // A workload that stopped at the patch would be in the geometric mean on one side only.
    let comparable = |track: &&Track<'a>| is_patched(track) || !judged.contains(&owner(track));
    let centred = |track: &'t Track<'a>| Some((track, centre(track.samples.iter())?));
    tracks.iter().filter(comparable).filter_map(centred).collect()
}

/// Series are alike if they agree in workload, version and every label that many hosts share.
fn peer_centres<'t, 'a>(tracks: &'t [Track<'a>]) -> Vec<(&'t Track<'a>, Centre)> {
    let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, value) in tracks.iter().flat_map(|track| &track.series.labels) {
        values.entry(name).or_default().insert(value);
    }
    let hosts = values.get(label::HOST).map_or(0, BTreeSet::len);
    values.retain(|name, values| {
        [label::WORKLOAD, label::VERSION, label::INSTANCE_TYPE].contains(name)
            || values.len() * 4 <= hosts
    });
    let mut kinds: BTreeMap<Vec<_>, Vec<&Track>> = BTreeMap::new();
    for track in tracks.iter().filter(|track| track.series.label(label::HOST).is_some()) {
        if track.born_patched || track.samples.iter().any(|sample| !sample.patched) {
            let kind = values.keys().map(|name| track.series.label(name)).collect();
            kinds.entry(kind).or_default().push(track);
        }
    }
    let mut centred = Vec::new();
    for tracks in kinds.values().filter(|tracks| tracks.iter().any(|track| track.born_patched)) {
        if let Some(centre) = centre(tracks.iter().flat_map(|track| &track.samples)) {
            centred.extend(tracks.iter().map(|track| (*track, centre)));
        }
    }
    centred
}

/// Learns the effect of load from unpatched points that have had time to warm up.
fn fit_load(frame: &Frame, centred: &[(&Track, Centre)]) -> Option<LoadCurve> {
    let lasts = centred.iter().filter_map(|(track, _)| track.samples.iter().rfind(|s| !s.patched));
    let length = (lasts.map(|sample| sample.time).max()? - frame.span.0) / PERIODS as i64 + 1;
    let length = length.max(6 * frame.spacing);
    let period = |sample: &Sample| ((sample.time - frame.span.0) / length) as usize;
    let cold = frame.slowest_warm_up();
    let settled = |s: &&Sample| !s.patched && s.age.is_none_or(|age| age > cold);
    let mut fit = None;
    for (track, centre) in centred {
        let Some(usual) = centre.load else { continue };
        let mut rest = &track.samples[..];
        while let Some(at) = rest.first().map(period) {
            let (run, later) = rest.split_at(rest.partition_point(|sample| period(sample) == at));
            let pairs = run.iter().filter(settled).filter_map(|s| Some((s.load? - usual, s.value)));
            fit.get_or_insert_with(LoadFit::default).add(at, pairs);
            rest = later;
        }
    }
    fit.map(|fit| fit.curve())
}
