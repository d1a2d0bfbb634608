//! Simulated nightly benchmark runs around a declared date, after Databricks' account.

use patchwatch_analysis::{Labels, label};
use patchwatch_service::time_of;
use patchwatch_summary::{DAY, HOUR, floor};
use serde_json::{Value, json};

use super::accounts::NIGHTLY;
use super::host::noise;

/// Each configuration, what the patch costs it, and its nights before the patch.
pub(super) const CONFIGURATIONS: [(&str, f64, i64); 3] = [
    ("sim-nightly-i3.xlarge", 1.05, 14),
    ("sim-nightly-r3.xlarge", 1.03, 14),
    ("sim-nightly-azure", 1.04, 1),
];
const QUERIES: u32 = 20;
const NIGHTS_AFTER: i64 = 7;

pub(super) fn labels(instance_type: &str) -> Labels {
    let labels =
        [(label::SIMULATED, "true"), ("suite", "nightly"), (label::INSTANCE_TYPE, instance_type)];
    labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// The bodies of an import, and of the mark of its patch day.
pub(super) fn runs_and_mark(now: i64) -> (Value, Value) {
    let patch_day = floor(now, DAY) - (NIGHTS_AFTER + 1) * DAY;
    let (mut rng, mut series) = (fastrand::Rng::with_seed(2018), Vec::new());
    for (instance_type, cost, nights_before) in CONFIGURATIONS {
        let nights: Vec<_> =
            (-nights_before..=NIGHTS_AFTER).map(|night| (night, noise(&mut rng, 0.003))).collect();
        for (query, version) in
            (1..=QUERIES).flat_map(|query| ["2.1", "2.2"].map(|version| (query, version)))
        {
            let seconds =
                5.0 * f64::from(query * 7 % 23 + 1) * if version == "2.1" { 1.2 } else { 1.0 };
            let run = |&(night, shared): &(i64, f64)| {
                // One query has one bad night, which proves nothing.
                let spike = if (night, query) == (-4, 3) { 1.8 } else { 1.0 };
                let value = seconds
                    * shared
                    * spike
                    * noise(&mut rng, 0.02)
                    * if night >= 0 { cost } else { 1.0 };
                json!({"time": time_of(patch_day + night * DAY + 2 * HOUR), "value": value})
            };
            let mut labels = labels(instance_type);
            labels.insert(label::WORKLOAD.into(), format!("q{query:02}"));
            labels.insert(label::VERSION.into(), version.into());
            let points: Vec<_> = nights.iter().map(run).collect();
            series.push(
                json!({"labels": labels, "metric": "runtime", "unit": "s", "points": points}),
            );
        }
    }

    let mark = json!({"name": NIGHTLY, "at": time_of(patch_day).date_naive(), "where": {label::SIMULATED: "true", "suite": "nightly"}});
    (json!({"series": series}), mark)
}
