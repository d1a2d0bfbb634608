//! Clock ticks as shares of a core's time.

use crate::Cpu;

/// Percent of time in each mode.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CpuShares {
    /// Time that the host's own work took: user, nice, system, irq and softirq.
    pub busy_pct: f64,
    pub user_pct: f64,
    pub nice_pct: f64,
    pub system_pct: f64,
    pub irq_pct: f64,
    pub softirq_pct: f64,
    pub iowait_pct: f64,
    pub idle_pct: f64,
    pub steal_pct: Option<f64>,
}

impl CpuShares {
    /// Shares over all of `cpus` together, or `None` if they counted no tick.
    ///
    /// The divisor is the tick total, since ticks can fall well short of wall time.
    pub fn of(cpus: &[Cpu]) -> Option<Self> {
        let sum = |mode: fn(&Cpu) -> u64| cpus.iter().map(|cpu| mode(cpu) as f64).sum::<f64>();
        let (user, nice, system) = (sum(|c| c.user), sum(|c| c.nice), sum(|c| c.system));
        let (irq, softirq) = (sum(|c| c.irq), sum(|c| c.softirq));
        let (idle, iowait) = (sum(|c| c.idle), sum(|c| c.iowait));
        let steal = cpus.iter().filter_map(|c| c.steal).map(|t| t as f64).reduce(|a, b| a + b);
        let busy = user + nice + system + irq + softirq;
        let total = busy + idle + iowait + steal.unwrap_or(0.0);
        let percent = |ticks: f64| 100.0 * ticks / total;
        (total > 0.0).then(|| Self {
            busy_pct: percent(busy),
            user_pct: percent(user),
            nice_pct: percent(nice),
            system_pct: percent(system),
            irq_pct: percent(irq),
            softirq_pct: percent(softirq),
            iowait_pct: percent(iowait),
            idle_pct: percent(idle),
            steal_pct: steal.map(percent),
        })
    }
}

impl Cpu {
    pub fn shares(&self) -> Option<CpuShares> {
        CpuShares::of(std::slice::from_ref(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_time_is_busy_and_shown_apart() {
        let cpu = Cpu { user: 10, system: 20, irq: 5, softirq: 15, idle: 50, ..Cpu::default() };
        let shares = cpu.shares().unwrap();
        assert_eq!((shares.busy_pct, shares.system_pct, shares.softirq_pct), (50.0, 20.0, 15.0));
        assert_eq!(shares.steal_pct, None);
    }

    #[test]
    fn a_core_without_ticks_has_no_shares() {
        assert_eq!(Cpu::default().shares(), None);
    }
}
