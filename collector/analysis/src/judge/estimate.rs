//! The result of one way of comparing, and how its sources of doubt make an interval.

use std::collections::BTreeSet;

use super::hosts::{HostChange, spread_margin, unanimous};
use super::panel::Panel;
use super::warm_up::WarmUp;
use crate::distributions::normal_quantile;

/// A host needs this many blocks on each side of its patch.
pub(super) const FEWEST_BLOCKS: usize = 3;

/// What patched hosts are compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Design {
    /// Their own past, less what unpatched hosts did in the same hours.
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
    pub(super) apart: Vec<HostChange<'a>>,
    pub(super) controls: BTreeSet<&'a str>,
    /// The first and last patched blocks that count.
    pub(super) blocks: (usize, usize),
    pub(super) warm_up: WarmUp,
    /// The log load of the patched side less that of the other, and the same for its square.
    pub(super) load_shift: [f64; 2],
    /// How far the patched hosts had moved from the controls just before the patch, if clearly.
    pub(super) head_start: Option<f64>,
}

impl Estimate<'_> {
    /// Widens an interval that holds only noise by every other source of doubt.
    pub(super) fn widened(mut self, panel: &Panel, tail: f64) -> Self {
        let (mut below, mut above) = (self.change - self.low, self.high - self.change);
        if self.design != Design::Replaced {
            let spread = spread_margin(&self.hosts, tail);
            let (least, most) = unanimous(&self.hosts, below.max(above), tail);
            below = below.hypot(spread).min(below.max(self.change - least));
            above = above.hypot(spread).min(above.max(most - self.change));
        }
        if let Some(curve) = panel.load {
            let [slope, bend] = curve.errors.map(|error| error * normal_quantile(tail));
            // Where load has hardly varied its effect is unknown, but less load is not slower.
            let flatter = if curve.errors[0] > 0.1 { slope.min(curve.slope.abs()) } else { slope };
            let (down, up) =
                if self.load_shift[0] > 0.0 { (slope, flatter) } else { (flatter, slope) };
            let bend = if curve.errors[0] > 0.1 { 0.0 } else { bend * self.load_shift[1] };
            below = below.hypot(down * self.load_shift[0]).hypot(bend);
            above = above.hypot(up * self.load_shift[0]).hypot(bend);
        }
        below = below.hypot(self.warm_up.doubt) + self.warm_up.left;
        // With peers to outvote it, a host that moves later on is caught by standing apart.
        if self.hosts.len() > 2 && self.controls.len() > 2 || self.design != Design::Controlled {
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

    pub(super) fn width(&self) -> f64 {
        self.high - self.low
    }
}
