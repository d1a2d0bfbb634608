//! Findings for a terminal, or as Markdown.

mod comparison;
mod files;
mod gate;
mod history;
mod plan;
mod report;
mod started;
mod style;
mod verdicts;

pub(crate) use self::comparison::comparison_report;
pub(crate) use self::files::{findings, reading_lines, reading_summary};
pub(crate) use self::gate::gate;
pub(crate) use self::history::history;
pub(crate) use self::plan::{inventory, plan};
pub(crate) use self::report::report;
pub(crate) use self::started::started;
pub(crate) use self::style::Style;
