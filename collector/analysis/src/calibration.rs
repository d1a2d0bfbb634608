//! How noisy a cohort's hosts are, and so what a verdict could show, before any of them is patched.

use std::collections::BTreeMap;

use crate::distributions::t_quantile;
use crate::history::PatchHistory;
use crate::noise::Terms;
use crate::panel::{LARGEST_WEIGHT, Panel, Row};
use crate::study::tail_after;
use crate::{Measure, PatchEvent, checks};

/// The A/A tests of one measure.
pub struct Calibration<'a> {
    pub measure: &'a Measure<'a>,
    panel: Panel<'a>,
}

/// What one host is usually like.
pub struct UsualHost {
    /// The host's usual value as a logarithm, signed so that higher is worse. It serves only to compare hosts.
    pub level: f64,
    pub load: Option<f64>,
    /// How many times as noisy as a typical host it is, over a day.
    pub noise: Option<f64>,
}

impl<'a> Calibration<'a> {
    pub fn of(measure: &'a Measure<'a>, events: &'a [PatchEvent]) -> Self {
        // No real rollout has this name, so every host counts as unpatched.
        let history = PatchHistory::new(events, "\0");
        Self { measure, panel: Panel::new(measure, &history, checks::treatment(measure), || 0.0) }
    }

    pub fn hosts(&self) -> BTreeMap<&'a str, UsualHost> {
        let day = (crate::time::DAY / self.measure.grid.width).max(1) as usize;
        let usual = |row: &Row| UsualHost {
            level: row.level,
            load: row.load,
            noise: self.factor(row, day),
        };
        self.rows().into_iter().map(|(host, row)| (host, usual(row))).collect()
    }

    /// One row for each host. If other rollouts split a host's history into several rows, the longest is used.
    fn rows(&self) -> BTreeMap<&'a str, &Row<'a>> {
        let mut rows = Vec::from_iter(&self.panel.rows);
        rows.sort_by_key(|row| row.unpatched.len());
        rows.into_iter().filter_map(|row| Some((row.host?, row))).collect()
    }

    /// How many times as noisy as a typical host this one is, over `blocks` blocks.
    fn factor(&self, row: &Row, blocks: usize) -> Option<f64> {
        row.tests.factor(&self.panel.typical, blocks as f64)
    }

    /// The lowest limit, in percent, at which a harmless patch on `canaries` would probably (over 50%) pass after
    /// `blocks` blocks. The other hosts are the controls.
    pub fn least_limit_pct(&self, canaries: &[&str], blocks: usize) -> Option<f64> {
        let panel = &self.panel;
        let terms = Terms::of(blocks as f64, panel.memory as f64, 0.0);
        // For the controls and for the canaries: the sum of the weights, and the sum of squared weight times noise.
        let mut sides = [(0.0, 0.0); 2];
        for (host, row) in self.rows() {
            let factor = self.factor(row, blocks).unwrap_or(1.0);
            let (weight, side) = (
                factor.recip().min(LARGEST_WEIGHT),
                &mut sides[usize::from(canaries.contains(&host))],
            );
            *side = (side.0 + weight, side.1 + weight * weight * factor);
        }
        let [controls, patched] =
            sides.map(|(total, squares)| Some(squares / (total * total)).filter(|_| total > 0.0));
        let (noise, factor) = match controls {
            Some(controls) => (panel.noise.as_ref()?, controls + patched?),
            None => (panel.common_noise.as_ref()?, 1.0),
        };
        let (variance, freedom) = noise.as_student(&terms);
        let sds = t_quantile(tail_after(blocks as u32), freedom);
        Some(crate::stats::percent(sds * (factor * variance).sqrt() + panel.error))
    }
}
