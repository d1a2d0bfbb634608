//! Many metrics of many streams: the headline, the shape, and the correction for testing so much.

use patchwatch_analysis::{
    CPU_BUSY, CPU_PER_REQUEST, Dataset, LATENCY_MEAN, LATENCY_P50, LATENCY_P99, PartKind, Series,
    Shape, THROUGHPUT, Verdict,
};

use crate::fleet::{SimFleet, labels};
use crate::noise::{Random, runs};
use crate::score::{Rate, impact, is_alarm};
use crate::{DAY, HOUR};

/// One metric of one stream, with its own noise. The events are the same for every call.
fn add(
    dataset: &mut Dataset,
    stream: [&str; 2],
    metric: &str,
    scale: f64,
    cost_pct: f64,
    random: &mut Random,
) {
    let fleet = SimFleet {
        hosts: 10,
        waves: vec![(0, 5)],
        wave_length: 1,
        span: (-3 * DAY, 2 * DAY),
        spacing: HOUR,
        ..SimFleet::default()
    };
    let run = fleet.costing(cost_pct).run(random);
    dataset.events = run.events;
    for mut series in run.series {
        series.labels.extend(labels(&[("source", stream[0]), ("stream", stream[1])]));
        series.points.iter_mut().for_each(|point| point.value *= scale);
        let (metric, unit) = (metric.to_owned(), Some("us".to_owned()));
        dataset.series.push(Series {
            higher_is_better: metric == THROUGHPUT,
            metric,
            unit,
            ..series
        });
    }
}

/// A stream whose mean, p50 and p99 change by these percentages. Its p99 is six times its p50.
fn add_stream(dataset: &mut Dataset, stream: [&str; 2], costs_pct: [f64; 3], random: &mut Random) {
    let metrics = [(LATENCY_MEAN, 1.3), (LATENCY_P50, 1.0), (LATENCY_P99, 6.0)];
    for ((metric, scale), cost_pct) in metrics.into_iter().zip(costs_pct) {
        add(dataset, stream, metric, scale, cost_pct, random);
    }
}

#[test]
fn the_shape_of_a_shift_is_named() {
    let cases = [
        (Shape::Constant, [23.0, 30.0, 5.0]),
        (Shape::Factor, [20.0; 3]),
        (Shape::Tail, [0.0, 0.0, 30.0]),
    ];
    for (shape, costs_pct) in cases {
        let is_named = |mut random| {
            let mut dataset = Dataset::default();
            add_stream(&mut dataset, ["statsd", "get"], costs_pct, &mut random);
            let impact = impact(&dataset);
            assert_eq!(impact.verdict, Verdict::Regression);
            assert_eq!(
                impact.metric,
                if shape == Shape::Tail { LATENCY_P99 } else { LATENCY_MEAN }
            );
            impact.shape == Some(shape)
        };
        let named: Rate = runs("shape", 20).map(is_named).collect();
        println!("shape, {shape:?}: named {named}");
        assert!(named.at_least(0.95), "{shape:?}");
    }
}

#[test]
fn the_clients_view_leads_and_one_stream_does_not_hide_another() {
    let (mut dataset, mut random) = (Dataset::default(), runs("headline", 1).next().unwrap());
    add(&mut dataset, ["statsd", "get"], CPU_PER_REQUEST, 1.0, 30.0, &mut random);
    add_stream(&mut dataset, ["probe", "a"], [40.0; 3], &mut random);
    add_stream(&mut dataset, ["statsd", "get"], [0.0; 3], &mut random);
    let found = impact(&dataset);
    assert_eq!((found.metric.as_str(), found.stream.as_deref()), (LATENCY_MEAN, Some("get")));
    assert_eq!(found.breakdown.iter().filter(|part| part.kind == PartKind::Metric).count(), 7);

    add_stream(&mut dataset, ["statsd", "set"], [25.0; 3], &mut random);
    let found = impact(&dataset);
    assert_eq!((found.verdict, found.stream.as_deref()), (Verdict::Regression, Some("set")));
}

#[test]
fn a_fleet_with_no_stream_is_judged_on_its_cpu() {
    let mut dataset = SimFleet::default().costing(10.0).run(&mut runs("cpu", 1).next().unwrap());
    dataset.series.iter_mut().for_each(|series| series.metric = CPU_BUSY.to_owned());
    let found = impact(&dataset);
    assert_eq!((found.metric.as_str(), found.verdict), (CPU_BUSY, Verdict::Regression));
}

#[test]
fn twelve_harmless_metrics_raise_no_more_alarms_than_one() {
    let alarm = |mut random| {
        let mut dataset = Dataset::default();
        for stream in ["get", "set", "scan", "delete"] {
            add_stream(&mut dataset, ["statsd", stream], [0.0; 3], &mut random);
        }
        is_alarm(&impact(&dataset))
    };
    let alarms: Rate = runs("many", 25).map(alarm).collect();
    println!("twelve harmless metrics: alarms {alarms}");
    assert!(alarms.at_most(0.02));
}
