//! The series that come with a verdict are the ones that it was reached on.

use patchwatch_analysis::{
    Dataset, EventKind, JudgedSeries, Labels, Options, PatchEvent, Point, Series, cohort_measures,
    judged_series,
};

use crate::fleet::{ROLLOUT, labels};
use crate::{MINUTE, START};

const PATCH: i64 = START + 150 * 10 * MINUTE;

/// A host with a point every ten minutes: 150 before `PATCH`, and 150 from then on.
fn host(name: &str) -> Series {
    let point = |at: i64| Point {
        time: START + at * 10 * MINUTE,
        value: 100.0 + (at % 7) as f64 / 10.0,
        load: None,
    };
    let (labels, points) = (labels(&[("host", name)]), (0..300).map(point).collect());
    Series { labels, metric: "latency".into(), points, ..Series::default() }
}

/// `db-1` patched at `PATCH`, and another rollout marked for every host.
fn with_mark(series: Vec<Series>, time: i64) -> Dataset {
    let (rollout, host) = (ROLLOUT.to_owned(), Some("db-1".to_owned()));
    let patch = PatchEvent { rollout, time: PATCH, host, ..PatchEvent::default() };
    let (rollout, kind) = ("hypervisor".to_owned(), EventKind::Declared);
    let mark = PatchEvent { rollout, time, kind, ..PatchEvent::default() };
    Dataset { series, events: vec![patch, mark] }
}

fn judged(dataset: &Dataset, rollout: &str, options: &Options) -> Vec<JudgedSeries> {
    let measures = cohort_measures(dataset, rollout, options, &Labels::new());
    let (metric, unit) = (measures[0].metric.clone(), measures[0].unit.clone());
    let impact =
        patchwatch_analysis::Impact { rollout: rollout.into(), metric, unit, ..Default::default() };
    judged_series(&measures, &impact, &dataset.events)
}

/// How many unpatched and patched points each has.
fn counts(series: &[JudgedSeries]) -> Vec<[usize; 2]> {
    let count = |one: &JudgedSeries| {
        [false, true].map(|side| one.points.iter().filter(|p| p.patched == side).count())
    };
    series.iter().map(count).collect()
}

#[test]
fn a_mark_that_coincides_with_a_patch_cuts_neither_short() {
    let dataset = with_mark(vec![host("db-1")], PATCH - 10 * MINUTE);
    assert_eq!(counts(&judged(&dataset, ROLLOUT, &Options::default())), [[150, 150]]);
    assert_eq!(counts(&judged(&dataset, "hypervisor", &Options::default())), [[149, 151]]);
}

#[test]
fn a_mark_that_the_controls_have_too_cuts_nothing() {
    let dataset = with_mark(vec![host("db-1"), host("db-2")], PATCH + 1000 * MINUTE);
    let series = judged(&dataset, ROLLOUT, &Options::default());
    assert_eq!(counts(&series), [[150, 150], [300, 0]]);
    assert_eq!([series[0].arrival, series[1].arrival], [Some(PATCH), None]);
}

#[test]
fn points_outside_the_window_and_gaps_are_absent() {
    let mut dataset = with_mark(vec![host("db-1")], PATCH);
    dataset.series[0].points[145].value = f64::NAN;
    let options = Options { window_ms: Some(200 * MINUTE), ..Options::default() };
    assert_eq!(counts(&judged(&dataset, ROLLOUT, &options)), [[19, 20]]);
}
