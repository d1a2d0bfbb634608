//! Holds `plan` to its word on recorded telemetry in which nothing was patched.
//!
//!     cargo run --release -p patchwatch-analysis --example plans -- FILE [DRAWS]
//!
//! The file has a header, and then `time,host,value` for each hour, with times such as
//! `2018-06-17T00:00Z`. Each draw takes up to 24 hosts and a date, and plans from the week before it.

use std::collections::BTreeMap;
use std::error::Error;

use chrono::NaiveDateTime;
use patchwatch_analysis::{
    Dataset, EventKind, Options, PatchEvent, Point, Series, hosts_of, judge, label, plan,
};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
const LIMIT_PCT: f64 = 5.0;
/// A gate that has not passed after this many hours never does.
const LAST_LOOK: i64 = 72;

type Fleet = Vec<(String, Vec<Point>)>;

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let mut fleet = read(&args.next().ok_or("name a file")?)?;
    let draws: u32 = args.next().map_or(Ok(100), |text| text.parse())?;
    let times = || fleet.iter().flat_map(|(_, points)| points).map(|point| point.time);
    let (first, last) = times().min().zip(times().max()).ok_or("the file is empty")?;
    let mut random = fastrand::Rng::with_seed(1);
    let (mut decided, mut near, mut never) = ([0; 2], [0; 2], 0);
    for seed in 0..draws {
        random.shuffle(&mut fleet);
        let hosts = &fleet[..fleet.len().min(24)];
        let date = random.i64((first + 5 * DAY) / HOUR..=last / HOUR - LAST_LOOK - 24) * HOUR;
        let history = rollout(hosts, &[], (date, 0), 0.0);
        let (_, outlooks) = plan(&hosts_of(&history), &history, LIMIT_PCT, seed.into());
        let planned = &outlooks[0].canaries;
        let unplanned: Vec<_> =
            hosts[..planned.len()].iter().map(|(name, _)| name.clone()).collect();
        let interval = |canaries, (date, hours), cost_pct| {
            let impact = judge(
                &rollout(hosts, canaries, (date, hours), cost_pct),
                "new",
                &Options::default(),
            )
            .pop();
            impact.and_then(|impact| impact.interval_pct).unwrap_or([f64::MIN, f64::MAX])
        };
        for (canaries, decided) in [planned, &unplanned].into_iter().zip(&mut decided) {
            *decided += u32::from(interval(canaries, (date, 24), 0.0)[1] < LIMIT_PCT);
            *decided += [10.0, 25.0]
                .map(|cost| u32::from(interval(canaries, (date, 24), cost)[0] > LIMIT_PCT))
                .iter()
                .sum::<u32>();
        }
        // "Never" stands for the last look, on both sides.
        let took = |delay: i64| {
            let passes =
                |hours: &i64| interval(planned, (date + delay * HOUR, *hours), 0.0)[1] < LIMIT_PCT;
            (1..LAST_LOOK).find(passes).unwrap_or(LAST_LOOK) * HOUR
        };
        let mut times = [0, 6, 12, 18, 24].map(took);
        let once = times[0];
        times.sort_unstable();
        let said =
            outlooks[0].needs_seconds.map_or(LAST_LOOK * HOUR, |seconds| seconds as i64 * 1000);
        for (took, near) in [once, times[2]].into_iter().zip(&mut near) {
            *near += u32::from(took <= 2 * said && said <= 2 * took);
        }
        never += u32::from(outlooks[0].never);
    }
    let [planned, unplanned] = decided.map(|count| 100 * count / (3 * draws));
    println!(
        "decided after 24 hours: {planned}% with planned canaries, {unplanned}% with random ones"
    );
    let [once, usually] = near.map(|count| 100 * count / draws);
    println!(
        "time within a factor of two of one rollout's: {once}%; of the median of five: {usually}%"
    );
    println!("\"never\" was said of {}%", 100 * never / draws);
    Ok(())
}

fn read(path: &str) -> Result<Fleet, Box<dyn Error>> {
    let mut fleet = BTreeMap::<_, Vec<_>>::new();
    for line in std::fs::read_to_string(path)?.lines().skip(1) {
        let [time, host, value] = Vec::from_iter(line.split(','))[..] else {
            return Err(format!("{line:?} is not time,host,value").into());
        };
        let time =
            NaiveDateTime::parse_from_str(time, "%Y-%m-%dT%H:%MZ")?.and_utc().timestamp_millis();
        fleet.entry(host.to_owned()).or_default().push(Point {
            time,
            value: value.parse()?,
            load: None,
        });
    }
    Ok(fleet.into_iter().collect())
}

/// The week before `date` and some hours after it, with a cost added to the canaries from then on.
fn rollout(
    hosts: &[(String, Vec<Point>)],
    canaries: &[String],
    (date, hours): (i64, i64),
    cost_pct: f64,
) -> Dataset {
    let series = |(host, points): &(String, Vec<Point>)| {
        let factor = if canaries.contains(host) { 1.0 + cost_pct / 100.0 } else { 1.0 };
        let known = points
            .iter()
            .filter(|point| (date - 7 * DAY..date + hours * HOUR).contains(&point.time));
        let points = known
            .map(|point| Point {
                value: point.value * if point.time < date { 1.0 } else { factor },
                ..*point
            })
            .collect();
        Series {
            labels: [(label::HOST.to_owned(), host.clone())].into(),
            points,
            ..Series::default()
        }
    };
    let event = |host: &String| PatchEvent {
        rollout: "new".into(),
        time: date,
        kind: EventKind::Patched,
        host: Some(host.clone()),
        ..PatchEvent::default()
    };
    Dataset {
        series: hosts.iter().map(series).collect(),
        events: canaries.iter().map(event).collect(),
    }
}
