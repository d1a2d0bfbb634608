//! What holds for any input, however damaged.

use patchwatch_analysis::{
    Dataset, EventKind, Impact, Options, PatchEvent, Point, Series, find_steps, judge, recent_step,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fleet::{ROLLOUT, SimFleet, labels};
use crate::noise::runs;
use crate::score::impact;
use crate::{DAY, HOUR, MINUTE};

fn number() -> impl Strategy<Value = f64> {
    let odd = vec![0.0, -1.0, f64::NAN, f64::INFINITY, f64::MAX, f64::MIN_POSITIVE, 1e-300];
    prop_oneof![12 => 90.0..110.0, 6 => Just(100.0), 1 => prop::sample::select(odd)]
}

fn time(unit: i64) -> impl Strategy<Value = i64> {
    let odd = vec![i64::MIN, i64::MAX, -2_000_000 * DAY, 2_000_000 * DAY];
    prop_oneof![200 => (-40..40_i64).prop_map(move |at| at * unit), 1 => prop::sample::select(odd)]
}

fn points(unit: i64) -> impl Strategy<Value = Vec<Point>> {
    let point = (time(unit), number(), prop::option::weighted(0.8, number()));
    let shifted = |(mut points, factor): (Vec<Point>, f64)| {
        points.iter_mut().filter(|point| point.time > 0).for_each(|point| point.value *= factor);
        points
    };
    let points = prop::collection::vec(
        point.prop_map(|(time, value, load)| Point { time, value, load }),
        0..150,
    );
    (points, prop::sample::select(vec![1.0, 1.5, 1e200])).prop_map(shifted)
}

fn unit() -> impl Strategy<Value = i64> {
    prop::sample::select(vec![1, MINUTE, 5 * HOUR, DAY])
}

fn dataset(unit: i64) -> impl Strategy<Value = Dataset> {
    use EventKind::{Declared, Joined, Patched, Restarted, RolledBack};
    let series = (0..5_u8, 0..2_u8, points(unit), time(unit)).prop_map(
        |(host, workload, mut points, born)| {
            points.retain(|point| host < 3 || point.time >= born);
            let labels =
                labels(&[("host", &host.to_string()), ("workload", &workload.to_string())]);
            Series { labels, points, ..Series::default() }
        },
    );
    let kind =
        prop::sample::select(vec![Patched, Patched, Joined, RolledBack, Restarted, Declared]);
    let event = (prop::bool::weighted(0.8), time(unit), kind, prop::option::weighted(0.8, 0..5_u8));
    let event = event.prop_map(|(ours, time, kind, host)| PatchEvent {
        rollout: if ours { ROLLOUT } else { "other" }.to_owned(),
        host: host.map(|host| host.to_string()),
        whole_day: kind == Declared && time % 2 == 0,
        time,
        kind,
        ..PatchEvent::default()
    });
    let parts = (prop::collection::vec(series, 0..8), prop::collection::vec(event, 0..6));
    parts.prop_map(|(series, events)| Dataset { series, events })
}

fn config() -> ProptestConfig {
    let rng_seed =
        RngSeed::Fixed(runs("properties", 1).next().map_or(0, |mut r| r.below(i64::MAX) as u64));
    let cases = runs("properties", 300).count() as u32;
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_points_give_finite_steps_in_order(mut points in unit().prop_flat_map(points)) {
        let steps = find_steps(&points);
        prop_assert!(steps.is_sorted_by(|a, b| a.index < b.index));
        points.sort_by_key(|point| point.time);
        for step in steps.into_iter().chain(recent_step(&points)) {
            prop_assert_eq!(step.time, points[step.index].time);
            prop_assert!([step.change_pct, step.before, step.after].iter().all(|n| n.is_finite()));
        }
    }

    #[test]
    fn any_dataset_gives_impacts_that_survive_json(dataset in unit().prop_flat_map(dataset)) {
        let impacts = judge(&dataset, ROLLOUT, &Options::default());
        let json = serde_json::to_string(&impacts).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Vec<Impact>>(&json).unwrap(), &impacts);
        for (change, [low, high]) in impacts.iter().filter_map(|i| i.change_pct.zip(i.interval_pct)) {
            prop_assert!(low <= change && change <= high);
        }
    }
}

#[test]
fn neither_order_nor_unit_changes_a_verdict() {
    for mut random in runs("order", 3) {
        let mut dataset = SimFleet::default().costing(3.0).run(&mut random);
        let original = impact(&dataset);
        random.shuffle(&mut dataset.series);
        random.shuffle(&mut dataset.events);
        dataset.series.iter_mut().for_each(|series| random.shuffle(&mut series.points));
        assert_eq!(impact(&dataset), original);
        dataset.series.iter_mut().flat_map(|s| &mut s.points).for_each(|point| point.value *= 1e3);
        assert!((impact(&dataset).change_pct.unwrap() - original.change_pct.unwrap()).abs() < 1e-2);
    }
}
