//! Turns the running totals of cumulative histograms into what each export adds.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use super::origin::digest;
use super::point::{Point, ZEROS};

/// Room for about 30,000 series with ten filled buckets each. Series that are already held may grow to twice this.
const MOST_BYTES: usize = 4 << 20;
/// When memory is full, series that have had no point for this long are dropped.
const IDLE: Duration = Duration::from_secs(300);
/// If the first point that we see covers more time than this, it is not its process's first export.
const YOUNG_NS: u64 = 300_000_000_000;
/// If a total grows while its time goes back at least this far, the sender's clock was reset. A
/// smaller step back means that a second process writes the series.
const CLOCK_STEP_NS: u64 = 10_000_000_000;
/// A series whose total falls twice within this many points is taken to have several writers. That
/// lasts until it has gone this many points without a fall.
const SUSPECT_POINTS: u8 = 20;

pub(super) struct Totals {
    /// By a digest of a series' identity and start, so that a restart begins a new series.
    series: HashMap<u64, Total>,
    bytes: usize,
    swept: Instant,
    /// Unix nanoseconds. What a series counted before this may have been reported already.
    horizon: u64,
    /// When a series was last refused for lack of memory. An instrument seen before then may have untracked series.
    full_at: u64,
}

struct Total {
    seen: Instant,
    time: u64,
    count: u64,
    sum: f64,
    scale: i32,
    /// A digest of an explicit histogram's bounds.
    bounds: u32,
    /// For how many more points another fall would indicate several writers. `is_shared` says whether one has.
    suspect_for: u8,
    is_shared: bool,
    /// The low half of each count, which is enough for a difference.
    counts: Box<[(i32, u32)]>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Unread {
    NoRoom,
    /// The series fell although its start stayed, which one process's totals never do.
    Shared,
}

impl Totals {
    pub(super) fn since(horizon: u64) -> Self {
        Self { series: HashMap::new(), bytes: 0, swept: Instant::now(), horizon, full_at: 0 }
    }

    /// What `point` adds to its series. `None` for a repeat, and for the first point of a series
    /// that is older than this agent. `instrument` identifies the process and the metric.
    pub(super) fn added(
        &mut self,
        instrument: impl Hash,
        mut point: Point,
    ) -> Result<Option<Point>, Unread> {
        let instrument = self.series.hasher().hash_one((instrument, point.start));
        let key = self.series.hasher().hash_one((instrument, point.series));
        match self.series.get(&key) {
            None => {
                self.make_room().inspect_err(|_| self.full_at = self.full_at.max(point.time))?
            }
            Some(last) if point.counts.len() > last.counts.len() && self.bytes > 2 * MOST_BYTES => {
                self.make_room()?
            }
            Some(_) => {}
        }
        // Some SDKs give every series its process's start. One that an earlier export lacked is new.
        let first_heard = self.series.get(&instrument).map_or(point.time, |first| first.time);
        self.keep(instrument, &Point { time: first_heard, ..Point::default() });
        if let Some(last) = self.series.get(&key).filter(|last| last.time >= point.time) {
            if point.count <= last.count {
                return Ok(None);
            }
            if last.time - point.time < CLOCK_STEP_NS {
                return Err(Unread::Shared);
            }
        }
        let Some(last) = self.keep(key, &point) else {
            let is_young = point.start > self.horizon.max(self.full_at)
                && point.time.saturating_sub(point.start) <= YOUNG_NS;
            return Ok((is_young || self.full_at < first_heard && first_heard < point.time)
                .then_some(point));
        };
        point.start = last.time.min(point.time);
        let added = last.subtract_from(&point);
        let has_fallen = added.is_none();
        let is_shared = last.suspect_for > 0 && (has_fallen || last.is_shared);
        self.series.entry(key).and_modify(|total| {
            total.suspect_for =
                if has_fallen { SUSPECT_POINTS } else { last.suspect_for.saturating_sub(1) };
            total.is_shared = is_shared;
        });
        // After one fall, it is too early to tell a restart from a second writer.
        if is_shared { Err(Unread::Shared) } else { Ok(added) }
    }

    fn keep(&mut self, key: u64, point: &Point) -> Option<Total> {
        let Point { time, count, sum, .. } = *point;
        let counts = point.counts.iter().map(|(place, count)| (*place, *count as u32)).collect();
        let total = Total {
            seen: Instant::now(),
            time,
            count,
            sum,
            scale: point.scale.unwrap_or(0),
            bounds: bounds_of(point),
            suspect_for: 0,
            is_shared: false,
            counts,
        };
        self.bytes += total.bytes();
        self.series.insert(key, total).inspect(|last| self.bytes -= last.bytes())
    }

    fn make_room(&mut self) -> Result<(), Unread> {
        if self.bytes > MOST_BYTES && self.swept.elapsed() > IDLE / 30 {
            for (_, idle) in self.series.extract_if(|_, total| total.seen.elapsed() > IDLE) {
                self.bytes -= idle.bytes();
                self.horizon = self.horizon.max(idle.time);
            }
            self.swept = Instant::now();
        }
        if self.bytes > MOST_BYTES { Err(Unread::NoRoom) } else { Ok(()) }
    }
}

impl Total {
    fn bytes(&self) -> usize {
        size_of::<(u64, Self)>() + size_of_val(&*self.counts)
    }

    /// `None` if the series began anew without saying so.
    fn subtract_from(&self, point: &Point) -> Option<Point> {
        // As an exponential histogram's range grows, neighbouring buckets are joined.
        let joined = u32::try_from(self.scale - point.scale.unwrap_or(0)).ok()?;
        if point.sum < self.sum * (1.0 - 1e-9) || bounds_of(point) != self.bounds {
            return None;
        }
        let mut added = Point {
            count: point.count.checked_sub(self.count)?,
            sum: (point.sum - self.sum).max(0.0),
            ..point.clone()
        };
        added.counts.values_mut().for_each(|count| *count = (*count as u32).into());
        for &(place, earlier) in &self.counts {
            let count =
                added.counts.get_mut(&if place == ZEROS { place } else { place >> joined })?;
            *count = (*count as u32).wrapping_sub(earlier).into();
        }
        (added.counts.values().sum::<u64>() == added.count).then_some(added)
    }
}

fn bounds_of(point: &Point) -> u32 {
    digest(Vec::from_iter(point.bounds.iter().map(|bound| bound.to_bits()))) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A point that holds these timings, each given as a bucket index at scale 4.
    fn point(start: u64, time: u64, scale: i32, timings: &[i32]) -> Point {
        let mut point = Point { start, time, scale: Some(scale), ..Point::default() };
        for place in timings {
            *point.counts.entry(place >> (4 - scale)).or_default() += 1;
            (point.count, point.sum) = (point.count + 1, point.sum + 1.0);
        }
        point
    }

    #[test]
    fn an_older_series_starts_as_a_baseline_and_a_restart_or_a_new_series_counts_whole() {
        let mut totals = Totals::since(100);
        let mut added = |point| totals.added("a", point).unwrap().map(|point| point.count);
        assert_eq!(added(point(50, 110, 4, &[1, 2])), None);
        assert_eq!(added(point(50, 120, 4, &[1, 2, 3])), Some(1));
        assert_eq!(added(point(50, 120, 4, &[1, 2, 3])), None, "a retry");
        assert_eq!(added(Point { series: 1, ..point(50, 120, 4, &[7]) }), Some(1));
        assert_eq!(added(point(125, 130, 4, &[1, 2, 3, 4])), Some(4));
        assert_eq!(added(point(125, 140, 4, &[9])), None, "a reset that kept its start");
        assert_eq!(added(point(125, 150, 4, &[9, 9])), Some(1));
        assert_eq!(added(point(130, 2 * YOUNG_NS, 4, &[1, 2])), None, "old, under a new identity");
    }

    #[test]
    fn a_wrong_clock_or_new_bounds_cost_at_most_one_point() {
        let mut totals = Totals::since(0);
        let mut added = |point| totals.added("a", point).unwrap().map(|point| point.count);
        assert_eq!(added(point(1, 2, 4, &[1])), Some(1));
        assert_eq!(added(point(1, 1000 * YOUNG_NS, 4, &[1, 1])), Some(1));
        assert_eq!(added(point(1, 4, 4, &[1, 1, 1])), Some(1));
        assert_eq!(added(Point { bounds: vec![1.0], ..point(1, 5, 4, &[1; 4]) }), None);
        assert_eq!(added(Point { bounds: vec![1.0], ..point(1, 6, 4, &[1; 6]) }), Some(2));
    }

    #[test]
    fn known_series_cannot_grow_without_bound() {
        let (mut totals, wide) = (Totals::since(0), Vec::from_iter(0..20_000));
        for (time, timings) in [(2, &wide[..1]), (3, &wide[..])] {
            let point = point(1, time, 4, timings);
            for series in 0..80 {
                let _ = totals.added("a", Point { series, ..point.clone() });
            }
        }
        assert!(totals.bytes < 2 * MOST_BYTES + 200_000, "{}", totals.bytes);
    }

    #[test]
    fn workers_that_share_a_series_are_noticed_and_never_counted_twice() {
        let mut totals = Totals::since(0);
        let exports = (1..=20).flat_map(|turn| [10, 11, 12, 13].map(|rate| vec![1; rate * turn]));
        let results = Vec::from_iter(
            exports.zip(2..).map(|(all, time)| totals.added("a", point(1, time, 4, &all))),
        );
        assert!(results.iter().flatten().flatten().map(|point| point.count).sum::<u64>() < 100);
        assert!(results[24..].iter().all(|result| *result == Err(Unread::Shared)));
    }

    #[test]
    fn endless_series_are_refused_and_known_ones_go_on() {
        let mut totals = Totals::since(0);
        let refused = (1..40_000)
            .filter(|start| totals.added("a", point(*start, 40_000, 4, &[1])).is_err())
            .count();
        assert!((5_000..20_000).contains(&refused), "{refused}");
        assert_eq!(totals.added("a", point(1, 40_001, 4, &[1, 1])).unwrap().unwrap().count, 1);
        // Once there is room, the first point of a refused series is only a baseline, and its total is not counted.
        totals.bytes -= 1000;
        assert_eq!(totals.added("a", point(39_999, 40_002, 4, &[1, 1])), Ok(None));
    }

    proptest! {
        #![proptest_config(crate::text::seeded())]

        #[test]
        fn a_difference_is_exact_through_a_change_of_scale(
            timings in prop::collection::vec(-200..200, 2..50), scale in 0..=4,
        ) {
            let (mut totals, half) = (Totals::since(0), timings.len() / 2);
            totals.added("a", point(1, 2, 4, &timings[..half])).unwrap();
            let mut added = totals.added("a", point(1, 3, scale, &timings)).unwrap().unwrap();
            added.counts.retain(|_, count| *count > 0);
            prop_assert_eq!(added, point(2, 3, scale, &timings[half..]));
        }
    }
}
