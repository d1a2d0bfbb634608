//! Decides how much of the time the hooks may be on. No I/O happens here.

use super::estimator::Mode;
use crate::config::Budget;

/// The budget is calculated as if the work used at least this share of a core. Below that,
/// attaching and detaching the hooks would cost more than counting everything.
const LEAST_WORK: f64 = 0.1;
/// The share of the budget left for the hooks, after what attaching costs the other cores.
const FOR_HOOKS: f64 = 0.8;
/// A hook returns to exact counting only if it needs at most this share of the budget, so that it does not flap.
const HYSTERESIS: f64 = 0.7;
/// While one hook is sampled, the other stays exact if it needs at most this share of the budget.
const SMALL_NEED: f64 = 0.25;
const LEAST_DUTY: f64 = 0.002;
/// The least slowdown assumed for a database while the hooks are on. When a server does much work
/// between syscalls, the hook's code falls out of the CPU caches and costs more than the number of
/// calls suggests.
const LEAST_SLOWDOWN: f64 = 0.1;
/// A shorter span has too few clock ticks to measure the CPU time used in it.
const LEAST_SPAN_SECONDS: f64 = 0.05;

/// Seconds of CPU that each hook would have cost, had it been on all the time.
#[derive(Clone, Copy, Default)]
pub(super) struct HookCost {
    pub(super) syscalls: f64,
    pub(super) latency: f64,
}

/// How each hook runs: [`Mode::Exact`] is always on, and [`Mode::Off`] is on only for sampling
/// windows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SamplingPlan {
    pub(super) syscalls: Mode,
    pub(super) latency: Mode,
    /// The share of time that windows take.
    pub(super) duty: f64,
}

pub(super) struct BudgetPlanner {
    budget: Budget,
    pub(super) host: CostHistory,
    plan: SamplingPlan,
}

/// Exponentially decaying sums of the hooks' cost and of the CPU time that they slow down, in
/// seconds.
#[derive(Clone, Copy)]
pub(super) struct CostHistory {
    memory: f64,
    sum: CostSums,
    latest: CostSums,
}

#[derive(Clone, Copy, Default)]
struct CostSums {
    seconds: f64,
    work: f64,
    cost: HookCost,
}

impl SamplingPlan {
    pub(super) const EXACT: Self = Self { syscalls: Mode::Exact, latency: Mode::Exact, duty: 1.0 };
}

impl BudgetPlanner {
    pub(super) fn new(budget: Budget, memory_seconds: f64) -> Self {
        Self { budget, host: CostHistory::new(memory_seconds), plan: SamplingPlan::EXACT }
    }

    /// An empty history for a newly watched database.
    pub(super) fn history(&self) -> CostHistory {
        CostHistory::new(self.host.memory)
    }

    /// The plan that keeps the host and each database within the budget.
    pub(super) fn plan(&mut self, databases: &[CostHistory]) -> SamplingPlan {
        let Budget::Share(budget) = self.budget else { return SamplingPlan::EXACT };
        let mut needs = self.needs(budget, databases);
        if self.plan == SamplingPlan::EXACT && needs.syscalls + needs.latency > 1.0 {
            // Load has just exceeded the budget. Forget the idle history, which would otherwise
            // allow windows that are too long for this load.
            self.host.sum = self.host.latest;
            needs = self.needs(budget, databases);
        }
        let HookCost { syscalls, latency } = needs;
        let fits = |need: f64, room: f64, was_exact| {
            need <= room * if was_exact { 1.0 } else { HYSTERESIS }
        };
        let (off, exact) = (Mode::Off, Mode::Exact);
        self.plan = if fits(syscalls + latency, 1.0, self.plan == SamplingPlan::EXACT) {
            SamplingPlan::EXACT
        } else if fits(latency, SMALL_NEED, self.plan.latency == exact) {
            SamplingPlan { syscalls: off, latency: exact, duty: (1.0 - latency) / syscalls }
        } else if fits(syscalls, SMALL_NEED, self.plan.syscalls == exact) {
            SamplingPlan { syscalls: exact, latency: off, duty: (1.0 - syscalls) / latency }
        } else {
            SamplingPlan { syscalls: off, latency: off, duty: 1.0 / (syscalls + latency) }
        };
        if self.plan != SamplingPlan::EXACT {
            let most = databases.iter().map(|database| database.sum.most_duty(budget * FOR_HOOKS));
            self.plan.duty = most.fold(self.plan.duty, f64::min).clamp(LEAST_DUTY, 1.0);
        }
        self.plan
    }

    fn needs(&self, budget: f64, databases: &[CostHistory]) -> HookCost {
        let needs = databases.iter().chain([&self.host]).map(|a| a.sum.needs(budget * FOR_HOOKS));
        needs.fold(HookCost::default(), |most, need| HookCost {
            syscalls: most.syscalls.max(need.syscalls),
            latency: most.latency.max(need.latency),
        })
    }
}

impl CostHistory {
    fn new(memory: f64) -> Self {
        Self { memory, sum: CostSums::default(), latest: CostSums::default() }
    }

    pub(super) fn add(&mut self, seconds: f64, work: f64, cost: HookCost) {
        let fade = (-seconds / self.memory).exp();
        let sum = &mut self.sum;
        sum.seconds = sum.seconds * fade + seconds;
        sum.work = sum.work * fade + work;
        sum.cost.syscalls = sum.cost.syscalls * fade + cost.syscalls;
        sum.cost.latency = sum.cost.latency * fade + cost.latency;
        if seconds >= LEAST_SPAN_SECONDS {
            self.latest = CostSums { seconds, work, cost };
        }
    }
}

impl CostSums {
    fn allowance(&self, budget: f64) -> f64 {
        (budget * self.work.max(LEAST_WORK * self.seconds)).max(f64::MIN_POSITIVE)
    }

    fn most_duty(&self, budget: f64) -> f64 {
        self.allowance(budget) / (LEAST_SLOWDOWN * self.work)
    }

    /// How many times the allowance each hook would use if it stayed on.
    fn needs(&self, budget: f64) -> HookCost {
        let allowance = self.allowance(budget);
        HookCost {
            syscalls: self.cost.syscalls / allowance,
            latency: self.cost.latency / allowance,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(budget: Budget, work: f64, syscalls: f64, latency: f64) -> SamplingPlan {
        let mut planner = BudgetPlanner::new(budget, 30.0);
        planner.host.add(1.0, 16.0, HookCost { syscalls, latency });
        let (mut database, mut neighbour) = (planner.history(), planner.history());
        database.add(1.0, work, HookCost { syscalls, latency });
        neighbour.add(1.0, 8.0, HookCost::default());
        planner.plan(&[database, neighbour])
    }

    const DEFAULT: Budget = Budget::Share(0.005);

    #[test]
    fn cheap_counting_is_exact() {
        assert_eq!(plan(DEFAULT, 0.001, 0.0001, 0.0001), SamplingPlan::EXACT);
        assert_eq!(plan(DEFAULT, 8.0, 0.01, 0.01), SamplingPlan::EXACT);
        assert_eq!(plan(Budget::Off, 1.0, 0.5, 0.5), SamplingPlan::EXACT);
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
        let mut planner = BudgetPlanner::new(DEFAULT, 30.0);
        (0..100).for_each(|_| planner.host.add(1.0, 0.0, HookCost::default()));
        planner.host.add(0.5, 0.5, HookCost { syscalls: 0.025, latency: 0.025 });
        assert!(planner.plan(&[]).duty <= 0.05);
    }

    #[test]
    fn counting_is_exact_again_once_the_load_has_passed() {
        let mut planner = BudgetPlanner::new(DEFAULT, 5.0);
        planner.host.add(1.0, 1.0, HookCost { syscalls: 0.05, latency: 0.05 });
        assert_ne!(planner.plan(&[]), SamplingPlan::EXACT);
        (0..30).for_each(|_| planner.host.add(1.0, 0.0, HookCost::default()));
        assert_eq!(planner.plan(&[]), SamplingPlan::EXACT);
    }
}
