//! Decides how much of the time the hooks may be on. No I/O happens here.

use super::estimator::Mode;
use crate::config::Budget;

/// Work is never taken to be less than this share of a core. Below it, attaching and detaching
/// would cost more than counting everything.
const LEAST_WORK: f64 = 0.1;
/// The share of the budget left for the hooks, after what attaching costs the other cores.
const FOR_HOOKS: f64 = 0.8;
/// A hook goes back to exact counting only with this much room, so that it does not flap.
const HYSTERESIS: f64 = 0.7;
/// Beside a sampled hook, another stays exact if it needs no more of the budget than this.
const SMALL_NEED: f64 = 0.25;
const LEAST_DUTY: f64 = 0.002;
/// Inside a window, the hooks are taken to cost a database at least this share of its work. A
/// server that does much between two syscalls leaves their caches cold, which no count shows.
const LEAST_SLOWDOWN: f64 = 0.1;
/// A shorter span has too few clock ticks to tell the work in it.
const TELLING_SECONDS: f64 = 0.05;

/// Seconds of CPU that each hook would have cost, had it been on all the time.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub(super) syscalls: f64,
    pub(super) latency: f64,
}

/// Each hook is [`Mode::Exact`] or [`Mode::Off`]; those that are off open for windows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Plan {
    pub(super) syscalls: Mode,
    pub(super) latency: Mode,
    /// The share of time that windows take.
    pub(super) duty: f64,
}

pub(super) struct Governor {
    budget: Budget,
    pub(super) host: Account,
    plan: Plan,
}

/// Fading sums of cost and of the work that it falls on, in seconds.
#[derive(Clone, Copy)]
pub(super) struct Account {
    memory: f64,
    sum: Entry,
    latest: Entry,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    seconds: f64,
    work: f64,
    cost: Cost,
}

impl Plan {
    pub(super) const EXACT: Self = Self { syscalls: Mode::Exact, latency: Mode::Exact, duty: 1.0 };
}

impl Governor {
    pub(super) fn new(budget: Budget, memory_seconds: f64) -> Self {
        Self { budget, host: Account::new(memory_seconds), plan: Plan::EXACT }
    }

    /// An empty account for a database.
    pub(super) fn account(&self) -> Account {
        Account::new(self.host.memory)
    }

    /// The plan that keeps the host and each database within the budget.
    pub(super) fn plan(&mut self, databases: &[Account]) -> Plan {
        let Budget::Share(budget) = self.budget else { return Plan::EXACT };
        let mut needs = self.needs(budget, databases);
        if self.plan == Plan::EXACT && needs.syscalls + needs.latency > 1.0 {
            // The quiet past must not buy long windows for the load that has just begun.
            self.host.sum = self.host.latest;
            needs = self.needs(budget, databases);
        }
        let Cost { syscalls, latency } = needs;
        let fits = |need: f64, room: f64, was_exact| {
            need <= room * if was_exact { 1.0 } else { HYSTERESIS }
        };
        let (off, exact) = (Mode::Off, Mode::Exact);
        self.plan = if fits(syscalls + latency, 1.0, self.plan == Plan::EXACT) {
            Plan::EXACT
        } else if fits(latency, SMALL_NEED, self.plan.latency == exact) {
            Plan { syscalls: off, latency: exact, duty: (1.0 - latency) / syscalls }
        } else if fits(syscalls, SMALL_NEED, self.plan.syscalls == exact) {
            Plan { syscalls: exact, latency: off, duty: (1.0 - syscalls) / latency }
        } else {
            Plan { syscalls: off, latency: off, duty: 1.0 / (syscalls + latency) }
        };
        if self.plan != Plan::EXACT {
            let most = databases.iter().map(|database| database.sum.most_duty(budget * FOR_HOOKS));
            self.plan.duty = most.fold(self.plan.duty, f64::min).clamp(LEAST_DUTY, 1.0);
        }
        self.plan
    }

    fn needs(&self, budget: f64, databases: &[Account]) -> Cost {
        let needs = databases.iter().chain([&self.host]).map(|a| a.sum.needs(budget * FOR_HOOKS));
        needs.fold(Cost::default(), |most, need| Cost {
            syscalls: most.syscalls.max(need.syscalls),
            latency: most.latency.max(need.latency),
        })
    }
}

impl Account {
    fn new(memory: f64) -> Self {
        Self { memory, sum: Entry::default(), latest: Entry::default() }
    }

    pub(super) fn add(&mut self, seconds: f64, work: f64, cost: Cost) {
        let fade = (-seconds / self.memory).exp();
        let sum = &mut self.sum;
        sum.seconds = sum.seconds * fade + seconds;
        sum.work = sum.work * fade + work;
        sum.cost.syscalls = sum.cost.syscalls * fade + cost.syscalls;
        sum.cost.latency = sum.cost.latency * fade + cost.latency;
        if seconds >= TELLING_SECONDS {
            self.latest = Entry { seconds, work, cost };
        }
    }
}

impl Entry {
    fn allowance(&self, budget: f64) -> f64 {
        (budget * self.work.max(LEAST_WORK * self.seconds)).max(f64::MIN_POSITIVE)
    }

    fn most_duty(&self, budget: f64) -> f64 {
        self.allowance(budget) / (LEAST_SLOWDOWN * self.work)
    }

    /// How many times the allowance each hook would use if it stayed on.
    fn needs(&self, budget: f64) -> Cost {
        let allowance = self.allowance(budget);
        Cost { syscalls: self.cost.syscalls / allowance, latency: self.cost.latency / allowance }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(budget: Budget, work: f64, syscalls: f64, latency: f64) -> Plan {
        let mut governor = Governor::new(budget, 30.0);
        governor.host.add(1.0, 16.0, Cost { syscalls, latency });
        let (mut database, mut neighbour) = (governor.account(), governor.account());
        database.add(1.0, work, Cost { syscalls, latency });
        neighbour.add(1.0, 8.0, Cost::default());
        governor.plan(&[database, neighbour])
    }

    const DEFAULT: Budget = Budget::Share(0.005);

    #[test]
    fn cheap_counting_is_exact() {
        assert_eq!(plan(DEFAULT, 0.001, 0.0001, 0.0001), Plan::EXACT);
        assert_eq!(plan(DEFAULT, 8.0, 0.01, 0.01), Plan::EXACT);
        assert_eq!(plan(Budget::Off, 1.0, 0.5, 0.5), Plan::EXACT);
    }

    #[test]
    fn a_busy_neighbour_does_not_excuse_the_cost_to_a_database() {
        let plan = plan(DEFAULT, 1.0, 0.12, 0.08);
        assert_eq!((plan.syscalls, plan.latency), (Mode::Off, Mode::Off));
        assert!((0.003..=0.005).contains(&(plan.duty * 0.2)), "{plan:?}");
    }

    #[test]
    fn windows_stay_short_for_a_server_whose_calls_look_cheap() {
        assert!(plan(DEFAULT, 1.0, 0.01, 0.01).duty <= 0.05);
    }

    #[test]
    fn rare_requests_stay_exact_beside_sampled_syscalls() {
        let plan = plan(DEFAULT, 1.0, 0.1, 0.0001);
        assert_eq!((plan.syscalls, plan.latency), (Mode::Off, Mode::Exact));
    }

    #[test]
    fn a_sudden_load_is_sampled_at_once_as_if_it_had_always_been_there() {
        let mut governor = Governor::new(DEFAULT, 30.0);
        (0..100).for_each(|_| governor.host.add(1.0, 0.0, Cost::default()));
        governor.host.add(0.5, 0.5, Cost { syscalls: 0.025, latency: 0.025 });
        assert!(governor.plan(&[]).duty <= 0.05);
    }

    #[test]
    fn counting_is_exact_again_once_the_load_has_passed() {
        let mut governor = Governor::new(DEFAULT, 5.0);
        governor.host.add(1.0, 1.0, Cost { syscalls: 0.05, latency: 0.05 });
        assert_ne!(governor.plan(&[]), Plan::EXACT);
        (0..30).for_each(|_| governor.host.add(1.0, 0.0, Cost::default()));
        assert_eq!(governor.plan(&[]), Plan::EXACT);
    }
}
