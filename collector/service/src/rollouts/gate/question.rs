//! What the gate is asked.

use patchwatch_analysis::Limits;
use patchwatch_store::{Labels, Time};

pub(super) struct Question {
    pub(super) limits: Limits,
    /// Each is one label.
    pub(super) required: Vec<Labels>,
    /// `None` for a page, which says itself how old its verdicts are.
    pub(super) asked_at: Option<Time>,
    /// Every change that hosts had reported by then has become an event.
    pub(super) is_examined: bool,
    /// The ids of all rollouts that are asked about together, where there are several.
    pub(super) companions: Vec<String>,
}
