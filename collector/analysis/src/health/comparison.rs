//! What a host was expected to show, and how far it was from that in each part of a window of time.
//!
//! A symptom must show in nearly every part of a window, so that no burst or spike can make one.

use std::collections::BTreeMap;

use patchwatch_summary::floor;

use super::timeline::{Timeline, Timing};
use crate::stats::weighted_mean;
use crate::{Point, label};

const PARTS: i64 = 6;
/// A window in which fewer parts have data says nothing.
const FEWEST_PARTS: usize = 3;
/// A baseline of fewer points is borrowed from a peer.
const FEWEST_BASELINE_POINTS: usize = 5;
/// Every stream is allowed this share of failures on top of its usual one.
pub(super) const NEGLIGIBLE_SHARE: f64 = 0.0005;

/// What is compared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quantity {
    /// A point's value, where more is worse.
    Value,
    /// Its load, where less is worse.
    Load,
    /// Its value as a share of its load. An outage adds to shares, where it would multiply values.
    Share,
}

pub(super) struct Comparison<'t, 'a> {
    group: &'t [Timeline<'a>],
    quantity: Quantity,
    timing: Timing,
    /// Each timeline's mean before its patch.
    levels: Vec<Option<f64>>,
    /// For each block of time, how far each unpatched host was from its level, in rising order.
    controls: BTreeMap<i64, Vec<f64>>,
}

/// A stretch of time that ends with a host's latest point.
pub(super) struct Window {
    /// Seen over expected, in each part that has data, in time order.
    pub(super) parts: Vec<f64>,
    /// The same for stretches of this length before the patch, the latest first.
    pub(super) baseline: Vec<Vec<f64>>,
    /// Means over the whole window.
    pub(super) seen: f64,
    pub(super) expected: f64,
    /// The mean weight of its points: for a share, attempts a second.
    pub(super) weight: f64,
    pub(super) length: i64,
    /// It reaches back to the patch.
    pub(super) from_patch: bool,
    pub(super) lasting: bool,
}

#[derive(Clone, Copy)]
struct Pair {
    time: i64,
    weight: f64,
    seen: f64,
    expected: f64,
}

impl Quantity {
    /// A point's weight and value.
    fn of(self, point: &Point) -> Option<(f64, f64)> {
        let (weight, value) = match self {
            Self::Value => (1.0, point.value),
            Self::Load => (1.0, point.load?),
            Self::Share => (point.load?, point.value / point.load?),
        };
        (value.is_finite() && value >= 0.0).then_some((weight, value))
    }

    fn distance(self, value: f64, level: f64) -> f64 {
        if self == Self::Share { value - level } else { value / level }
    }
}

impl<'t, 'a> Comparison<'t, 'a> {
    pub(super) fn new(group: &'t [Timeline<'a>], quantity: Quantity, timing: Timing) -> Self {
        let level = |one: &Timeline| {
            let readings = || one.before.iter().filter_map(|point| quantity.of(point));
            let level =
                weighted_mean(readings()).filter(|_| readings().count() >= FEWEST_BASELINE_POINTS);
            level.filter(|level| *level > 0.0 || quantity == Quantity::Share)
        };
        let levels: Vec<_> = group.iter().map(level).collect();
        let mut controls = BTreeMap::<_, Vec<_>>::new();
        for (one, level) in group.iter().zip(&levels) {
            for point in one.unpatched() {
                if let Some(((_, value), level)) = quantity.of(point).zip(*level) {
                    controls
                        .entry(floor(point.time, timing.point))
                        .or_default()
                        .push(quantity.distance(value, level));
                }
            }
        }
        controls.values_mut().for_each(|distances| distances.sort_by(f64::total_cmp));
        Self { group, quantity, timing, levels, controls }
    }

    /// The timeline whose baseline stands for that of the one `at`: its own, or else the most
    /// forgiving of its cluster's, or of all.
    pub(super) fn baseline_of(&self, at: usize) -> Option<usize> {
        if self.levels[at].is_some() {
            return Some(at);
        }
        let cluster = |at: usize| self.group[at].series.label(label::CLUSTER);
        let sign = if self.quantity == Quantity::Load { -1.0 } else { 1.0 };
        let rank = |other: usize| Some((cluster(other) == cluster(at), sign * self.levels[other]?));
        let ranked = (0..self.group.len()).filter_map(|other| Some((rank(other)?, other)));
        ranked
            .reduce(|best, next| if next.0 > best.0 { next } else { best })
            .map(|(_, other)| other)
    }

    /// All the time since the patch comes first, and then its latest half, quarter and so on, for
    /// harm that came later. Those need controls, since anything may happen to a fleet in time.
    pub(super) fn windows(&self, at: usize) -> Vec<Window> {
        self.first_windows(at, usize::MAX)
    }

    /// All the time since the patch.
    pub(super) fn whole_window(&self, at: usize) -> Option<Window> {
        self.first_windows(at, 1).pop().filter(|window| window.from_patch)
    }

    fn first_windows(&self, at: usize, most: usize) -> Vec<Window> {
        let (own, timing) = (&self.group[at], self.timing);
        let Some(source) = self.baseline_of(at) else { return Vec::new() };
        let (Some(first), Some(last), Some(level)) =
            (own.after.first(), own.after.last(), self.levels[source])
        else {
            return Vec::new();
        };
        let pairs = |controlled| {
            let mut before = self.pairs(&self.group[source].before, level, controlled, true);
            let mut after =
                self.pairs(&own.after, level, controlled, !own.is_patched && source == at);
            // The controls' levels come from other hours than this host's, which this evens out.
            if let Some(factor) = ratio(&before).filter(|_| self.quantity != Quantity::Share) {
                before.iter_mut().chain(&mut after).for_each(|pair| pair.expected *= factor);
            }
            (before, after)
        };
        let end = last.time + timing.point;
        let window = |(before, after): &(Vec<Pair>, Vec<Pair>), length: i64| {
            let inside = &after[after.partition_point(|pair| pair.time < end - length)..];
            let parts = parts(inside, end, length);
            let baseline_end = before.last()?.time + timing.point;
            let stretches = before.chunk_by(|a, b| {
                (baseline_end - 1 - a.time) / length == (baseline_end - 1 - b.time) / length
            });
            let mean = |of: fn(&Pair) -> f64| {
                weighted_mean(inside.iter().map(|pair| (pair.weight, of(pair))))
            };
            Some(Window {
                parts: (parts.len() >= FEWEST_PARTS).then_some(parts)?,
                baseline: stretches
                    .rev()
                    .map(|stretch| self::parts(stretch, baseline_end, length))
                    .collect(),
                seen: mean(|pair| pair.seen)?,
                expected: mean(|pair| pair.expected)?,
                weight: inside.iter().map(|pair| pair.weight).sum::<f64>() / inside.len() as f64,
                length,
                from_patch: end - length <= first.time,
                lasting: length >= timing.start_up() && !own.is_superseded,
            })
        };
        let (whole, controlled) = (end - first.time, pairs(true));
        if whole < timing.shortest() {
            return Vec::new();
        }
        let has_controls = 2 * controlled.1.len() >= own.after.len();
        let all = has_controls
            .then(|| window(&controlled, whole))
            .flatten()
            .or_else(|| window(&pairs(false), whole));
        let halves = (1..i64::BITS - 1)
            .map(|times| whole >> times)
            .take_while(|length| *length >= timing.start_up() && !own.is_superseded);
        all.into_iter()
            .chain(halves.filter_map(|length| window(&controlled, length)))
            .take(most)
            .collect()
    }

    /// With `controlled`, only the points that have a control beside them. Points that are
    /// `among_controls` are not compared with themselves.
    fn pairs(
        &self,
        points: &[Point],
        level: f64,
        controlled: bool,
        among_controls: bool,
    ) -> Vec<Pair> {
        let pair = |point: &Point| {
            let (weight, seen) = self.quantity.of(point)?;
            let own = among_controls.then(|| self.quantity.distance(seen, level));
            let common = if controlled { Some(self.common(point.time, own)?) } else { None };
            let expected = match self.quantity {
                Quantity::Share => level + common.unwrap_or(0.0).max(0.0) + NEGLIGIBLE_SHARE,
                _ => level * common.unwrap_or(1.0),
            };
            Some(Pair { time: point.time, weight, seen, expected })
        };
        points.iter().filter_map(pair).collect()
    }

    /// How far the controls were from their levels: their median, or for failures their upper
    /// quartile, since an outage of one zone hits only some of them.
    fn common(&self, time: i64, own: Option<f64>) -> Option<f64> {
        let all = self.controls.get(&floor(time, self.timing.point))?;
        let last = all.len().checked_sub(1 + usize::from(own.is_some()))?;
        // From its own place on, each rank is one further along.
        let nth = |rank: usize| all[rank + usize::from(own.is_some_and(|own| all[rank] >= own))];
        Some(match self.quantity {
            Quantity::Share => nth((3 * last).div_ceil(4)),
            _ => nth(last / 2).midpoint(nth(last.div_ceil(2))),
        })
    }
}

fn ratio(pairs: &[Pair]) -> Option<f64> {
    let sum = |of: fn(&Pair) -> f64| pairs.iter().map(|pair| pair.weight * of(pair)).sum::<f64>();
    Some(sum(|pair| pair.seen) / sum(|pair| pair.expected)).filter(|ratio| ratio.is_finite())
}

/// The ratio in each part, counted back from `end`, of a window of this length.
fn parts(pairs: &[Pair], end: i64, length: i64) -> Vec<f64> {
    let part = |pair: &Pair| (end - 1 - pair.time) * PARTS / length;
    pairs.chunk_by(|a, b| part(a) == part(b)).filter_map(ratio).collect()
}

/// The least that `badness` is in the last part, and in all parts but one of a full window.
pub(super) fn sustained(parts: &[f64], badness: impl Fn(f64) -> f64) -> f64 {
    let mut sizes: Vec<_> = parts.iter().map(|part| badness(*part)).collect();
    let last = sizes.last().copied().unwrap_or(0.0);
    sizes.sort_by(f64::total_cmp);
    sizes.get(usize::from(parts.len() == PARTS as usize)).map_or(0.0, |size| size.min(last))
}

impl Window {
    /// The worst that was sustained for as long before the patch.
    pub(super) fn usual(&self, badness: impl Fn(f64) -> f64 + Copy) -> f64 {
        // The earliest stretch is cut short, so a burst would fill it.
        let whole =
            &self.baseline[..self.baseline.len().saturating_sub(1).max(1).min(self.baseline.len())];
        whole.iter().map(|parts| sustained(parts, badness)).fold(1.0, f64::max)
    }
}
