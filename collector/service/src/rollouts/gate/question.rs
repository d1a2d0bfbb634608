//! What the gate is asked.

use patchwatch_store::{Labels, Time};

pub(super) struct Question {
    /// Overrides the stored policy.
    pub(super) max_change_pct: Option<f64>,
    pub(super) max_silent_pct: f64,
    /// The labels that form the cohorts, if not the instance type.
    pub(super) by: Vec<String>,
    /// Each is one label.
    pub(super) required: Vec<Labels>,
    /// `None` for a page, which says itself how old its verdicts are.
    pub(super) asked_at: Option<Time>,
    /// Every change that hosts had reported by then has become an event.
    pub(super) is_examined: bool,
    /// The ids of all rollouts that are asked about together, where there are several.
    pub(super) companions: Vec<String>,
}
