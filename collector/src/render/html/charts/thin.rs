//! Fewer points for a line, with every spike and gap that a screen could show.

use patchwatch_analysis::median_gap;

/// About one for every two pixels of a chart.
const COLUMNS: i64 = 300;

/// The lowest and highest point of each column, with `None` between points that lie far apart.
pub(super) fn thinned(points: &[(i64, f64)]) -> Vec<(i64, Option<f64>)> {
    let (Some(&(first, _)), Some(&(last, _))) = (points.first(), points.last()) else {
        return Vec::new();
    };
    let is_dense = points.len() as i64 > 2 * COLUMNS;
    let width = if is_dense { (last - first) / COLUMNS + 1 } else { 1 };
    let usual = median_gap(points.iter().map(|(time, _)| *time)).unwrap_or(0);
    let mut kept: Vec<(i64, Option<f64>)> = Vec::new();
    let mut previous = first;
    for column in points.chunk_by(|a, b| (a.0 - first) / width == (b.0 - first) / width) {
        if column[0].0 - previous > (usual * 7 / 2).max(2 * width) {
            kept.push((previous + 1, None));
        }
        previous = column[column.len() - 1].0;
        let by_value = |a: &&(i64, f64), b: &&(i64, f64)| a.1.total_cmp(&b.1);
        let ends = column.iter().min_by(by_value).into_iter().chain(column.iter().max_by(by_value));
        let mut ends: Vec<_> = ends.map(|&(time, value)| (time, Some(value))).collect();
        ends.sort_by_key(|(time, _)| *time);
        ends.dedup();
        kept.extend(ends);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_spike_and_one_dip_survive_wherever_they_are() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..40 {
            let count = rng.i64(2..20_000);
            let mut points: Vec<_> = (0..count).map(|at| (at * 1000, 5.0 + rng.f64())).collect();
            let (spike, dip) =
                (rng.usize(..points.len() / 2), rng.usize(points.len() / 2..points.len()));
            (points[spike].1, points[dip].1) = (99.0, 0.1);
            let kept = thinned(&points);
            assert!(kept.len() <= 600 && kept.is_sorted_by_key(|(time, _)| *time));
            assert!(kept.iter().all(|(_, value)| value.is_some()));
            for at in [spike, dip] {
                assert!(kept.contains(&(points[at].0, Some(points[at].1))));
            }
        }
    }

    #[test]
    fn an_outage_is_a_gap_and_not_a_slope() {
        let points: Vec<_> = (0..10).chain(30..40).map(|at| (at * 1000, 1.0)).collect();
        let gaps: Vec<_> = thinned(&points).into_iter().filter(|(_, v)| v.is_none()).collect();
        assert_eq!(gaps, [(9001, None)]);
    }
}
