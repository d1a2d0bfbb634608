//! How much one count of samples rose on patched hosts, beyond what it did on controls.

use crate::distributions::t_quantile;
use crate::stats::mean;

/// One host's blocks of time on each side of the patch. A control's are of about the same times.
#[derive(Clone, Debug, Default)]
pub struct HostBlocks<B> {
    pub is_patched: bool,
    pub before: Vec<B>,
    pub after: Vec<B>,
}

/// A block's samples, and the work that they are divided by.
pub(super) type Reading = (f64, f64);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub(super) value: f64,
    variance: f64,
    degrees_of_freedom: f64,
}

/// With fewer blocks on a side, a host's noise is unknown.
const FEWEST_BLOCKS: usize = 3;

impl Estimate {
    /// Each end is passed by chance with this probability.
    pub(super) fn interval(self, tail: f64) -> [f64; 2] {
        let reach = t_quantile(tail, self.degrees_of_freedom) * self.variance.sqrt();
        [self.value - reach, self.value + reach]
    }

    fn minus(self, other: Self) -> Self {
        Self {
            value: self.value - other.value,
            variance: self.variance + other.variance,
            degrees_of_freedom: self.degrees_of_freedom + other.degrees_of_freedom,
        }
    }

    /// Its noise is what the blocks show, and at least that of counting so few samples.
    fn ratio(readings: Vec<Reading>) -> Option<Self> {
        let (samples, work) = readings.iter().fold((0.0, 0.0), |(a, b), (x, y)| (a + x, b + y));
        let (value, blocks) = (samples / work, readings.len() as f64);
        let scatter: f64 = readings.iter().map(|(x, y)| (x - value * y).powi(2)).sum();
        let variance = (scatter * blocks / (blocks - 1.0)).max(samples.abs() + 1.0) / work.powi(2);
        (readings.len() >= FEWEST_BLOCKS && work > 0.0).then_some(Self {
            value,
            variance,
            degrees_of_freedom: blocks - 1.0,
        })
    }

    /// Of hosts. Its noise is their own, or how much they differ if that is more.
    fn average(hosts: Vec<Self>) -> Option<Self> {
        let (value, count) = (mean(hosts.iter().map(|host| host.value))?, hosts.len() as f64);
        let own = mean(hosts.iter().map(|host| host.variance))?;
        let scatter: f64 = hosts.iter().map(|host| (host.value - value).powi(2)).sum();
        let variance = own.max(scatter / (count - 1.0).max(1.0)) / count;
        let degrees_of_freedom = hosts.iter().map(|host| host.degrees_of_freedom).sum();
        Some(Self { value, variance, degrees_of_freedom })
    }
}

/// The level with the patch, and the part of it that the patch added.
pub(super) fn change<B>(
    hosts: &[HostBlocks<B>],
    read: impl Fn(&B) -> Reading,
) -> Option<(f64, Estimate)> {
    let level = |blocks: &[B]| Estimate::ratio(blocks.iter().map(&read).collect());
    let levels =
        Vec::from_iter(hosts.iter().map(|h| (h.is_patched, level(&h.before), level(&h.after))));
    let over = |patched: bool, each: fn(Option<Estimate>, Option<Estimate>) -> Option<Estimate>| {
        let group = levels.iter().filter(|host| host.0 == patched);
        Estimate::average(group.filter_map(|host| each(host.1, host.2)).collect())
    };
    let rise = |patched| over(patched, |before, after| Some(after?.minus(before?)));
    let now = over(true, |_, after| after)?;
    let added = match rise(true) {
        Some(patched) => patched.minus(rise(false).unwrap_or_default()),
        // Hosts that were born patched have no past, so they are held against their peers.
        None => now.minus(over(false, |before, after| after.or(before))?),
    };
    Some((now.value, added))
}
