//! Borrowed baselines ("loans") for hosts that have no unpatched history of their own.
//!
//! A replica that is patched and then promoted was never an unpatched primary, and a replacement machine was never
//! unpatched at all. Such a host (the "heir") borrows the level of the machine that had its place in its cluster (the
//! "lender"), or else the mean of its peers. Machines differ, so that adds to the noise.

use std::collections::BTreeMap;

use super::row::{FEWEST_BLOCKS, Loan, Row};
use crate::history::PatchHistory;
use crate::stats::{mean, median};
use crate::{Measure, label};

/// The assumed standard deviation between members of one cluster: 5%, unless the fleet's own data show less.
const MACHINE_SD: f64 = 0.05;

/// The variance between machines that had the same cluster and role while unpatched.
pub(crate) fn machine_variance(measure: &Measure, history: &PatchHistory) -> f64 {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for track in measure.tracks.iter().filter(|one| label::cluster_of(one.labels).is_some()) {
        let patch = history.arrival(track.labels).map_or(i64::MAX, |event| event.time);
        let before = measure.grid.starts[track.first..].partition_point(|start| *start < patch);
        let values = track.values.iter().take(before).filter(|value| **value > 0.0);
        let cluster = label::cluster_of(track.labels).map(String::as_str);
        let place = [cluster, track.label(label::ROLE), track.label(label::WORKLOAD)];
        places.entry(place).or_default().extend(median(values.map(|value| f64::from(*value))));
    }
    let pairs = places.values().flat_map(|levels| levels.windows(2));
    let variances = Vec::from_iter(pairs.map(|pair| (pair[0] / pair[1]).ln().powi(2) / 2.0));
    let seen = mean(variances.iter().copied()).filter(|_| variances.len() >= FEWEST_BLOCKS);
    seen.unwrap_or(f64::MAX).min(MACHINE_SD.powi(2))
}

/// Gives a borrowed level to each patched row that has no baseline, if a similar row has one.
pub(super) fn lend<'a>(rows: &mut [(u32, Row<'a>)], machine_variance: impl Fn() -> f64) {
    let needs_loan = |row: &Row| !row.has_baseline() && row.arrival.is_some();
    if !rows.iter().any(|(_, row)| needs_loan(row)) {
        return;
    }
    let within_clusters = machine_variance();
    let mut kinds = BTreeMap::<_, Vec<&mut Row<'a>>>::new();
    for (_, row) in rows {
        let names = [label::WORKLOAD, label::VERSION, label::INSTANCE_TYPE];
        kinds.entry(names.map(|name| row.labels.get(name))).or_default().push(row);
    }
    for rows in kinds.into_values() {
        let (mut heirs, mut lenders): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| needs_loan(row));
        heirs.retain(|row| !row.patched.is_empty() || !row.doubtful.is_empty());
        lenders.retain(|row| row.before >= FEWEST_BLOCKS);
        let lenders = Vec::from_iter(lenders.into_iter().map(|row| &*row));
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for &lender in &lenders {
            places.entry(place_of(lender)).or_default().push(lender);
        }
        let from_peers = of_peers(&lenders, heirs.len());
        for heir in heirs {
            let start =
                heir.patched.iter().chain(&heir.doubtful).next().map_or(0, |cell| cell.column);
            // Choose the lender whose unpatched time ended closest to the heir's first patched block.
            let distance = |row: &&&Row| row.past().last().map(|cell| cell.column.abs_diff(start));
            let members = place_of(heir).and_then(|place| places.get(&Some(place)));
            if let Some(lender) = members.and_then(|members| members.iter().min_by_key(distance)) {
                let variance = 2.0 * within_clusters;
                heir.loan =
                    Some(Loan { lender: lender.host, variance, degrees_of_freedom: f64::MAX });
                (heir.level, heir.load) = (lender.level, lender.load);
            } else if let Some((level, load, loan)) = from_peers {
                (heir.level, heir.load, heir.loan) = (level, load, Some(loan));
            }
            if heir.loan.is_some() {
                heir.unpatched.clear();
                heir.before = 0;
            }
        }
    }
}

/// The group within which a level may be borrowed: the host's cluster, or else the host itself. The second case lets a
/// new client application borrow from an older one on the same host.
fn place_of<'a>(row: &Row<'a>) -> Option<&'a str> {
    label::cluster_of(row.labels).map(String::as_str).or(row.host)
}

/// The mean level and load of the lenders, with how much they differ.
fn of_peers<'a>(lenders: &[&Row], heirs: usize) -> Option<(f64, Option<f64>, Loan<'a>)> {
    let count = lenders.len() as f64;
    let level = mean(lenders.iter().map(|row| row.level)).filter(|_| count >= 2.0)?;
    let squares: f64 = lenders.iter().map(|row| (row.level - level).powi(2)).sum();
    // All heirs share the error of the lenders' mean, so it does not shrink with their number.
    let variance = squares / (count - 1.0) * (1.0 + heirs as f64 / count);
    let load = mean(lenders.iter().filter_map(|row| row.load).map(f64::ln)).map(f64::exp);
    Some((level, load, Loan { lender: None, variance, degrees_of_freedom: count - 1.0 }))
}
