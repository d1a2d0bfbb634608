//! Small statistical building blocks.

/// Reorders `values`. `None` if there are none.
pub(crate) fn median_in_place(values: &mut [f64]) -> Option<f64> {
    let count = values.len();
    if count == 0 {
        return None;
    }
    let (below, &mut upper, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    if count % 2 == 1 {
        return Some(upper);
    }
    Some(f64::midpoint(below.iter().copied().fold(f64::MIN, f64::max), upper))
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    median_in_place(&mut values.into_iter().collect::<Vec<_>>())
}

/// A difference of logarithms as a change in percent.
pub(crate) fn percent(log_ratio: f64) -> f64 {
    100.0 * log_ratio.clamp(-50.0, 50.0).exp_m1()
}
