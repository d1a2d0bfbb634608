//! The thread that turns the hooks on and off as the budget allows.

use std::sync::Weak;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::budget::SamplingPlan;
use super::estimator::Mode;
use super::meter::Meter;

/// The hooks start on, so a server that is already saturated must be noticed soon.
const FIRST_LOOK: Duration = Duration::from_millis(100);
/// The time between budget checks while counting exactly, which limits how long a new load pays the
/// full cost.
const NEXT_LOOK: Duration = Duration::from_millis(500);
/// A latency hook waits for replies for two windows' time, and this much more.
const LEAST_DRAIN: Duration = Duration::from_millis(20);

/// Opens one window in each period, at a random offset so that a periodic load cannot alias with
/// it. Returns when the meter is dropped.
pub(super) fn run(meter: &Weak<Mutex<Meter>>, period: Duration) -> Option<()> {
    let at = |when: Instant| {
        std::thread::sleep(when.saturating_duration_since(Instant::now()));
        meter.upgrade()
    };
    let mut plan = replan(&mut at(Instant::now() + FIRST_LOOK)?.lock());
    let (mut begins, mut drained_for) = (Instant::now(), Duration::ZERO);
    loop {
        if plan == SamplingPlan::EXACT {
            let pause = if meter.upgrade()?.lock().has_hooks() { NEXT_LOOK } else { period };
            plan = replan(&mut at(Instant::now() + pause)?.lock());
            begins = Instant::now();
            continue;
        }
        // Waiting for replies costs less than a window: only one of the three programs is attached.
        let window = period.mul_f64(plan.duty);
        let window = window - (drained_for / 3).min(window / 2);
        let open = |mode| if mode == Mode::Off { Mode::Window } else { mode };
        let opens = begins + (period - window).mul_f64(fastrand::f64());
        at(opens)?.lock().switch(open(plan.syscalls), open(plan.latency));
        let meter = at(Instant::now() + window)?;
        meter.lock().switch(plan.syscalls, plan.latency);
        drained_for = wait_for_drain(&meter, window * 2 + LEAST_DRAIN);
        plan = replan(&mut meter.lock());
        begins += period;
        if begins.elapsed() > period {
            begins = Instant::now();
        }
    }
}

fn replan(meter: &mut Meter) -> SamplingPlan {
    if meter.modes() == (Mode::Exact, Mode::Exact) {
        meter.catch_up();
    }
    let histories: Vec<_> = meter.watched.iter().map(|watch| watch.history).collect();
    let plan = meter.planner.plan(&histories);
    if meter.modes() != (plan.syscalls, plan.latency) {
        tracing::debug!("the hooks follow a new plan: {plan:?}");
        meter.switch(plan.syscalls, plan.latency);
        meter.drain(true);
    }
    plan
}

/// Waits for the replies to the window's last requests, and returns how long that took.
fn wait_for_drain(meter: &Mutex<Meter>, most: Duration) -> Duration {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
    while meter.lock().drain(began.elapsed() >= most) {
        std::thread::sleep(pause.min(most.saturating_sub(began.elapsed())));
        pause *= 4;
    }
    began.elapsed()
}
