//! The statistics of patchwatch: numbers in, findings out.
//!
//! Nothing here reads a clock, a file, a socket or a database, and nothing is random: the same
//! input gives the same findings. `docs/method.md` explains the method.

mod compare;
mod cost;
mod data;
mod distributions;
mod events;
mod forecast;
mod functions;
mod gate;
mod health;
mod history;
mod impact;
mod judge;
mod levels;
mod load;
mod plan;
mod pooled;
mod separate;
mod spikes;
mod stats;
mod steps;
mod time;
pub mod words;
mod zeros;

pub use compare::{CaseChange, Comparison, RunChange, RunResult, UnmatchedCase, compare_runs};
pub use cost::worst_first;
pub use data::metric::{
    CPU_BUSY, CPU_PER_REQUEST, FAILURES, LATENCY_MEAN, LATENCY_P50, LATENCY_P99, THROUGHPUT,
};
pub use data::{Dataset, Labels, Point, Series, label, metric};
pub use events::{LevelReading, PatchEvent, events_from_levels, role_changes, rollouts};
pub use forecast::{CostModel, DailyPeak, Unlike, Usage};
pub use functions::{
    Family, FlameFrame, FunctionCost, FunctionCosts, HostBlocks, dearer_functions, folded_stacks,
};
pub use gate::{
    AllowedCost, Check, CheckName, Checklist, Decision, Gate, Limits, Payer, USUAL_COST_PCT,
    latency_us,
};
pub use health::{CPU_LIMIT_PCT, Health, RestartLog, Symptom, Symptoms, Timing};
pub use impact::{Impact, Outlier, Part, PartKind, Pooled, Shape, Verdict, cohort_name};
pub use judge::{
    JudgedPoint, JudgedSeries, Options, SHORTEST_UNCONTROLLED_BASELINE, judge, judge_with_series,
};
pub use levels::{LevelChange, PatchLog};
pub use patchwatch_summary::EventKind;
pub use plan::{Outlook, PlanHost, Stage, Wave, clusters_without_primary, hosts_of, plan};
pub use pooled::pool;
pub use separate::{Separation, separations};
pub use stats::{mean, median};
pub use steps::{
    CohortStep, FleetStep, Onset, SeriesStep, Step, find_steps, fleet_wide, recent_step, steps_in,
};
pub use time::{median_gap, span_in_words};
