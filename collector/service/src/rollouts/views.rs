//! Chooses the time range and the block width in which a cohort is judged.
//!
//! The long view holds all of the history that counts, in a few hundred blocks. Where those are too
//! coarse for what happened lately, a short view holds that in finer ones.

use chrono::Utc;
use patchwatch_analysis::{Grid, MOST_BLOCKS, SHORTEST_UNCONTROLLED_BASELINE};
use patchwatch_store::{HostRow, Retention, Span, Tier};
use patchwatch_summary::{DAY, FIVE_MINUTES, HOUR, MINUTE, SECOND, floor};

use super::exposure::{BASELINE, Exposure, WATCHED_FOR};
use crate::panel::Stretch;

/// An hour is rolled up on every host this long after its end, and is then in the long view.
const CLOSES_AFTER: i64 = 20 * MINUTE;
/// (blocks, time): a rollout is young until its age reaches this many blocks of the long view, or
/// this time if that is shorter. While it is young, its verdict comes from the short view.
const YOUNG: (i64, i64) = (24, 8 * HOUR);
/// The fewest and the most blocks of a short view's baseline.
const SHORT_BASELINE: (i64, i64) = (64, 256);
/// (interval, history): blocks under a minute are used only in a lab, which has a shorter interval
/// or history than this.
const LAB: (i64, i64) = (5 * SECOND, 30 * MINUTE);

/// One or two stretches of time: around the first patch, and up to the present.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub(super) stretches: Vec<Stretch>,
    /// When a typical host's history begins.
    since: i64,
}

pub(super) struct Views {
    pub(super) long: View,
    pub(super) short: Option<View>,
    /// The long view by the minute, if it is finer than that. Signals are kept no finer.
    pub(super) by_minute: Option<View>,
    pub(super) is_young: bool,
    /// The median of the hosts', in milliseconds.
    pub(super) interval: i64,
    /// Part of the baseline is older than anything that is kept.
    pub(super) has_expired: bool,
}

impl Views {
    pub(super) fn of(retention: &Retention, exposure: &Exposure, hosts: &[&HostRow]) -> Self {
        let now = Utc::now();
        let reaches = || hosts.iter().filter_map(|host| exposure.reached.get(&host.id));
        let first = reaches().map(|reach| reach.first).min().unwrap_or(now);
        let last = reaches().map(|reach| reach.last).max().filter(|_| !exposure.is_awaited);
        let end = last.map_or(now, |last| now.min(last + WATCHED_FOR));
        let has_controls = hosts.iter().any(|host| {
            host.newest > first && !host.retired && !exposure.reached.contains_key(&host.id)
        });
        let mut births =
            Vec::from_iter(hosts.iter().map(|host| host.first_seen).filter(|time| *time < first));
        births.sort_unstable();
        let [born, typically_born] =
            [0, births.len() / 2].map(|at| *births.get(at).unwrap_or(&first));
        let [first, born, typically_born, to] =
            [first, born, typically_born, end].map(|time| time.timestamp_millis());
        let (since, age) = (born.max(first - BASELINE), to - first);

        let mut intervals = Vec::from_iter(hosts.iter().map(|host| i64::from(host.interval_ms)));
        intervals.sort_unstable();
        let interval = intervals.get(intervals.len() / 2).map_or(MINUTE, |usual| 1.max(*usual));
        let is_kept = |width: i64, from: i64| {
            width >= FIVE_MINUTES || from >= retention.horizon(Tier::Minutes, now)
        };
        let widths = widths(interval, to - since);
        let fits = |width: &i64| (to - since) / width <= MOST_BLOCKS && is_kept(*width, since);
        let width = widths.iter().copied().find(fits).unwrap_or(HOUR);
        let horizon = retention.horizon(Tier::Hours, now);
        let view = |width: i64, early: Span, latest: Span| {
            // What is kept in memory may reach further back than what is stored, and must not count.
            let stored = |time: i64| time.max(floor(horizon, HOUR) + HOUR).min(latest.to);
            let early = Span { from: stored(early.from.max(since)), to: stored(early.to) };
            View::new(
                width,
                [early, Span { from: stored(latest.from), ..latest }],
                typically_born.max(since),
                end == now,
            )
        };

        let closed = if width == HOUR { floor(to - CLOSES_AFTER, HOUR) } else { to };
        let latest = Span { from: closed - WATCHED_FOR.num_milliseconds(), to: closed };
        let long = view(width, Span { from: since, to: first + DAY }, latest);
        let by_minute = (width < MINUTE).then(|| view(MINUTE, long.span(), long.span()));

        let is_young = age < YOUNG.1.min(YOUNG.0 * width);
        let young = || {
            let mut finer = widths.iter().copied().filter(|one| *one < width);
            if width == HOUR && !has_controls {
                let from = floor(first - SHORTEST_UNCONTROLLED_BASELINE, HOUR);
                return Some(view(FIVE_MINUTES, Span { from, to }, Span { from, to }));
            }
            let baseline = |width: i64| {
                let blocks = ((4 * age / width) as u64).next_power_of_two() as i64;
                first - blocks.clamp(SHORT_BASELINE.0, SHORT_BASELINE.1) * width
            };
            let width =
                finer.find(|one| age < 5 * YOUNG.0 * one && is_kept(*one, baseline(*one)))?;
            let span = Span { from: baseline(width), to };
            Some(view(width, span, span))
        };
        let old = || {
            let early = Span { from: first - SHORT_BASELINE.0 * FIVE_MINUTES, to: first };
            let latest = Span { from: to - YOUNG.1, to };
            Some(view(FIVE_MINUTES, early, latest)).filter(|_| width == HOUR && end == now)
        };
        let short = if is_young { young() } else { old() };
        let has_expired = since < horizon;
        Self {
            is_young: is_young && short.is_some(),
            long,
            short,
            by_minute,
            interval,
            has_expired,
        }
    }

    /// The view that reaches the present.
    pub(super) fn finest(&self) -> &View {
        self.short.as_ref().unwrap_or(&self.long)
    }

    /// The view from which the verdict comes.
    pub(super) fn leading(&self) -> &View {
        if self.is_young { self.finest() } else { &self.long }
    }
}

/// The widths that blocks may have, finest first.
fn widths(interval: i64, history: i64) -> Vec<i64> {
    let is_lab = interval < LAB.0 || history < LAB.1;
    let doubling = std::iter::successors(Some(interval), |width| Some(2 * width));
    let mut widths = Vec::from_iter(doubling.take_while(|width| is_lab && *width < MINUTE));
    if interval <= MINUTE {
        widths.push(MINUTE);
    }
    widths.extend([FIVE_MINUTES, HOUR]);
    widths
}

impl View {
    fn new(width: i64, [early, latest]: [Span; 2], since: i64, is_latest: bool) -> Self {
        let [early, latest] = [early, latest].map(|span| span.widened(width));
        let stretch = |span, is_latest| Stretch { span, width, is_latest };
        let stretches = match latest.from <= early.to {
            true => vec![stretch(Span { from: early.from.min(latest.to), ..latest }, is_latest)],
            false => vec![stretch(early, false), stretch(latest, is_latest)],
        };
        Self { stretches, since }
    }

    pub(super) fn width(&self) -> i64 {
        self.stretches[0].width
    }

    /// From its first block to its last.
    pub(super) fn span(&self) -> Span {
        Span { to: self.stretches[self.stretches.len() - 1].span.to, ..self.stretches[0].span }
    }

    pub(super) fn grid(&self) -> Grid {
        let width = self.width();
        let starts = |one: &Stretch| (one.span.from..one.span.to).step_by(width as usize);
        Grid { starts: self.stretches.iter().flat_map(starts).collect(), width, since: self.since }
    }
}
