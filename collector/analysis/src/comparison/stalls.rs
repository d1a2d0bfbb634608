//! Stalls: spikes on patched hosts that the unpatched data do not explain.
//!
//! A level leaves spikes out, which is fair only if they are as frequent and as large without the patch. So the patched
//! hosts' spikes are compared with their own past, the cohort's past and the controls. If there are too many, they are
//! stalls, and count in full.

use super::level::{Level, Spike};
use crate::distributions::poisson_tail;
use crate::panel::{Cell, FEWEST_BLOCKS, Panel, median_and_sd};

/// Significance levels for the number of spikes. The first is for three or more. The second is for one
/// or two, which can only hold the gate.
const UNUSUAL: (f64, f64) = (0.002, 0.02);

/// What unusual spikes add to a change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stalls {
    /// What the observed spikes add to the mean, and what the usual spikes would add, each as a signed
    /// share of the mean.
    seen: f64,
    expected: f64,
    /// The standard error of `seen`.
    error: f64,
    sign: f64,
    /// There are enough of them to count in the verdict. One or two may be an accident.
    pub(crate) recur: bool,
    pub(crate) count: usize,
}

impl Stalls {
    /// The cost, as a logarithm, if the spikes were worse than seen by this many standard errors.
    pub(crate) fn cost(&self, errors: f64) -> f64 {
        let moved = self.seen + self.sign * errors * self.error;
        // The interval stops at the expected amount: chance can explain the excess away, but cannot reverse its sign.
        let moved = if self.seen > self.expected {
            moved.max(self.expected)
        } else {
            moved.min(self.expected)
        };
        self.sign * ((1.0 + moved).max(crate::zeros::FLOOR) / (1.0 + self.expected)).ln()
    }
}

/// The spikes that hosts had while unpatched.
pub(super) struct UsualSpikes {
    /// Each row's own.
    rows: Vec<SpikeRate>,
    all: SpikeRate,
    /// For each row, the size of its largest harmful spike that lasted for several blocks.
    pub(super) worst_episodes: Vec<f64>,
}

/// The sizes of some spikes in rising order, and how many cells they came in.
#[derive(Default)]
pub(super) struct SpikeRate {
    sizes: Vec<f64>,
    cells: usize,
}

impl SpikeRate {
    pub(super) fn of<'l>(levels: impl IntoIterator<Item = &'l Level>) -> Self {
        let mut rate = Self::default();
        for level in levels {
            rate.sizes.extend(level.spikes.iter().map(|spike| spike.size));
            rate.cells += level.cells;
        }
        rate.sizes.sort_by(f64::total_cmp);
        rate
    }

    /// The sizes at or beyond `least`, on its side of zero.
    fn beyond(&self, least: f64) -> &[f64] {
        let at = self.sizes.partition_point(|size| *size < least);
        if least > 0.0 { &self.sizes[at..] } else { &self.sizes[..at] }
    }

    fn count_per_cell(&self, least: f64) -> f64 {
        self.beyond(least).len() as f64 / self.cells.max(1) as f64
    }

    /// The mean amount per cell of the spikes that have the same sign as `largest`. Each is capped at that size, so
    /// that one huge incident in the past does not excuse new spikes.
    fn size_per_cell(&self, largest: f64) -> f64 {
        let sizes = self.beyond(f64::MIN_POSITIVE.copysign(largest));
        let total: f64 = sizes.iter().map(|size| size.abs().min(largest.abs())).sum();
        total / self.cells.max(1) as f64
    }
}

impl UsualSpikes {
    /// The expected number of spikes of size `least` or more in this many `cells`.
    pub(super) fn expected(&self, least: f64, cells: usize) -> f64 {
        self.all.count_per_cell(least) * cells as f64
    }

    /// With no controls nothing cancels a spike that all hosts share, so `with_common` counts those too.
    pub(super) fn of(panel: &Panel, with_common: bool) -> Self {
        let mut common = vec![0.0; panel.control_weights.len()];
        for cell in panel.common.iter().filter(|_| with_common) {
            common[cell.column as usize] = cell.value;
        }
        let shared = median_and_sd(common.iter().copied().filter(|value| *value != 0.0)).1;
        let levels = Vec::from_iter(panel.rows.iter().map(|row| {
            let seen =
                |cell: &Cell| Cell { value: cell.value + common[cell.column as usize], ..*cell };
            let cells = Vec::from_iter(row.past().iter().map(seen));
            Level::of(panel, cells.iter().map(|cell| (1.0, cell)), row.scatter.hypot(shared))
        }));
        let rows = levels.iter().map(SpikeRate::of).collect();
        let worst_spell = |level: &Option<Level>| {
            let spells = level.iter().flat_map(|level| &level.spikes).filter(|one| one.length > 1);
            spells.map(|spell| panel.sign * spell.size).fold(0.0, f64::max)
        };
        let worst_episodes = levels.iter().map(worst_spell).collect();
        Self { rows, all: SpikeRate::of(levels.iter().flatten()), worst_episodes }
    }
}

/// One patched host in a comparison: its row, its share of the change, and its patched cells.
pub(super) type Member<'c> = (usize, f64, &'c Level);

/// What the spikes add to the mean of the hosts' plain values, as a share of it.
pub(super) fn excess(hosts: &[Member]) -> f64 {
    let of_host = |(_, share, level): &Member| {
        share * level.spikes.iter().map(|spike| spike.size).sum::<f64>() / level.cells as f64
    };
    hosts.iter().map(of_host).sum()
}

/// `None` if the hosts' spikes are as usual. `controls` are the controls' spikes in the same blocks.
pub(super) fn find(
    panel: &Panel,
    hosts: &[Member],
    usual: &UsualSpikes,
    controls: &SpikeRate,
) -> Option<Stalls> {
    let side = excess(hosts).signum();
    let mut spikes = Vec::<(Spike, f64)>::new();
    for (_, share, level) in hosts {
        let own = level.spikes.iter().filter(|spike| spike.size * side > 0.0);
        spikes.extend(own.map(|spike| (*spike, share * spike.size.abs() / level.cells as f64)));
    }
    spikes.sort_by(|a, b| b.0.size.abs().total_cmp(&a.0.size.abs()));
    let seen: f64 = spikes.iter().map(|(_, part)| part).sum();

    // Count only large spikes: those at least half the size of the weighted median spike.
    let mut left = seen / 2.0;
    let (middle, _) = spikes.iter().find(|(_, part)| {
        left -= part;
        left <= 0.0
    })?;
    let (least, largest) = (middle.size / 2.0, spikes[0].0.size);
    let large = &spikes[..spikes.partition_point(|(spike, _)| spike.size.abs() >= least.abs())];

    // Add half a spike (a Jeffreys prior), so that a history with no spikes does not give a rate of zero.
    let unseen = 0.5 / usual.all.cells.max(1) as f64;
    let elsewhere = (usual.all.count_per_cell(least) + unseen).max(controls.count_per_cell(least));
    let (mut expected_count, mut expected) = (0.0, 0.0);
    for (row, share, level) in hosts {
        let own = &usual.rows[*row];
        let own = if own.cells == 0 { &usual.all } else { own };
        expected_count += level.cells as f64 * own.count_per_cell(least).max(elsewhere);
        expected += share * own.size_per_cell(largest);
    }
    let chance = poisson_tail(large.len(), expected_count);
    if chance > if large.len() < FEWEST_BLOCKS { UNUSUAL.1 } else { UNUSUAL.0 } {
        return None;
    }

    // Spikes that begin together may have one cause, so each such group is one observation (a clustered
    // standard error).
    let count = large.len();
    spikes.sort_by_key(|(spike, _)| spike.column);
    let (mut squares, mut occasions, mut rest) = (0.0, 0, &spikes[..]);
    while let Some((first, _)) = rest.first() {
        let (together, later) = rest.split_at(
            rest.partition_point(|(one, _)| one.column <= first.column + first.length / 2),
        );
        squares += together.iter().map(|(_, part)| part).sum::<f64>().powi(2);
        occasions += usize::from(together.iter().any(|(spike, _)| spike.size.abs() >= least.abs()));
        rest = later;
    }
    let cells = hosts.iter().map(|(.., level)| level.cells).max()?;
    squares -= seen * seen / cells as f64;
    // A spike that fills a fifth of the time is not chance, even if it is the only one.
    let longest = spikes.iter().map(|(spike, _)| spike.length as usize).max()?;
    let lasts = longest >= (cells / 5).max(2 * FEWEST_BLOCKS);
    let expected = f64::max(expected, controls.size_per_cell(largest)).min(seen);
    Some(Stalls {
        seen: side * seen,
        expected: side * expected,
        error: squares.max(0.0).sqrt(),
        sign: panel.sign,
        // Controls rule out a fleet-wide cause, so with controls, simultaneous spikes on several hosts
        // count separately.
        recur: lasts || if controls.cells > 0 { count } else { occasions } >= FEWEST_BLOCKS,
        count,
    })
}
