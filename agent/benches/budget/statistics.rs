//! Means and their margins.

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The mean without the share `trim` of values at each end, and its 95% margin (Tukey-McLaughlin).
pub(crate) fn trimmed_mean(values: &[f64], trim: f64) -> (f64, f64) {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (count, cut) = (sorted.len() as f64, (sorted.len() as f64 * trim) as usize);
    let kept = &sorted[cut..sorted.len() - cut];
    let winsorized =
        Vec::from_iter(sorted.iter().map(|value| value.clamp(kept[0], kept[kept.len() - 1])));
    let centre = mean(&winsorized);
    let variance =
        winsorized.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (count - 1.0);
    let student = 1.96 + 2.5 / (kept.len() as f64 - 1.0);
    (mean(kept), student * (variance * count).sqrt() / kept.len() as f64)
}
