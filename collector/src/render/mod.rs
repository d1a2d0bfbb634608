//! Findings as text, Markdown, HTML or files. Nothing here knows where they came from.

pub(crate) mod csv;
mod function_words;
mod history_words;
pub(crate) mod html;
pub(crate) mod interval_log;
mod plan_words;
pub(crate) mod text;
mod words;
