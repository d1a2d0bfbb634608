//! The analysis against simulated fleets whose truth is known.
//!
//! Every run is seeded. `PATCHWATCH_SIM_RUNS` multiplies the number of runs and
//! `PATCHWATCH_SIM_SEED` picks other ones; `--nocapture` prints the rates.
//!
//! A bar applies to the share observed, with no allowance for chance. Under another seed a short
//! run can miss one by luck, so raise the number of runs before concluding that the analysis is at
//! fault.

mod behaviour;
mod clusters;
mod fleet;
mod functions;
mod health;
mod health_fleet;
mod hiding;
mod judged;
mod live;
mod nightly;
mod noise;
mod noisy_hosts;
mod properties;
mod rollouts;
mod score;
mod signals;
mod steps;
mod watched;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// Monday 4 March 2024, 00:00 UTC.
const START: i64 = 19_786 * DAY;
