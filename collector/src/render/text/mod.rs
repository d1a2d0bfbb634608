//! Findings for a terminal, or as Markdown.

mod comparison;
mod files;
mod gate;
mod history;
mod lists;
mod plan;
mod report;
mod screen;
mod started;
mod status;
mod style;
mod summary;
mod verdicts;

pub(crate) use self::comparison::comparison_report;
pub(crate) use self::files::{findings, reading_lines, reading_summary};
pub(crate) use self::gate::{Answer, gate};
pub(crate) use self::history::history;
pub(crate) use self::lists::{Listing, host};
pub(crate) use self::plan::{inventory, plan};
pub(crate) use self::report::report;
pub(crate) use self::screen::Screen;
pub(crate) use self::started::started;
pub(crate) use self::status::{Status, status};
pub(crate) use self::style::Style;
pub(crate) use self::summary::summary;
