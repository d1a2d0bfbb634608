//! That no page misleads: charts agree with their verdicts, and lists with what they claim.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{MINUTE, now};
use serde_json::Value;

use crate::dashboard::{page, traces, values};
use crate::decisions::{send_cohort, send_type};

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let all = Vec::from_iter(values);
    all.iter().sum::<f64>() / all.len() as f64
}

/// The change that each of a cohort's charts shows, in percent.
fn drawn_changes(page: &str) -> Vec<f64> {
    let named = |title: &str, name: &str| {
        traces(page, title).into_iter().find(|trace| trace["name"] == name).expect(name)
    };
    let points = |name| {
        let line = named("Patched against unpatched", name);
        let pairs = line["x"].as_array().unwrap().iter().zip(line["y"].as_array().unwrap());
        pairs
            .filter_map(|(x, y)| Some((x.to_string(), y.as_f64()?)))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    let (with, without) = (points("patched"), points("unpatched"));
    let typical = |name| {
        let curve = named("Latency before and after", name);
        let logs = curve["x"].as_array().unwrap().iter().map(|us| us.as_f64().unwrap().ln());
        (logs.zip(values(&curve)).map(|(log, share)| log * share).sum::<f64>()
            / values(&curve).sum::<f64>())
        .exp()
    };
    let mut changes = vec![
        mean(
            with.iter()
                .filter_map(|(time, value)| Some(100.0 * (value / without.get(time)? - 1.0))),
        ),
        mean(values(&named("Aligned on the moment of patching", "after"))),
        100.0 * (typical("after") / typical("before") - 1.0),
    ];
    // Only the headline is broken down by host.
    if !page.contains("These charts are of") {
        changes.push(mean(
            traces(page, "By host")[0]["x"].as_array().unwrap().iter().filter_map(Value::as_f64),
        ));
    }
    changes
}

#[test]
fn every_chart_shows_its_verdict_under_stacked_rollouts_other_groupings_and_other_metrics() {
    let database = Database::new();
    let collector = Collector::start(&database);
    // The first kernel is harmless, and the second, on some of the same hosts, costs 30% with one engine.
    send_type(&collector, "a", 16, |host, number, minute| {
        host.host.labels.extend((number % 2 == 0).then(|| ("engine".into(), "x".into())));
        host.host.context.insert("virtualization".into(), ["xen", "kvm"][number % 2].into());
        if minute == if number < 12 { 70 } else { -1 } {
            host.install("6.1.0-48", 1.0);
        } else if minute == 190 && number < 6 {
            host.install(NEW_KERNEL, if number % 2 == 0 { 1.3 } else { 1.0 });
        }
    });
    send_type(&collector, "unreached", 3, |_, _, _| {});
    collector.await_rollups(&database, false);
    for (rollout, by, cohorts) in [
        ("6.1.0-48", "instance_type", vec![0.0]),
        ("6.1.0-48", "engine", vec![0.0, 0.0]),
        (NEW_KERNEL, "engine", vec![0.0, 30.0]),
        (NEW_KERNEL, "virtualization", vec![0.0, 30.0]),
    ] {
        let impacts = collector.get(&format!("rollouts/{rollout}?by={by}"))["impacts"].clone();
        assert_eq!(impacts.as_array().unwrap().len(), cohorts.len());
        for (impact, cost) in impacts.as_array().unwrap().iter().zip(cohorts) {
            crate::assert_near(&impact["change_pct"], cost, 1.5);
            assert!(!impact["control_hosts"].to_string().contains("unreached"));
            let cohort = impact["cohort"][by].as_str().unwrap_or("unlabelled%20hosts");
            for metric in ["", "latency_p99%20query%20statsd"] {
                let page = page(
                    &collector,
                    &format!("/rollouts/{rollout}?by={by}&cohort={cohort}&metric={metric}"),
                );
                assert_eq!(page.contains("These charts are of p99"), !metric.is_empty());
                let changes = drawn_changes(&page);
                assert!(
                    changes.iter().all(|change| (change - cost).abs() < 2.5),
                    "{rollout} {cohort} {metric}: {changes:?}"
                );
            }
        }
    }

    // As one cohort, the hosts with that engine decide.
    let lines = traces(
        &page(&collector, &format!("/rollouts/{NEW_KERNEL}")),
        "Cost on the hosts that decided",
    );
    for (line, cost) in lines.iter().zip([30.0, 0.0]) {
        assert!((mean(values(line)) - cost).abs() < 2.5, "{line}");
    }
    assert_eq!(lines.len(), 2);
}

#[test]
fn a_choice_that_is_not_there_is_named_and_nothing_else_is_shown_in_its_place() {
    let database = Database::new();
    let collector = Collector::start(&database);
    send_cohort(&collector, "a", 1.2);
    let rollout = |query: &str| page(&collector, &format!("/rollouts/{NEW_KERNEL}?{query}"));
    assert!(
        rollout("cohort=nope").contains("no verdict on a cohort called")
            && !rollout("cohort=nope").contains("Patched against")
    );
    assert!(
        rollout("by=Team").contains("no patched host has the label")
            && rollout("by=Team").contains("<option value=\"team\">")
    );
    assert!(rollout("by=instance_type,team+").contains("a / team-a"));
    assert!(page(&collector, "/hosts?label=Team=x").contains("There are: host, instance_type"));
    assert!(
        page(&collector, "/instance-types/a?label=team=x")
            .contains("No host of this type has those labels")
    );
    let lost = collector.try_send("GET", "/nowhere", &[("Accept", "text/html")], b"").unwrap();
    assert!(lost.status == 404 && lost.text.contains("Back to the fleet"));
}

#[test]
fn a_large_type_is_counted_whole_and_its_hosts_are_ranked_and_filtered() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let start = now() - 10 * MINUTE;
    let send = |number| {
        let mut host = SimulatedHost::new(&format!("db-{number:03}"), "m5", 60_000);
        let flaws = &mut host.host.fingerprint.as_mut().unwrap().mitigations;
        match number {
            10 => flaws.clear(),
            11 => _ = flaws.insert("meltdown".into(), "Unknown: no status".into()),
            12 => host.host.labels.extend([("role".into(), "primary".into())]),
            13 => host.cpu_factor = 2.0,
            _ => {}
        }
        let mut reports = host.reports(start, start + 2 * MINUTE);
        if number >= 147 {
            host.install(NEW_KERNEL, 400.0 + number as f64);
        }
        reports.extend(host.reports(start + 2 * MINUTE, start + 8 * MINUTE));
        host.send(&collector, &reports);
    };
    std::thread::scope(|scope| (0..150).for_each(|number| _ = scope.spawn(move || send(number))));
    collector.await_rollups(&database, false);
    collector.get(&format!("rollouts/{NEW_KERNEL}/gate"));
    let (kind, p99) = (
        page(&collector, "/instance-types/m5"),
        collector.items("instance-types/m5/latency")[0]["p99_us"].as_f64().unwrap(),
    );
    assert!(p99 > 1e5 && kind.contains(&format!(">{:.0}\u{a0}ms<", p99 / 1000.0)), "{p99}");
    assert!(values(traces(&kind, "Latency").last().unwrap()).any(|us| us > 1e5));

    let listed = |query: &str| {
        let page = page(&collector, &format!("/hosts?{query}"));
        Vec::from_iter(
            page.split("href=\"/hosts/db-").skip(1).map(|rest| rest[..3].parse::<u32>().unwrap()),
        )
    };
    assert!(listed("rank=latency")[..3].iter().all(|number| *number >= 147));
    assert_eq!(listed("rank=cpu")[0], 13);
    assert_eq!(listed(&format!("kernel={NEW_KERNEL}")), [147, 148, 149]);
    assert_eq!(
        ["exposure=unreported", "flaw=meltdown&exposure=unknown", "role=primary"].map(listed),
        [[10], [11], [12]]
    );
    assert!(!listed("flaw=meltdown").iter().any(|number| [10, 11].contains(number)));
}
