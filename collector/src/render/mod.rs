//! Findings as text, Markdown or HTML. Nothing here knows where they came from.

pub(crate) mod html;
pub(crate) mod text;
mod words;
