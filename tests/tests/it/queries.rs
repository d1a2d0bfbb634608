//! What the API and the SQL views say of hosts and instance types.

use patchwatch_proto::{Histogram, Measurements};
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{SimulatedHost, stream};
use patchwatch_tests::{DAY, HOUR, MINUTE, now, rfc3339, until};
use serde_json::json;

use crate::assert_near;

#[test]
fn percentiles_are_within_one_percent_in_every_tier_and_merged_over_hosts() {
    let database = Database::new();
    let collector = Collector::start(&database);
    // Old enough to be answered from hours, minutes and single reports in turn.
    let starts = [now() - 5 * DAY, now() - 10 * HOUR, now() - 30 * MINUTE];
    let mut exact = vec![vec![Vec::new(); 3]; 3];
    for (number, scale) in [30.0, 400.0, 90_000.0].into_iter().enumerate() {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "m5", 10_000);
        host.host.labels.insert("size".into(), if number < 2 { "small" } else { "large" }.into());
        for (era, index) in (0..3).flat_map(|era| (0..10).map(move |index| (era, index))) {
            let mut timings = Histogram::default();
            for _ in 0..300 {
                let micros = scale * host.normal().exp();
                timings.record((micros * 1000.0) as u64, 1);
                exact[era][number].push(micros);
            }
            let sums = Measurements {
                millis: 10_000,
                streams: vec![stream("get", &timings)],
                ..Default::default()
            };
            let report = host.report_of(starts[era] + index * 10_000, sums);
            host.send(&collector, &[report]);
        }
    }
    for rolled in [false, true] {
        for (start, exact) in starts.iter().zip(&exact) {
            let range = format!("from={}&to={}", rfc3339(*start), rfc3339(start + 5 * MINUTE));
            for (route, hosts) in [
                ("hosts/db-0/latency?", 0..1),
                ("instance-types/m5/latency?", 0..3),
                ("instance-types/m5/latency?label=size=small&", 0..2),
            ] {
                let mut all = exact[hosts].concat();
                all.sort_by(f64::total_cmp);
                let found = &collector.items(&format!("{route}{range}"))[0];
                assert_eq!(
                    (&found["name"], &found["count"]),
                    (&json!("get"), &json!(all.len())),
                    "{route} {rolled}"
                );
                for (field, permille) in [("p50_us", 500), ("p99_us", 990), ("p999_us", 999)] {
                    let exact = all[(all.len() * permille).div_ceil(1000) - 1];
                    assert_near(&found[field], exact, exact / 100.0);
                }
            }
        }
        collector.await_rollups(&database, false);
        until("the old hours are written", || database.number("SELECT count(*) FROM hours") >= 6);
    }
}

#[test]
fn series_cpus_and_views_show_what_was_reported_and_no_zero_for_what_was_not() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut host = SimulatedHost::new("db", "m5", 60_000);
    let (start, median_us) = ((now() - 2 * DAY) / HOUR * HOUR, host.median_us);
    let reports = host.reports(start, start + 2 * HOUR);
    host.send(&collector, &reports);
    collector.await_rollups(&database, true);
    let range = format!("from={}&to={}", rfc3339(start), rfc3339(start + 2 * HOUR));

    for (subject, points) in [("hosts/db", 24), ("instance-types/m5", 2)] {
        let series = collector.items(&format!("{subject}/series?{range}"));
        let named = |metric: &str| series.iter().find(|series| series["metric"] == metric);
        assert_eq!(named("latency_p50").unwrap()["points"].as_array().unwrap().len(), points);
        assert_near(
            &named("latency_p50").unwrap()["points"][1]["value"],
            median_us,
            median_us * 0.06,
        );
        assert_near(&named("throughput").unwrap()["points"][0]["value"], 2000.0, 40.0);
        assert!(named("disk_latency").is_none());
    }
    let cpus = collector.items(&format!("hosts/db/cpus?{range}"));
    assert_eq!(cpus.iter().map(|core| &core["cpu"]).collect::<Vec<_>>(), [0, 1]);
    assert_near(&cpus[1]["system_pct"], 11.0, 0.5);

    let hourly = "WHERE resolution = 'hour' AND host = 'db'";
    let cpu = format!(
        "SELECT round(avg(cpu_busy_pct)), round(avg(cpu_user_pct)), count(canary_syscall_ns) FROM host_metrics {hourly}"
    );
    assert_eq!(database.sql(&cpu), "40|26|0");
    let p50 = database.number(&format!(
        "SELECT round(avg(p50_us)) FROM stream_metrics {hourly} AND stream = 'query'"
    ));
    assert_near(&p50.into(), median_us, median_us * 0.04);
    assert_eq!(database.sql("SELECT kernel, reports FROM host_status"), "6.1.0-47|120");
}

#[test]
fn hosts_are_paged_and_filtered_and_their_names_stay_text() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let odd = "<b>db</b> & \"co\"'; --/%";
    for (number, name) in ["a", "b", "c", "d", odd].into_iter().enumerate() {
        let mut host = SimulatedHost::new(name, ["m5", "i3"][number % 2], 1000);
        host.host.labels.insert("role".into(), format!("r={}", number / 3));
        let report = host.report(now());
        host.send(&collector, &[report]);
    }
    let (mut names, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = collector.get(&format!("hosts?limit=2{cursor}"));
        names.extend(page["items"].as_array().unwrap().iter().map(|host| host["name"].clone()));
        let Some(next) = page["next"].as_str() else { break };
        cursor = format!("&cursor={next}");
    }
    assert_eq!(names, [odd, "a", "b", "c", "d"]);
    assert_eq!(collector.items("hosts?label=role=r=0&label=instance_type=m5").len(), 2);
    let escaped: String = odd.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let host = collector.get(&format!("hosts/{escaped}"));
    assert_eq!(
        host["mitigations"]["meltdown"],
        json!({"state": "vulnerable", "text": "Vulnerable"})
    );
    let kinds = collector.items("instance-types");
    assert_eq!(
        kinds.iter().map(|kind| (&kind["name"], &kind["hosts"])).collect::<Vec<_>>(),
        [(&json!("i3"), &json!(2)), (&json!("m5"), &json!(3))]
    );
}
