//! Bringing each metric to the finest unit of time that any file gave it in.

use std::collections::BTreeMap;

use patchwatch_analysis::RunResult;

use crate::TableSeries;
use crate::number::micros_in;

/// Converts both sides of a comparison, so that runs in `ms` are set against runs in `us`.
pub fn unify_results(before: &mut [RunResult], after: &mut [RunResult]) {
    let finest = FinestUnits::of(before.iter().chain(&*after).map(|one| (&one.metric, &one.unit)));
    for result in before.iter_mut().chain(after) {
        result.value *= finest.convert(&result.metric, &mut result.unit);
    }
}

pub(crate) fn unify_series(all: &mut [TableSeries]) {
    let finest = FinestUnits::of(all.iter().map(|series| (&series.metric, &series.unit)));
    for series in all {
        let factor = finest.convert(&series.metric, &mut series.unit);
        series.rows.iter_mut().for_each(|row| row.value *= factor);
    }
}

/// For each metric, its unit and the microseconds in it.
struct FinestUnits(BTreeMap<String, (String, f64)>);

impl FinestUnits {
    fn of<'a>(units: impl Iterator<Item = (&'a String, &'a Option<String>)>) -> Self {
        let mut finest = BTreeMap::<String, (String, f64)>::new();
        for (metric, unit) in units.filter_map(|(metric, unit)| Some((metric, unit.as_ref()?))) {
            if let Some(size) = micros_in(unit)
                && finest.get(metric).is_none_or(|(_, least)| size < *least)
            {
                finest.insert(metric.clone(), (unit.clone(), size));
            }
        }
        Self(finest)
    }

    /// Changes `unit` if it is one of time, and returns the factor for its values.
    fn convert(&self, metric: &str, unit: &mut Option<String>) -> f64 {
        let size = unit.as_deref().and_then(micros_in);
        let Some((size, (finest, least))) = size.zip(self.0.get(metric)) else { return 1.0 };
        *unit = Some(finest.clone());
        size / least
    }
}
