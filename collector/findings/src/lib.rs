//! What the gate's checks find, as data, and the one place where that is put into words.

mod finding;
mod gate;
mod limits;
mod sentences;
pub mod time;
pub mod words;

pub use finding::{CheckName, Decision, Fact, Finding, Moved, Where};
pub use gate::{Check, Gate};
pub use limits::{AllowedCost, CPU_LIMIT_PCT, Limits, Payer, USUAL_COST_PCT, latency_us};
