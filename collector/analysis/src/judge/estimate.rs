//! The result of one way of comparing, and how its sources of uncertainty make an interval.

use std::collections::BTreeSet;

use super::hosts::{
    FEWEST_FOR_OUTLIERS, HOSTS_PER_OUTLIER, HostChange, extreme_host_bounds, spread_margin,
};
use super::panel::Panel;
use super::warm_up::WarmUp;
use crate::distributions::normal_quantile;

/// A host needs this many blocks on each side of its patch.
pub(super) const FEWEST_BLOCKS: usize = 3;

/// A load curve whose slope has a larger standard error was fitted on too little variation in load
/// to be trusted.
const UNKNOWN_SLOPE_ERROR: f64 = 0.1;

/// What patched hosts are compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Design {
    /// Their own past, less what unpatched hosts did in the same hours: difference in differences.
    #[default]
    Controlled,
    /// Their own past alone.
    BeforeAfter,
    /// The hosts that they replaced.
    Replaced,
}

/// A change in logarithms. Higher is worse.
#[derive(Clone, Debug, Default)]
pub(super) struct Estimate<'a> {
    pub(super) design: Design,
    pub(super) change: f64,
    pub(super) low: f64,
    pub(super) high: f64,
    pub(super) hosts: Vec<HostChange<'a>>,
    /// Hosts left out for standing far from their peers.
    pub(super) outliers: Vec<HostChange<'a>>,
    pub(super) controls: BTreeSet<&'a str>,
    /// The first and last patched blocks that count.
    pub(super) blocks: (usize, usize),
    pub(super) warm_up: WarmUp,
    /// The log load of the patched side less that of the other, and the same for its bend.
    pub(super) load_shift: [f64; 2],
    /// How far the patched hosts had moved from the controls just before the patch, if clearly.
    pub(super) pre_trend: Option<f64>,
    /// The change of the restless hosts, if it is clearly above the others'.
    pub(super) restless: Option<f64>,
}

impl Estimate<'_> {
    /// Widens an interval that holds only noise by every other source of uncertainty.
    pub(super) fn widened(mut self, panel: &Panel, tail: f64) -> Self {
        let (mut below, mut above) = (self.change - self.low, self.high - self.change);
        if self.design != Design::Replaced {
            let spread = spread_margin(&self.hosts, tail);
            let (least, most) = extreme_host_bounds(&self.hosts, below.max(above), tail);
            below = below.hypot(spread).min(below.max(self.change - least));
            above = above.hypot(spread).min(above.max(most - self.change));
        }
        if let Some(curve) = panel.load {
            let [slope, curvature] = curve.errors.map(|error| error * normal_quantile(tail));
            // Even where the effect of load is unknown, less load is not taken to slow a host, so
            // the slope cannot be too steep by more than its own size.
            let is_unknown = curve.errors[0] > UNKNOWN_SLOPE_ERROR;
            let flatter = if is_unknown { slope.min(curve.slope.abs()) } else { slope };
            let (down, up) =
                if self.load_shift[0] > 0.0 { (slope, flatter) } else { (flatter, slope) };
            let curvature = if is_unknown { 0.0 } else { curvature * self.load_shift[1] };
            below = below.hypot(down * self.load_shift[0]).hypot(curvature);
            above = above.hypot(up * self.load_shift[0]).hypot(curvature);
        }
        below = below.hypot(self.warm_up.uncertainty) + self.warm_up.left;
        // Among enough hosts, one that moves long after its patch is left out as an outlier, so the
        // interval need not cover that move.
        let can_find_outliers = self.hosts.len().min(self.controls.len()) >= FEWEST_FOR_OUTLIERS;
        if can_find_outliers || self.design != Design::Controlled {
            self.warm_up.late_change = 0.0;
        }
        (self.low, self.high) = (self.change - below, self.change + above);
        self.allow_for(self.warm_up.late_change);
        self
    }

    /// Stretches the interval to hold a rival estimate that differs by `shift`.
    pub(super) fn allow_for(&mut self, shift: f64) {
        self.low += shift.min(0.0);
        self.high += shift.max(0.0);
    }

    /// Allows for values that may all be off by `error`, which no number of them averages away.
    pub(super) fn allow_for_error(&mut self, error: f64) {
        (self.low, self.high) = (self.low - error, self.high + error);
        self.outliers.retain(|host| host.change.abs() >= error);
    }

    /// The worst patched host that was left out, where those are too large a part to pass over.
    pub(super) fn telling_outlier(&self) -> Option<&HostChange<'_>> {
        // Controls have no weight.
        let patched = || self.outliers.iter().filter(|host| host.weight > 0.0);
        let are_many = patched().count() * HOSTS_PER_OUTLIER > patched().count() + self.hosts.len();
        patched().max_by(|a, b| a.change.total_cmp(&b.change)).filter(|_| are_many)
    }

    pub(super) fn width(&self) -> f64 {
        self.high - self.low
    }
}
