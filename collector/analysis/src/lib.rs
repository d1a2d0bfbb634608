//! The statistics of patchwatch: numbers in, findings out.
//!
//! Nothing here reads a clock, a file, a socket or a database, and nothing is random: the same input gives the same
//! findings. `docs/method.md` explains the method.
//!
//! The comments in this crate use these terms:
//!
//! - **Block**: a fixed span of time, such as an hour, for which each host has one value.
//! - **Measure**: one metric of one stream, on all hosts of a cohort. A **track** is one series in it.
//! - **Panel**: a measure as a table, with a **row** for each host, a **column** for each block, and **cells**.
//! - **Control**: a host that is unpatched while others are patched.
//! - **Baseline**: a host's level before its patch.
//! - **Common movement**: what all unpatched hosts do together, for example after a deploy.
//! - **A/A test**: a comparison of two unpatched periods. Any difference that it finds is noise.
//! - **Headline**: the metric and stream that a verdict is based on.
//! - **Signal**: a metric that gets no verdict and is only checked for harm, such as replication lag.
//! - **Spike**: a few blocks that are far from a host's level. Spikes that unpatched data do not
//!   explain are **stalls**.
//! - **Tail**: the probability that the true value lies beyond one end of an interval.
//! - To **hold** the gate: to make its decision `Unknown`, so that the rollout waits but does not fail.

mod blocks;
mod calibration;
mod checks;
mod compare;
mod comparison;
mod data;
mod distributions;
mod events;
mod forecast;
mod functions;
mod history;
mod judge;
mod levels;
mod load;
mod measure;
mod noise;
mod panel;
mod peak;
mod pooled;
mod separate;
mod spikes;
mod stats;
mod steps;
mod study;
mod time;
mod warm_up;
mod zeros;

pub use blocks::{MOST_BLOCKS, SHORTEST_UNCONTROLLED_BASELINE, measures_of};
pub use calibration::{Calibration, UsualHost};
pub use checks::{EventLog, check_faults, check_leaks, check_restarts, may_show_harm, waves};
pub use compare::{CaseChange, Comparison, RunChange, RunResult, UnmatchedCase, compare_runs};
pub use data::{Dataset, Point, Series};
pub use events::{LevelReading, PatchEvent, events_from_levels, role_changes, rollouts};
pub use forecast::{CostModel, DailyPeak, Unlike, Usage};
pub use functions::{
    Family, FlameFrame, FunctionCost, FunctionCosts, HostBlocks, folded_stacks, slower_functions,
};
pub use judge::{
    Assessment, JudgedPoint, JudgedSeries, Options, assess, check_signals, cohort_measures, judge,
    judge_within, judged_series, ranked,
};
pub use levels::{LevelChange, PatchLog};
pub use measure::{Grid, Measure, Track};
pub use panel::FEWEST_BLOCKS;
pub use patchwatch_findings::time::{clock_time, span_in_words};
pub use patchwatch_findings::words::{self, cohort_name};
pub use patchwatch_findings::{
    AllowedCost, CPU_LIMIT_PCT, Check, CheckName, Decision, Fact, Finding, Gate, Impact, Limits,
    Moved, Outlier, Part, PartKind, Payer, Pooled, Shape, USUAL_COST_PCT, Verdict, Where,
    latency_us, worst_first,
};
pub use patchwatch_summary::names::{
    self as metric, CPU_BUSY, CPU_PER_REQUEST, FAILURE_SHARE, FAILURES, LATENCY_MEAN, LATENCY_P50,
    LATENCY_P99, THROUGHPUT,
};
pub use patchwatch_summary::{EventKind, Labels, label};
pub use peak::check_peak;
pub use pooled::pool;
pub use separate::{Separation, separations};
pub use stats::{mean, median};
pub use steps::{
    CohortStep, FleetStep, Onset, START_UP_POINTS, SeriesStep, Step, find_steps, fleet_wide,
    recent_step, steps_in,
};
pub use time::median_gap;
