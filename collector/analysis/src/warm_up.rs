//! Cold caches: how long to leave out after a reboot, and how much of the rest may still be warm-up.

use crate::comparison::Level;
use crate::distributions::t_tail;
use crate::noise::Terms;
use crate::panel::{Cell, Panel, Row};
use crate::stats::{SMALLEST_NOISE, mean};
use crate::time::DAY;

/// Nothing that lasts longer than this is put down to warm-up.
const LONGEST: i64 = DAY;
/// Early blocks count as warm-up while they are more than this many standard errors above the later ones.
const WARMING_SDS: f64 = 3.0;
/// The prior for a slow warm-up's height, which is its cost at the start: a standard deviation, in logarithms.
const HEIGHT_PRIOR_SD: f64 = 0.5;
/// The prior odds of a slow warm-up. Most patches have none.
const SLOW_WARM_UP_PRIOR_ODDS: f64 = 0.4;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WarmUp {
    /// Patched blocks that are younger than this, in milliseconds, were left out.
    pub(crate) cut: i64,
    /// The remaining blocks may still include a slow warm-up. This is its expected height, and the variance of that.
    pub(crate) height: (f64, f64),
}

/// Removes the patched cells in which caches were still cold.
pub(crate) fn remove(panel: &mut Panel) -> WarmUp {
    let width = panel.grid.width;
    // The first block after a reboot never counts, unless it comes long after.
    let first = width.min(panel.slowest_warm_up);
    let mut cut = first;
    // Warm-up shows only on hosts that have data from soon after their reboot, so only their ages count.
    let seen_from_start = |row: &&Row| row.patched.iter().any(|cell| cell.age < (4 * width) as f32);
    let has_young = panel.rows.iter().any(|row| seen_from_start(&row));
    let rows = panel.rows.iter().filter(|row| !has_young || seen_from_start(row));
    let oldest = rows.flat_map(|row| &row.patched).map(|cell| cell.age).fold(0.0, f32::max);
    // Keep at least half of the time, so that a lasting cost is never dropped entirely as warm-up.
    let longest = LONGEST.min(oldest as i64 / 2);
    while cut < longest {
        let next = (cut + width.max(cut / 2)).min(longest);
        let young = |cell: &Cell| (cut as f32..next as f32).contains(&cell.age);
        match contrast(panel, young, |cell| cell.age >= longest as f32) {
            Some(found) if found.gap <= WARMING_SDS * found.variance.sqrt() => break,
            // If the data cover only the latest hours, they include no reboot, and so no warm-up.
            None if !has_young => break,
            _ => cut = next,
        }
    }
    // The end of a warm-up is too small to see in any one block, but adds up over many. So double the cut.
    if cut > first {
        cut = longest.min(2 * cut);
    }
    let is_warm = |cell: &Cell| cell.age >= cut as f32;
    for row in &mut panel.rows {
        row.patched.retain(is_warm);
        row.doubtful.retain(is_warm);
    }

    let is_young = cut >= longest || oldest < 2.0 * panel.slowest_warm_up as f32;
    let middle = oldest.midpoint(cut as f32).min((cut + 3 * panel.slowest_warm_up / 2) as f32);
    let found = contrast(panel, |cell| cell.age < middle, |cell| cell.age >= middle);
    let unknown = (0.0, HEIGHT_PRIOR_SD.powi(2));
    WarmUp { cut, height: found.map_or(unknown, |found| slow_height(&found, is_young)) }
}

/// The posterior mean and variance of a slow warm-up's height, given the gap between the earlier and the later cells.
/// While a rollout `is_young`, a warm-up cannot be ruled out, so one is assumed.
fn slow_height(found: &Contrast, is_young: bool) -> (f64, f64) {
    let Contrast { gap, mut variance, coldness } = *found;
    // Warm-up never makes the later cells worse. If they are worse this early, treat the gap as noise from a spike.
    if is_young && gap < 0.0 {
        variance = variance.max(gap * gap);
    }
    let prior = HEIGHT_PRIOR_SD.powi(2);
    let total = prior * coldness * coldness + variance;
    let (height, doubt) = (prior * coldness * gap / total, prior * variance / total);

    // How much better the gap fits a warm-up than none at all (a Bayes factor).
    let z = (height / doubt.sqrt()).clamp(-9.0, 9.0);
    let odds =
        SLOW_WARM_UP_PRIOR_ODDS * (doubt / prior).sqrt() * (z * z / 2.0).exp() * t_tail(-z, 1e3);
    let chance = if is_young { 1.0 } else { odds / (1.0 + odds) };
    let height = height.max(0.0);
    (chance * height, chance * (doubt + (1.0 - chance) * height * height))
}

/// How far the patched hosts' early cells are above their late ones.
struct Contrast {
    gap: f64,
    variance: f64,
    /// The gap that the slowest warm-up would make, if it began with a height of 1.
    coldness: f64,
}

fn contrast(
    panel: &Panel,
    is_early: impl Fn(&Cell) -> bool,
    is_late: impl Fn(&Cell) -> bool,
) -> Option<Contrast> {
    let side = |row: &Row, is_on_side: &dyn Fn(&Cell) -> bool| {
        let cells = row.patched.iter().filter(|cell| is_on_side(cell));
        let level = Level::of(panel, cells.clone().map(|cell| (1.0, cell)), row.scatter)?;
        let cold =
            mean(cells.map(|cell| f64::from(-cell.age / panel.slowest_warm_up as f32).exp()))?;
        Some((level, cold))
    };
    let (mut sums, mut shared) =
        (Contrast { gap: 0.0, variance: 0.0, coldness: 0.0 }, Terms::default());
    let (mut total, mut mass) = (0.0, 0.0);
    for row in &panel.rows {
        let Some(((early, cold), (late, warm))) =
            side(row, &is_early).and_then(|early| Some((early, side(row, &is_late)?)))
        else {
            continue;
        };
        let terms = Terms::of(early.blocks, late.blocks, late.position - early.position);
        let factor = row.tests.factor(&panel.typical, early.blocks).unwrap_or(1.0);
        let variance = (factor * panel.own_variance(&terms)).max(SMALLEST_NOISE.powi(2));
        total += variance.recip();
        sums.gap += (early.value - late.value) / variance;
        sums.coldness += (cold - warm) / variance;
        shared.add(&terms, variance.recip());
        mass += row
            .patched
            .last()
            .map_or(0.0, |cell| f64::from(panel.control_weights[cell.column as usize]))
            / variance;
    }
    if total == 0.0 {
        return None;
    }
    // All hosts share the noise of the controls' mean, or without controls that of the whole cohort.
    let mass = mass / total;
    let common = match &panel.common_noise {
        Some(noise) if mass == 0.0 => noise.variance(&shared),
        _ => panel.own_variance(&shared) / mass.max(1.0),
    };
    Some(Contrast {
        gap: sums.gap / total,
        variance: (1.0 + common) / total,
        coldness: sums.coldness / total,
    })
}
