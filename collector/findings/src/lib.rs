//! What a rollout cost and what the gate's checks find, as data, and the one place where that is put into words.

mod cost;
mod decide;
mod finding;
mod gate;
mod impact;
mod limits;
mod sentences;
pub mod time;
pub mod words;

pub use cost::worst_first;
pub use finding::{CheckName, Decision, Fact, Finding, Moved, Where};
pub use gate::{Check, Gate};
pub use impact::{Impact, Outlier, Part, PartKind, Pooled, Shape, Verdict};
pub use limits::{AllowedCost, CPU_LIMIT_PCT, Limits, Payer, USUAL_COST_PCT, latency_us};
