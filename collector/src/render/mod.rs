//! Findings as text, Markdown or HTML. Nothing here knows where they came from.

mod function_words;
pub(crate) mod html;
mod plan_words;
pub(crate) mod text;
mod words;
