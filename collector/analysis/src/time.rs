//! Times, which are Unix milliseconds, and the spacing between them.

pub(crate) use patchwatch_findings::time::{in_words, span_in_words};
pub(crate) use patchwatch_summary::{DAY, HOUR, MINUTE, WEEK};

/// 8,000 years. Sums and differences of times this near to 1970 cannot overflow.
const FURTHEST: i64 = 2_922_000 * DAY;

/// Up to this many of the longest gaps, and at most a third of all, are taken for outages.
const MOST_OUTAGES: usize = 4;

/// Whether a time lies within 8,000 years of 1970.
pub(crate) fn is_sane(time: i64) -> bool {
    (-FURTHEST..FURTHEST).contains(&time)
}

/// The usual gap between sorted times: the median gap, weighted by length. So five runs in a row each night count as
/// nightly data. The longest few gaps are ignored as outages.
pub(crate) fn spacing(times: impl Iterator<Item = i64> + Clone) -> Option<i64> {
    let gaps = times.clone().zip(times.skip(1)).map(|(earlier, later)| later - earlier);
    let mut gaps: Vec<_> = gaps.filter(|gap| *gap > 0).collect();
    gaps.sort_unstable();
    gaps.truncate(gaps.len() - (gaps.len() / 3).min(MOST_OUTAGES));
    let mut left = gaps.iter().sum::<i64>() / 2;
    gaps.into_iter().find(|gap| {
        left -= gap;
        left <= 0
    })
}

/// The median gap between times that are in order.
pub fn median_gap(times: impl Iterator<Item = i64> + Clone) -> Option<i64> {
    let gaps =
        times.clone().zip(times.skip(1)).map(|(earlier, later)| later.saturating_sub(earlier));
    let mut gaps: Vec<_> = gaps.filter(|gap| *gap > 0).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied()
}
