//! Where a started rollout stands.

use patchwatch_service::rollouts::steer::Started;

use super::screen::Screen;
use crate::render::plan_words;

pub(crate) fn started(started: &Started) -> String {
    let title = format!("{}: rollout {}", plan_words::next_title(started.step()), started.rollout);
    let (screen, lines) = (Screen::of_stdout(), plan_words::started(started));
    screen.paragraph("", &title)
        + &String::from_iter(lines.iter().map(|line| screen.paragraph("  ", line)))
}
