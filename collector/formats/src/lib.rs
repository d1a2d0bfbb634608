//! Reads the result files that patchwatch users bring.
//!
//! A table (CSV, JSON Lines) becomes series directly. A benchmark's output becomes [`Run`]s, and
//! those become series. Nothing here opens a file, so the same code serves the command line and
//! tests.

mod benchmarks;
mod decimals;
mod delimited;
mod distribution;
mod error;
mod foreign;
mod format;
mod hosts_by_file;
mod json;
mod number;
mod options;
mod reader;
mod run;
mod sides;
mod table;
mod text;
mod units;
mod when;

pub use decimals::check_decimals;
pub use delimited::{is_rate, is_same_metric};
pub use error::{Cause, ReadError};
pub use format::Format;
pub use options::{DateOrder, Decimal, Grain, ReadOptions, Role};
pub use reader::{Reader, read};
pub use run::Run;
pub use sides::{drop_lone_labels, repeated_settings};
pub use table::{Column, Reading, Restart, Row, Table, TableSeries};
pub use units::unify_results;
pub use when::{When, parse_when};
