//! Judges one metric of one cohort, by the best comparison that its data allow.

use super::ended::{self, EndedCost};
use super::estimate::{Design, Estimate, FEWEST_BLOCKS};
use super::panel::{Panel, Reference, Unit};

use super::time_grid::TimeGrid;
use super::{Options, before_after, controlled, replaced};
use crate::history::PatchHistory;
use crate::stats::percent;
use crate::time::DAY;
use crate::{Outlier, Part, Series, Verdict};

/// A weaker comparison may raise an alarm only if its interval is this many times narrower.
const NARROWER_TO_OVERRULE: f64 = 4.0;

/// A weaker design may give `no_change` only if its estimate is within this share of the stronger
/// design's interval width from that one's estimate.
const NEAR_SHARE_OF_WIDTH: f64 = 0.25;

/// An interval that reaches this much further toward zero than away is held open by possible warm-
/// up, not by noise.
const LOPSIDED: f64 = 1.2;

/// No wait is suggested that is over this many times the length of the data so far.
const LONGEST_WAIT: f64 = 10.0;

/// The probability, on each side, that a plain 95% interval misses.
const PLAIN_TAIL: f64 = 0.025;

/// A plain interval is seldom under this share of a widened one, so it is not worked out where even
/// that would not fit inside the tolerance.
const LEAST_PLAIN_SHARE: f64 = 0.55;

/// A way of comparing. It takes the probability with which each end of its interval may miss.
type Method<'a> = fn(&Panel<'a>, f64) -> Option<Estimate<'a>>;

/// How one metric is to be judged.
#[derive(Clone, Copy)]
pub(super) struct TestPlan<'q, 'a> {
    pub(super) history: &'q PatchHistory<'a>,
    pub(super) options: &'q Options,
    /// How many tests split the error rate between them (a Bonferroni correction).
    pub(super) tests: usize,
    pub(super) use_load: bool,
    /// How much machines differ, in logarithms.
    pub(super) machine_sd: f64,
}

pub(super) struct Measurement<'a> {
    /// Not empty, and alike in metric, unit and direction.
    pub(super) series: Vec<&'a Series>,
    pub(super) panel: Option<Panel<'a>>,
    pub(super) estimate: Option<Estimate<'a>>,
    pub(super) ended_cost: Option<EndedCost>,
    /// Where the cohort's roles are judged apart.
    pub(super) role: Option<String>,
    /// What it was judged with, for those that break it down.
    pub(super) machine_sd: f64,
    tolerance_pct: f64,
}

impl<'a> Measurement<'a> {
    pub(super) fn new(series: Vec<&'a Series>, plan: TestPlan<'_, 'a>) -> Self {
        let found = Self::with_tail(series, plan, TimeGrid::tail);
        // The widening for repeated looks guards against false alarms, and `no_change` is none. So
        // it is given where the plain 95% interval allows it.
        let may_clear = |estimate: &Estimate| {
            let [low, high] = [estimate.low, estimate.high]
                .map(|end| estimate.change + (end - estimate.change) * LEAST_PLAIN_SHARE);
            found.verdict() != Verdict::NoChange && found.verdict_of(low, high) == Verdict::NoChange
        };
        let plain = found
            .estimate
            .as_ref()
            .is_some_and(may_clear)
            .then(|| Self::with_tail(found.series.clone(), plan, |_, _| PLAIN_TAIL));
        plain.filter(|plain| plain.verdict() == Verdict::NoChange).unwrap_or(found)
    }

    fn with_tail(
        series: Vec<&'a Series>,
        plan: TestPlan<'_, 'a>,
        tail: fn(&TimeGrid, Design) -> f64,
    ) -> Self {
        let TestPlan { history, options, tests, use_load, machine_sd } = plan;
        let selected = TimeGrid::new(&series, history, options);
        let tolerance_pct = options.tolerance_pct;
        let mut found = Self {
            series,
            panel: None,
            estimate: None,
            ended_cost: None,
            role: None,
            machine_sd,
            tolerance_pct,
        };
        let Some((grid, segments)) = selected else { return found };
        let tail_of = |design| tail(&grid, design) / tests.max(1) as f64;

        let own = Panel::new(grid, &segments, Reference::Own, use_load);
        let compare = |method: Method<'a>, design| {
            Some(method(&own, tail_of(design))?.across_machines(&own, machine_sd, tail_of(design)))
        };
        found.consider(|| compare(controlled::estimate, Design::Controlled));
        if !found.controls_speak(&own) {
            found.consider(|| compare(before_after::estimate, Design::BeforeAfter));
        }
        if let Some(overall) = &found.estimate
            && let Some((ended_cost, now)) =
                ended::find(&own, overall, (tolerance_pct / 100.0).ln_1p(), tail_of(overall.design))
        {
            (found.ended_cost, found.estimate) = (Some(ended_cost), Some(now));
        }
        found.panel = Some(own);
        if found.ended_cost.is_none()
            && !found.is_settled()
            && segments.iter().any(|t| t.born_patched)
        {
            let peers = Panel::new(grid, &segments, Reference::Peers, use_load);
            found.consider(|| replaced::estimate(&peers, tail_of(Design::Replaced)));
            if found.estimate.as_ref().is_none_or(|estimate| estimate.design == Design::Replaced) {
                found.panel = Some(peers);
            }
        }
        let error = found.series.iter().map(|one| one.error_pct).fold(0.0, f64::max);
        found
            .estimate
            .iter_mut()
            .for_each(|estimate| estimate.allow_for_error((error / 100.0).ln_1p()));
        found
    }

    /// Whether the controls have the last word, even where that is "not yet known". They lose it
    /// only by running out while the patched hosts' caches could still be cold.
    fn controls_speak(&self, panel: &Panel) -> bool {
        let grid = panel.grid;
        let is_recent = |block: usize| block + FEWEST_BLOCKS >= grid.blocks();
        let Some(estimate) = &self.estimate else {
            let is_control = |unit: &&Unit| {
                unit.cells.last().is_some_and(|cell| !cell.patched && is_recent(cell.block))
            };
            return panel
                .units
                .iter()
                .filter(is_control)
                .any(|unit| unit.cells.len() > 2 * grid.fewest_patched());
        };
        let last = estimate.blocks.1;
        is_recent(last) || grid.middle_of(last) - grid.first_patched >= grid.slowest_warm_up()
    }

    pub(super) fn of_role(self, role: Option<String>) -> Self {
        Self { role, ..self }
    }

    /// Takes a weaker comparison where the stronger ones have no answer, and do not contradict it.
    fn consider(&mut self, weaker: impl FnOnce() -> Option<Estimate<'a>>) {
        if self.is_settled() {
            return;
        }
        let is_finite = |found: &Estimate| found.width().is_finite() && found.change.is_finite();
        let Some(weaker) = weaker().filter(is_finite) else { return };
        let takes_over = self.estimate.as_ref().is_none_or(|stronger| {
            let agrees = (stronger.low..=stronger.high).contains(&weaker.change);
            let clears = self.verdict_of(weaker.low, weaker.high) == Verdict::NoChange
                && (stronger.change - weaker.change).abs() < stronger.width() * NEAR_SHARE_OF_WIDTH;
            agrees && (clears || weaker.width() * NARROWER_TO_OVERRULE < stronger.width())
        });
        if takes_over {
            self.estimate = Some(weaker);
        }
    }

    fn is_settled(&self) -> bool {
        !self.verdict().is_open()
    }

    pub(super) fn verdict(&self) -> Verdict {
        let estimate = self.estimate.as_ref();
        estimate.map_or(Verdict::InsufficientData, |found| self.verdict_of(found.low, found.high))
    }

    fn verdict_of(&self, low: f64, high: f64) -> Verdict {
        Verdict::of(self.interval_pct(low, high), self.tolerance_pct, self.first().higher_is_better)
    }

    pub(super) fn first(&self) -> &'a Series {
        self.series[0]
    }

    /// A cost as a change in the metric's own direction.
    pub(super) fn change_pct(&self, cost: f64) -> f64 {
        percent(if self.first().higher_is_better { -cost } else { cost })
    }

    fn interval_pct(&self, low: f64, high: f64) -> [f64; 2] {
        let (one, other) = (self.change_pct(low), self.change_pct(high));
        [one.min(other), one.max(other)]
    }

    /// The whole measurement as a line of a breakdown, named for its metric.
    pub(super) fn part(&self) -> Part {
        let estimate = self.estimate.as_ref();
        let mut part = self.part_for(estimate.map(|found| [found.low, found.change, found.high]));
        let sign = if self.first().higher_is_better { -1.0 } else { 1.0 };
        part.before =
            self.panel.as_ref().and_then(|panel| panel.baseline).map(|log| (sign * log).exp());
        let after =
            part.before.zip(part.change_pct).map(|(before, pct)| before * (1.0 + pct / 100.0));
        part.after = after.filter(|after| after.is_finite());
        part.uncontrolled = estimate.is_some_and(|found| found.design == Design::BeforeAfter);
        part.outlier = estimate.and_then(Estimate::telling_outlier).and_then(|worst| {
            Some(Outlier {
                host: worst.host?.to_owned(),
                change_pct: self.change_pct(worst.change),
            })
        });
        part
    }

    /// A line of a breakdown for a cost's low end, middle and high end.
    pub(super) fn part_for(&self, cost: Option<[f64; 3]>) -> Part {
        let series = self.first();
        Part {
            name: series.metric.clone(),
            metric: series.metric.clone(),
            stream: series.label(crate::label::STREAM).map(str::to_owned),
            source: series.label(crate::label::SOURCE).map(str::to_owned),
            role: self.role.clone(),
            higher_is_better: series.higher_is_better,
            verdict: cost.map(|[low, _, high]| self.verdict_of(low, high)).unwrap_or_default(),
            change_pct: cost.map(|[_, cost, _]| self.change_pct(cost)),
            interval_pct: cost.map(|[low, _, high]| self.interval_pct(low, high)),
            unit: series.unit.clone(),
            ..Part::default()
        }
    }

    /// Whether there are too few unpatched blocks, which waiting cannot change.
    pub(super) fn lacks_baseline(&self) -> bool {
        let units = self.panel.iter().flat_map(|panel| &panel.units);
        let most = units.map(|unit| unit.side(false).count()).max();
        most.unwrap_or(0) < before_after::FEWEST_BASELINE_BLOCKS
    }

    /// About how many more milliseconds of data would settle the verdict, if any would.
    pub(super) fn needs(&self) -> Option<i64> {
        let panel = self.panel.as_ref().filter(|_| !self.is_settled())?;
        let grid = panel.grid;
        let Some(estimate) = &self.estimate else {
            let have = panel.units.iter().map(|unit| unit.side(true).count()).max().unwrap_or(0);
            let blocks =
                (grid.fewest_patched() + usize::from(grid.block < DAY)).saturating_sub(have).max(1);
            return (!self.lacks_baseline()).then_some(blocks as i64 * grid.block);
        };
        let after = (estimate.blocks.1 - estimate.blocks.0 + 1) as f64 * grid.block as f64;
        let before = (grid.arrival - grid.span.0) as f64;
        let has_stopped = estimate.blocks.1 + FEWEST_BLOCKS < grid.blocks();
        let size = estimate.change.abs();
        let wanted = size.max((self.tolerance_pct / 100.0).ln_1p() - size);
        let toward_zero = if estimate.change > 0.0 {
            estimate.change - estimate.low
        } else {
            estimate.high - estimate.change
        };
        // The variance of the noise falls as 1/before + 1/after, which is solved for `after`.
        // Uncertainty about warm-up passes sooner: doubling the patched time is taken to end it.
        let noise = toward_zero.min(estimate.high - estimate.change);
        let allowed = (wanted / noise).powi(2) * (1.0 / before + 1.0 / after) - 1.0 / before;
        let mut total = allowed.recip();
        if toward_zero > noise * LOPSIDED {
            total = total.max(2.0 * after);
        }
        let limit = grid.window.map_or(LONGEST_WAIT * before.max(after), |window| window as f64);
        let is_useful = allowed > 0.0 && total <= limit && !has_stopped;
        is_useful.then(|| ((total - after) as i64).max(grid.block))
    }
}
