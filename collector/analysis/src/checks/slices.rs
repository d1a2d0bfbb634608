//! The slices of a panel in which harm could hide from its overall mean.

use std::collections::BTreeMap;

use crate::comparison::{Change, Comparer, Comparison, DAILY_HOURS, Slice};
use crate::label;
use crate::time::{DAY, HOUR, MINUTE};
use patchwatch_findings::Where;

/// A rollout is cut into no more waves than this.
const MOST_WAVES: i64 = 12;

/// Splits hosts, sorted by time, into waves. A wave ends at a pause that is long compared with the whole rollout.
pub fn waves<T>(hosts: &[T], time: fn(&T) -> i64) -> impl Iterator<Item = &[T]> {
    let length =
        hosts.last().zip(hosts.first()).map_or(0, |(last, first)| time(last) - time(first));
    let pause = (length / MOST_WAVES).max(5 * MINUTE);
    hosts.chunk_by(move |earlier, later| time(later) - time(earlier) <= pause)
}

/// The slices of time to check: each wave, the busiest hours, the worst hours of the day, and the latest hours at
/// several lengths. `whole` is the comparison of all the time.
pub(super) fn of_time(comparer: &Comparer, whole: &Comparison) -> Vec<(Slice, Where)> {
    let (panel, mut slices) = (comparer.panel, Vec::new());
    let mut arrivals =
        Vec::from_iter(whole.patched.iter().filter_map(|host| panel.rows[host.row].arrival));
    arrivals.sort_unstable();
    // Skip a wave of one host, which the test of single hosts covers.
    for wave in
        waves(&arrivals, |time| *time).filter(|wave| (2..arrivals.len()).contains(&wave.len()))
    {
        slices.push((Slice::Wave(wave[0], wave[wave.len() - 1]), Where::Wave { since: wave[0] }));
    }
    slices.push((Slice::Busiest, Where::Busiest));
    if let Some(hour) = worst_hour(comparer, whole) {
        slices.push((Slice::Daily(hour), Where::Daily { hour, hours: DAILY_HOURS }));
    }

    let (first, last) = whole.columns;
    let lengths =
        std::iter::successors(Some(panel.fewest_patched() as u32), |length| Some(4 * length));
    let lengths = Vec::from_iter(lengths.take_while(|length| 2 * length <= last + 1 - first));
    for length in lengths.into_iter().rev() {
        let millis = i64::from(length) * panel.grid.width;
        slices.push((Slice::Columns(last + 1 - length, u32::MAX), Where::Latest { millis }));
    }
    slices
}

/// The hour at which the worst part of the day begins. A cost may show only then, in a nightly job or
/// in a stream that has its own peak.
fn worst_hour(comparer: &Comparer, whole: &Comparison) -> Option<i64> {
    let (panel, mut by_hour) = (comparer.panel, [(0.0, 0.0); 24]);
    let lasted = i64::from(whole.columns.1 - whole.columns.0) * panel.grid.width;
    if panel.grid.width > HOUR || lasted < DAY / 2 {
        return None;
    }
    for cell in whole.patched.iter().flat_map(|host| comparer.cells(&panel.rows[host.row])) {
        let (sum, count) = &mut by_hour[panel.hour_of(cell) as usize];
        (*sum, *count) = (*sum + cell.value, *count + 1.0);
    }
    let cost = |first: &i64| {
        let hours = (*first..first + DAILY_HOURS).map(|hour| by_hour[hour as usize % 24]);
        hours.map(|(sum, count)| sum / f32::max(count, 1.0)).sum::<f32>()
    };
    (0..24).max_by(|a, b| cost(a).total_cmp(&cost(b)))
}

/// Some patched hosts, and the controls with the same label. If there are no such controls, all controls are used.
pub(super) struct Group<'c> {
    pub(super) name: Where,
    pub(super) patched: Vec<&'c Change>,
    pub(super) controls: Vec<&'c Change>,
}

/// The hosts that share each label, and the noisier half of the hosts.
pub(super) fn of_hosts<'c>(comparer: &Comparer, whole: &'c Comparison) -> Vec<Group<'c>> {
    let mut labelled = BTreeMap::<_, [Vec<&Change>; 2]>::new();
    for (side, hosts) in [&whole.patched, &whole.controls].into_iter().enumerate() {
        for host in hosts {
            let labels = comparer.panel.rows[host.row].labels;
            // Sort the cluster name label first, so that a finding names a cluster instead of giving its number.
            for (name, value) in labels.iter().filter(|(name, _)| *name != label::HOST) {
                let key = (name != label::CLUSTER_NAME, name, value);
                labelled.entry(key).or_default()[side].push(host);
            }
        }
    }
    labelled.retain(|_, [patched, _]| (2..whole.patched.len()).contains(&patched.len()));
    let mut groups =
        Vec::from_iter(labelled.into_iter().map(|((_, label, value), [patched, controls])| {
            Group {
                name: Where::Group { label: label.clone(), value: value.clone() },
                patched,
                controls,
            }
        }));
    // The largest group that is over the limit explains the most.
    groups.sort_by_key(|group| std::cmp::Reverse(group.patched.len()));

    let mut by_weight = Vec::from_iter(&whole.patched);
    by_weight.sort_by(|a, b| a.weight.total_cmp(&b.weight));
    by_weight.truncate(by_weight.len() / 2);
    if by_weight.len() > 1 {
        groups.push(Group { name: Where::Noisy, patched: by_weight, controls: Vec::new() });
    }
    groups
}
