//! Pages, for the dashboard or as self-contained files.
//!
//! They hold their charts as plotly figures. `static/dashboard.js` draws those, and keeps a served
//! page fresh.

pub(crate) mod assets;
mod charts;
pub(crate) mod frame;
pub(crate) mod pages;
pub(crate) mod view;
mod widgets;
