//! Counters that only grow, such as pg_stat_statements' `calls`, whose level means nothing.

use super::names;
use crate::{Row, TableSeries};

/// How many steps must show it where the name is a counter's, and where it is not.
const FEWEST_STEPS: (usize, usize) = (2, 12);
/// A counter of unknown name rises at this share of its steps, and noise never does.
const RISING_SHARE: f64 = 0.9;
/// One step in this many may be a reset.
const STEPS_PER_RESET: usize = 25;

/// `series` are those of one metric, each in time order. Without times, only a name can tell, since
/// a column may simply be sorted.
pub(super) fn is_cumulative<'a>(
    series: impl Iterator<Item = &'a TableSeries>,
    has_times: bool,
) -> bool {
    let (mut steps, mut rises, mut resets, mut is_named) = (0, 0, 0, false);
    for one in series {
        is_named = names::sounds_cumulative(&one.metric);
        if !is_named
            && (!has_times || one.higher_is_better || names::direction(&one.metric) == Some(false))
        {
            return false;
        }
        for pair in one.rows.windows(2) {
            let (earlier, later) = (pair[0].value, pair[1].value);
            if later < earlier && later > earlier / 2.0 || has_times && pair[0].time == pair[1].time
            {
                return false;
            }
            (steps, rises, resets) = (
                steps + 1,
                rises + usize::from(later > earlier),
                resets + usize::from(later < earlier),
            );
        }
    }
    let (fewest, share) =
        if is_named && has_times { (FEWEST_STEPS.0, 0.5) } else { (FEWEST_STEPS.1, RISING_SHARE) };
    steps >= fewest
        && rises as f64 >= share * steps as f64
        && resets <= steps.div_ceil(STEPS_PER_RESET)
}

/// Each step's rise a second, at the time that the step begins. A reset or a change of patch level gives none.
pub(super) fn into_rate(series: &mut TableSeries) {
    let rate = |pair: &[Row]| {
        let value = (pair[1].value - pair[0].value) * 1e3 / (pair[1].time - pair[0].time) as f64;
        ((0.0..f64::MAX).contains(&value) && pair[0].patch == pair[1].patch)
            .then(|| Row { value, ..pair[0].clone() })
    };
    series.rows = series.rows.windows(2).filter_map(rate).collect();
    series.metric += "_per_second";
    series.unit = Some(format!("{}/s", series.unit.as_deref().unwrap_or("1")));
}
