//! One query's values over the whole range of an import.

use std::collections::BTreeMap;

use patchwatch_analysis::Labels;
use patchwatch_service::imports::Import;
use patchwatch_service::promql::{Prometheus, Samples, Steps};

use crate::cli::files::progress_bar;

/// Patch levels come for every machine, not only for the hosts that are imported.
const MOST_SAMPLES: usize = 20 * Import::MOST_POINTS;

/// Each series' Unix milliseconds and values, in time order.
pub(super) type Matrix = BTreeMap<Labels, Vec<(i64, f64)>>;

pub(super) async fn range(
    server: &mut Prometheus,
    query: &str,
    steps: Steps,
) -> anyhow::Result<Matrix> {
    let progress = progress_bar(steps.count().unsigned_abs(), "querying step {pos} of {len}");
    let found =
        server.range(query, steps, MOST_SAMPLES, |done| progress.inc(done.unsigned_abs())).await?;
    let values = |samples: Samples| {
        samples.values.into_iter().map(|(time, value)| (time, rounded(value))).collect()
    };
    Ok(found.into_iter().map(|(labels, samples)| (labels, values(samples))).collect())
}

/// Nine digits of a value. Prometheus sums in no fixed order, so the last ones vary between asks,
/// and a second import would store the point again.
fn rounded(value: f64) -> f64 {
    format!("{value:.8e}").parse().unwrap_or(f64::NAN)
}
