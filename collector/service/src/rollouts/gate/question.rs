//! What the gate is asked.

use patchwatch_store::Labels;

use crate::rollouts::judge::Terms;

#[derive(Default)]
pub(super) struct Question {
    pub(super) terms: Terms,
    /// Each is one label.
    pub(super) required: Vec<Labels>,
    /// Some change that a host had reported by then is not in the judgement.
    pub(super) is_behind: bool,
    /// The ids of all rollouts that are asked about together, where there are several.
    pub(super) companions: Vec<String>,
}
