//! The series that come with a verdict are the ones that it was reached on.

use patchwatch_analysis::{
    CPU_BUSY, Dataset, EventKind, JudgedSeries, Options, PatchEvent, Point, Series, judge,
    judge_with_series,
};

use crate::fleet::{ROLLOUT, SimFleet, labels};
use crate::noise::runs;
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
    let (impacts, mut series): (Vec<_>, Vec<_>) =
        judge_with_series(dataset, rollout, options).into_iter().unzip();
    assert_eq!(impacts, judge(dataset, rollout, options));
    series.remove(0)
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
fn a_stacked_rollout_cuts_each_series_into_stretches() {
    let dataset = with_mark(vec![host("db-1"), host("db-2")], PATCH + 1000 * MINUTE);
    let series = judged(&dataset, ROLLOUT, &Options::default());
    assert_eq!(counts(&series), [[150, 100], [250, 0], [50, 0]]);
    let arrivals: Vec<_> = series.iter().map(|one| (&*one.labels["host"], one.arrival)).collect();
    let (patched, control) = (("db-1", Some(PATCH)), ("db-2", None));
    assert_eq!(arrivals, [patched, control, control]);
}

#[test]
fn points_outside_the_window_and_gaps_are_absent() {
    let mut dataset = with_mark(vec![host("db-1")], PATCH);
    dataset.series[0].points[145].value = f64::NAN;
    let options = Options { window_ms: Some(200 * MINUTE), ..Options::default() };
    assert_eq!(counts(&judged(&dataset, ROLLOUT, &options)), [[19, 20]]);
}

#[test]
fn values_are_those_of_the_headline_metric_as_measured() {
    let mut dataset = SimFleet::default().run(&mut runs("judged", 1).next().unwrap());
    dataset.series.iter_mut().for_each(|series| series.higher_is_better = true);
    let headline = dataset.series.clone();
    dataset.series.push(Series { metric: CPU_BUSY.into(), ..headline[0].clone() });
    let series = judged(&dataset, ROLLOUT, &Options::default());
    assert_eq!(series.len(), headline.len());
    for (judged, given) in series.iter().zip(&headline) {
        let given: Vec<_> = given.points.iter().map(|point| (point.time, point.value)).collect();
        assert!(judged.points.iter().all(|point| given.contains(&(point.time, point.value))));
    }
}
