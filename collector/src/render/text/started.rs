//! Where a started rollout stands.

use patchwatch_service::rollouts::steer::Started;

use super::style::Style;
use crate::render::plan_words;

pub(crate) fn started(started: &Started) -> String {
    let title = format!("{}: rollout {}", plan_words::next_title(started.step()), started.rollout);
    Style::Text.list(&title, &plan_words::started(started))
}
