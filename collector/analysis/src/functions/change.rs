//! How much one count of samples rose on patched hosts, by the same comparison as any other metric.

use std::sync::Arc;

use crate::comparison::{Comparer, Estimate, Slice};
use crate::history::PatchHistory;
use crate::panel::{Panel, Treatment};
use crate::time::DAY;
use crate::{Grid, Labels, Measure, PatchEvent, Track, label};

/// One host's blocks of time before and after the patch. A control's blocks cover about the same times.
#[derive(Clone, Debug, Default)]
pub struct HostBlocks<B> {
    pub is_patched: bool,
    pub before: Vec<B>,
    pub after: Vec<B>,
}

/// How the samples per unit of work rose on the patched hosts.
pub(super) struct Rise {
    /// The samples per unit of work with the patch.
    pub(super) level: f64,
    estimate: Estimate,
    floor: f64,
}

impl Rise {
    /// The part of the level that the patch added.
    pub(super) fn added(&self) -> f64 {
        self.in_samples(self.estimate.change())
    }

    /// The interval of [`Self::added`]. The true value lies beyond each end with probability `tail`.
    pub(super) fn interval(&self, tail: f64) -> [f64; 2] {
        self.estimate.interval(tail).map(|end| self.in_samples(end))
    }

    fn in_samples(&self, change: f64) -> f64 {
        (self.level + self.floor) * -(-change).exp_m1()
    }
}

/// `read` gives a block's samples of interest and its work. `total` gives all of the block's samples. Their mean rate
/// is added to every value, so that a function with no samples before the patch still has a finite ratio.
pub(super) fn rise<B>(
    hosts: &[HostBlocks<B>],
    read: impl Fn(&B) -> (f64, f64),
    total: impl Fn(&B) -> f64,
) -> Option<Rise> {
    let after = || hosts.iter().filter(|host| host.is_patched).flat_map(|host| &host.after);
    let work: f64 = after().map(|block| read(block).1).sum();
    let level = after().map(|block| read(block).0).sum::<f64>() / work;
    let floor = after().map(total).sum::<f64>() / work;

    // Profiles have no common times, so they are lined up on the patch, one to a block.
    let split = hosts.iter().map(|host| host.before.len()).max()?;
    let length = split + hosts.iter().map(|host| host.after.len()).max()?;
    let grid =
        Grid { starts: (0..length as i64).map(|at| at * DAY).collect(), width: DAY, since: 0 };
    let labels = Vec::from_iter(
        (0..hosts.len()).map(|at| Labels::from([(label::HOST.into(), at.to_string())])),
    );
    let (mut tracks, mut events) = (Vec::new(), Vec::new());
    for (host, labels) in hosts.iter().zip(&labels) {
        let readings = || host.before.iter().chain(&host.after).map(&read);
        tracks.push(Track {
            labels,
            first: split - host.before.len(),
            values: readings().map(|(samples, work)| (samples / work) as f32).collect(),
            loads: readings().map(|(_, work)| work as f32).collect(),
            spans: Default::default(),
            error_pct: 0.0,
        });
        if host.is_patched {
            events.push(PatchEvent {
                time: split as i64 * DAY,
                selector: labels.clone(),
                ..PatchEvent::default()
            });
        }
    }
    let measure = Measure { grid: Arc::new(grid), tracks, ..Measure::default() };
    let treatment = Treatment { floor, at_equal_load: false, by_requests: true };
    let panel = Panel::new(&measure, &PatchHistory::new(&events, ""), treatment, || 0.0);
    let estimate = Comparer::new(&panel, false, (0.0, 0.0)).compare(Slice::All)?.effect().estimate;
    Some(Rise { level, estimate, floor }).filter(|rise| rise.added().is_finite())
}
