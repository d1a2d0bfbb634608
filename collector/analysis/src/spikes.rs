//! Tells spikes from lasting movement (a Hampel filter).

use crate::stats::{MAD_TO_SD, median_in_place};

/// A point is compared with the median of this many, so up to four in a row can be a spike.
const WINDOW: usize = 9;

/// How many standard deviations from its neighbours make a point a spike.
const SPIKE_SDS: f64 = 4.0;

/// With fewer points there is no majority for a spike to differ from.
const FEWEST_POINTS: usize = 3;

/// For each value, whether it is a spike: far from its neighbours, measured both in the series' usual `noise` and in
/// the neighbours' own scatter. The second test keeps steps and steep slopes from counting as spikes.
pub(crate) fn find(values: &[f64], noise: f64) -> Vec<bool> {
    let width = WINDOW.min(values.len());
    let is_spike = |(at, &value): (usize, &f64)| {
        let start = at.saturating_sub(width / 2).min(values.len() - width);
        let around = &values[start..start + width];
        // Most points have most neighbours close by, and need no median.
        let close =
            around.iter().filter(|other| (*other - value).abs() <= SPIKE_SDS * noise).count();
        if width < FEWEST_POINTS || close * 2 > width {
            return false;
        }
        let mut buffer = [0.0; WINDOW];
        let buffer = &mut buffer[..width];
        buffer.copy_from_slice(around);
        let centre = median_in_place(buffer).unwrap_or(value);
        buffer.iter_mut().for_each(|other| *other = (*other - centre).abs());
        let scatter = MAD_TO_SD * median_in_place(buffer).unwrap_or(0.0);
        (value - centre).abs() > SPIKE_SDS * noise.max(scatter)
    };
    values.iter().enumerate().map(is_spike).collect()
}

/// Keeps the items for which `spikes` is false.
pub(crate) fn remove<T>(items: &mut Vec<T>, spikes: &[bool]) {
    let mut flags = spikes.iter();
    items.retain(|_| flags.next() != Some(&true));
}
