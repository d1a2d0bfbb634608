//! A panel that is ready for comparing: warm-up is removed, and so is the period of any cost that has since ended.

use crate::comparison::{Comparer, Comparison, Slice};
use crate::distributions::TAIL;
use crate::panel::{Cell, FEWEST_BLOCKS, Panel};
use crate::stats::mean;
use crate::time::DAY;
use crate::warm_up::{self, WarmUp};

/// A cost has ended when less than this share of it is left, or less than the tolerance.
const LARGEST_REMAINDER: f64 = 0.25;

pub(crate) struct Study<'a> {
    pub(crate) panel: Panel<'a>,
    pub(crate) warm_up: WarmUp,
    /// A cost that lasted for a while, and when it went away.
    pub(crate) ended: Option<(f64, i64)>,
    /// When the last control was patched, if the verdict uses only the time before that.
    pub(crate) controls_until: Option<i64>,
}

impl<'a> Study<'a> {
    /// `tolerance` is the size, as a logarithm, below which a change counts as no change.
    pub(crate) fn new(mut panel: Panel<'a>, tolerance: f64) -> Self {
        let warm_up = warm_up::remove(&mut panel);
        let mut study = Self { panel, warm_up, ended: None, controls_until: None };
        if let Some((cost, column)) = study.ended_cost(tolerance) {
            for row in &mut study.panel.rows {
                row.patched.retain(|cell| cell.column >= column);
            }
            study.ended = Some((cost, study.panel.grid.starts[column as usize]));
        }
        study.set_aside_hours_without_controls();
        study
    }

    /// A comparer for the cells that are clearly attributable to the patch or, if `doubtful`, for the doubtful ones.
    pub(crate) fn comparer(&self, doubtful: bool) -> Comparer<'_, 'a> {
        Comparer::new(&self.panel, doubtful, self.warm_up.height)
    }

    /// Moves the patched cells that have no control to `doubtful`, so that the verdict rests on the time with controls,
    /// even if it is then inconclusive. The exception is when the controls ran out too soon: after too few blocks, or
    /// while the patched hosts' caches could still be cold.
    fn set_aside_hours_without_controls(&mut self) {
        let (fewest, panel) = (self.panel.fewest_patched(), &mut self.panel);
        let columns = || panel.patched_cells().map(|cell| cell.column as usize);
        let controlled = || columns().filter(|column| panel.control_weights[*column] > 0.0);
        let Some((first, last)) = controlled().min().zip(controlled().max()) else { return };
        let are_there = columns().all(|column| column < last + FEWEST_BLOCKS);
        let lasted = panel.grid.starts[last] - panel.grid.starts[first];
        if !are_there && (last + 1 < first + fewest || lasted < panel.slowest_warm_up) {
            return;
        }
        if !are_there {
            self.controls_until = Some(panel.grid.starts[last] + panel.grid.width);
        }
        for row in &mut panel.rows {
            let is_alone = |cell: &mut Cell| panel.control_weights[cell.column as usize] == 0.0;
            row.doubtful.extend(row.patched.extract_if(.., is_alone));
            row.doubtful.sort_by_key(|cell| cell.column);
        }
    }

    /// Finds a significant cost that has since clearly gone. Returns its size, and the first column without it.
    fn ended_cost(&self, tolerance: f64) -> Option<(f64, u32)> {
        let split = likeliest_end_of_cost(&self.panel, tolerance)?;
        let comparer = self.comparer(false);
        let [earlier, later] = [Slice::Columns(0, split), Slice::Columns(split, u32::MAX)];
        let (earlier, later) = (comparer.compare(earlier)?, comparer.compare(later)?);
        let (cost, now) = (earlier.effect().estimate, later.effect().estimate);
        let [least, _] = cost.interval(look_tail(&earlier));
        // Both periods are of the same hosts, so the baseline's error cancels out of the fall from one to the other.
        let is_gone = now.change() < tolerance.max(LARGEST_REMAINDER * cost.change());
        let fell = now.change() < least && now.interval(TAIL)[1] < cost.change();
        // Two kinds of cost may only seem to have ended: stalls, which come and go, and a cost that needs high load.
        let load = |is_later: bool| {
            let cells =
                self.panel.patched_cells().filter(|cell| (cell.column >= split) == is_later);
            let mut demands = Vec::from_iter(cells.map(|cell| cell.demand));
            let rank = demands.len() * 9 / 10;
            *demands.select_nth_unstable_by(rank, f32::total_cmp).1
        };
        let is_level = cost.level > cost.change() / 2.0;
        let has_ended =
            least > 0.0 && is_gone && fell && is_level && load(true) > 0.9 * load(false);
        has_ended.then_some((cost.change(), split))
    }
}

/// The tail probability for the interval of one look at a rollout, corrected for repeated testing.
///
/// People look again with every new block, and each look is a chance of a false alarm. Later looks mostly repeat
/// earlier ones, so the total chance grows only with about the logarithm of their number.
pub(crate) fn look_tail(comparison: &Comparison) -> f64 {
    tail_after(comparison.columns.1 + 1 - comparison.columns.0)
}

/// Like [`look_tail`], for a given number of looks, one for each block.
pub(crate) fn tail_after(looks: u32) -> f64 {
    TAIL / f64::from(looks).ln().max(2.0)
}

/// The change point: the column that best splits the patched time into a part with a cost and a later part without.
fn likeliest_end_of_cost(panel: &Panel, tolerance: f64) -> Option<u32> {
    let mut sums = vec![(0.0, 0.0); panel.control_weights.len()];
    for row in panel.rows.iter().filter(|row| row.has_baseline()) {
        for cell in &row.patched {
            let (sum, total) = &mut sums[cell.column as usize];
            *sum += row.weight * f64::from(cell.value);
            *total += row.weight;
        }
    }
    let seen = sums.iter().enumerate().filter(|(_, (_, total))| *total > 0.0);
    let (columns, costs): (Vec<_>, Vec<_>) =
        seen.map(|(at, (sum, total))| (at, sum / total)).unzip();

    // A cost that comes only by day, or only on weekdays, must not end each night or weekend.
    let history = panel.grid.starts[*columns.first()?] - panel.grid.starts[0];
    let shortest =
        (if history < DAY { history / 4 } else { 5 * DAY / 2 } / panel.grid.width) as usize;
    let shortest = shortest.max(panel.fewest_patched()).max(2 * FEWEST_BLOCKS);
    let sides =
        |at: usize| mean(costs[..at].iter().copied()).zip(mean(costs[at..].iter().copied()));
    let strength = |at: &usize| {
        let (before, after) = sides(*at).unwrap_or_default();
        (before - after) * ((at * (costs.len() - at)) as f64).sqrt()
    };
    let at = (2 * FEWEST_BLOCKS..costs.len()).max_by(|a, b| strength(a).total_cmp(&strength(b)))?;
    let (before, after) = sides(at)?;

    // A cost that has paused before may come back, so require twice the length of its longest earlier pause.
    let pauses = costs[..at].split(|cost| *cost > before / 2.0).skip(1).map(<[f64]>::len);
    let has_lasted = costs.len() - at >= shortest.max(2 * pauses.max().unwrap_or(0));
    (has_lasted && before > tolerance && after < before / 2.0).then(|| columns[at] as u32)
}
