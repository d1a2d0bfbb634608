//! Series as real clients and scrapers make them, in Prometheus and in VictoriaMetrics.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::prometheus::{Prometheus, Sample, Written};
use patchwatch_tests::{MINUTE, now, until};
use serde_json::Value;

use super::{History, add, total};
use crate::assert_near;

/// 100 requests a minute for half an hour, and then none.
fn steady(minute: i64) -> Option<f64> {
    Some(100.0 * minute.min(30) as f64)
}

fn history() -> History {
    let (mut all, db) = (History::of_minutes(40), "server=\"db:5432\",instance=\"app\"");
    all.add_timings("ranged_seconds", db, steady);
    let range = |edges: &str| format!("ranged_seconds_bucket{{{db},vmrange=\"{edges}\"}}");
    all.add(&range("1.896e-03...2.154e-03"), |minute| {
        Some(steady(minute)? - if minute < 9 { 0.0 } else { 60.0 })
    });
    all.add(&range("2.783e-02...3.162e-02"), |minute| (minute >= 9).then_some(60.0));
    all.add(&format!("errors_total{{{db}}}"), |minute| (minute >= 20).then_some(7.0));
    all.add_timings("ranged_seconds", "server=\"localhost:5432\"", steady);

    all.add_timings("odd_usec", db, steady);
    all.add(&format!("odd_usec_bucket{{{db},edge=\"1\"}}"), steady);
    for (replica, away) in [("a", 5..9), ("b", 20..22)] {
        let labels = format!("{db},prometheus_replica=\"{replica}\"");
        all.add_timings("paired_seconds", &labels, |minute| {
            steady(minute).filter(|_| !away.contains(&minute))
        });
    }
    for copy in ["a", "b"] {
        let labels = format!("{db},job=\"{copy}\",service=\"{copy}\"");
        all.add_timings("scraped_twice_seconds", &labels, steady);
    }
    // As busy as each other, but the second takes twice as long.
    for (job, each) in [("reports", 0.002), ("checkout", 0.004)] {
        let series = |part: &str| format!("jobs_seconds_{part}{{server=\"db\",job=\"{job}\"}}");
        all.add(&series("count"), |minute| Some(1e6 + steady(minute)?));
        all.add(&series("sum"), |minute| Some(each * (1e6 + steady(minute)?)));
    }
    all.add_timings("dipped_seconds", db, |minute| {
        Some(1e6 + steady(minute)? - if minute == 12 { 500.0 } else { 0.0 })
    });
    all.add_timings("forked_seconds", db, |minute| {
        Some((minute * [100, 130, 115][minute as usize % 3]) as f64)
    });

    // The machine comes back from its patch with another address, in a Helm release.
    for (address, kernel, minutes) in
        [("10.0.0.1", "6.1.0-47", 0..15), ("10.0.0.2", "6.1.0-50", 15..99)]
    {
        let (node, is_there) =
            (format!("instance=\"{address}:9100\""), |minute| minutes.contains(&minute));
        let facts = format!(
            "nodename=\"db\",release=\"monitoring\",exported_release=\"{kernel}\",team=\"orders\""
        );
        all.add(&format!("node_uname_info{{{node},{facts}}}"), |minute| {
            is_there(minute).then_some(1.0)
        });
        all.add_timings("moved_seconds", &node, |minute| {
            Some(100.0 * (minute - minutes.start).min(10) as f64).filter(|_| is_there(minute))
        });
        for (state, when) in [("disabled", 0..25), ("unsupported", 25..99)] {
            let text = format!(
                "codename=\"itlb_multihit\",state=\"unknown\",mitigation=\"KVM: Mitigation: VMX {state}\""
            );
            all.add(&format!("node_cpu_vulnerabilities_info{{{node},{text}}}"), |minute| {
                (is_there(minute) && when.contains(&minute)).then_some(1.0)
            });
        }
    }
    all
}

fn each_is_counted_rightly(server: &Prometheus) {
    let database = Database::new();
    let collector = Collector::start(&database);
    let follow = |name: &str, more: &[&str]| {
        add(&collector, server, name, &[&["--histogram", name, "--history", "1h"], more].concat())
    };
    follow("ranged_seconds", &["--step", "10s"]).ends(2, "samples are 1 minute apart");
    follow("ranged_seconds", &["--dry-run"]).ends(0, "Missing: the role of 1 of 1 host");
    follow("ranged_seconds", &["--errors", "errors_total"])
        .ends(0, "Requests to localhost are skipped");
    let found = total(&collector, "db", "ranged_seconds");
    assert_eq!((&found["count"], &found["errors"]), (&3000.into(), &7.into()));
    assert_near(&found["p99_us"], 29_700.0, 2000.0);

    follow("odd_usec", &[]).ends(0, "no buckets that can be read");
    let found = total(&collector, "db", "odd_usec");
    assert_eq!((&found["mean_us"], &found["p99_us"]), (&0.002.into(), &Value::Null));

    follow("paired_seconds", &[]).ends(0, "copies, and count once");
    assert_eq!(total(&collector, "db", "paired_seconds")["count"], 3000);

    for (name, count) in [("scraped_twice_seconds", 3000), ("jobs_seconds", 6000)] {
        follow(name, &[]).ok();
        assert_eq!(total(&collector, "db", name)["count"], count, "{name}");
    }

    follow("moved_seconds", &[]).ends(0, "Following 1 host.");
    assert_eq!(total(&collector, "db", "moved_seconds")["count"], 2000);
    let hosts = collector.items("hosts");
    assert_eq!(
        (hosts.len(), &hosts[0]["kernel"], &hosts[0]["labels"]["team"]),
        (1, &"6.1.0-50".into(), &"orders".into())
    );
    let rollouts =
        Vec::from_iter(collector.items("rollouts").into_iter().map(|one| one["id"].clone()));
    assert_eq!(rollouts, ["6.1.0-50"]);

    follow("forked_seconds", &[]).ends(0, "keep falling");
    assert_eq!(total(&collector, "db", "forked_seconds"), Value::Null);
    collector.cli(&["gate", "6.1.0-50"]).ends(3, "counters for db keep falling");

    // One small fall is no restart, after which a whole life's requests would count again.
    follow("dipped_seconds", &[]).ends(0, "keep falling");
    assert_eq!(total(&collector, "db", "dipped_seconds"), Value::Null);
}

#[test]
fn prometheus_gives_right_counts_for_every_kind_of_sender() {
    Prometheus::start(&history().text, "", &[]).iter().for_each(each_is_counted_rightly);
}

#[test]
fn victoria_metrics_gives_the_same_and_keeps_dots_in_names() {
    let mut history = history();
    history.add_timings("db.client.duration", "server.address=\"db\"", steady);
    let Some(server) = Prometheus::victoria_metrics(&history.text) else { return };
    each_is_counted_rightly(&server);
    let database = Database::new();
    let collector = Collector::start(&database);
    add(&collector, &server, "a", &["--histogram", "db.client.duration", "--history", "1h"]).ok();
    assert_eq!(total(&collector, "db", "db.client.duration")["count"], 3000);
}

#[test]
fn classic_clients_and_native_ones_that_push_seldom_are_both_read() {
    let Some(server) = Prometheus::start("", "", &["--enable-feature=native-histograms"]) else {
        return;
    };
    let (start, mut all) = (now() / MINUTE * MINUTE - 20 * MINUTE + 7000, Vec::new());
    // The second pod exports both forms of one histogram.
    for (pod, every, is_native, is_classic) in
        [("a", 3, true, false), ("b", 1, true, true), ("c", 1, false, true)]
    {
        let series = |suffix: &str, more: &[(&str, &str)]| {
            Written::new(
                &format!("t_seconds{suffix}"),
                &[&[("host", "db"), ("pod", pod)], more].concat(),
            )
        };
        let mut native = series("", &[]);
        let mut classic = [
            ("_count", "", 1.0),
            ("_sum", "", 0.003),
            ("_bucket", "0.002", 0.0),
            ("_bucket", "0.004", 1.0),
        ]
        .map(|(suffix, le, each)| {
            (series(suffix, &[("le", le)][..usize::from(!le.is_empty())]), each)
        });
        for (time, count) in
            (0..20).step_by(every).map(|minute| (start + minute * MINUTE, 1 + 10 * minute.min(12)))
        {
            native.histograms.push(super::native_of_3_ms(time, count));
            for (series, each) in &mut classic {
                series.samples.push(Sample { value: *each * count as f64, time });
            }
        }
        all.extend(is_native.then_some(native));
        all.extend(classic.into_iter().map(|(series, _)| series).filter(|_| is_classic));
    }
    server.write(all);
    let database = Database::new();
    let collector = Collector::start(&database);
    add(&collector, &server, "a", &["--histogram", "t_seconds", "--history", "30m"])
        .ends(0, "both are read");
    until("all is in", || total(&collector, "db", "t_seconds")["count"].as_u64() >= Some(360));
    let found = total(&collector, "db", "t_seconds");
    assert_eq!(found["count"], 360);
    assert_near(&found["p99_us"], 2930.0, 976.0);
}
