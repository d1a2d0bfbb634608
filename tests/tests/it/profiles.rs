//! Simulated kernel profiles, and sampled percentiles, from ingest to the page.

use patchwatch_proto::{Count, Profile, ProfileSums, Report};
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{DAY, HOUR, MINUTE, now, rfc3339, until};
use serde_json::Value;

use crate::assert_near;

const MARKUP: &str = "<script>audit_filter";

/// A minute of 120,000 requests, in which `audit` samples are spent below an audit rule.
pub(crate) fn profile(audit: u64) -> Profile {
    let mut sums = ProfileSums::default();
    sums.add_time(60_000, Some(Count::exact(120_000, 60_000)));
    sums.add_user(600);
    sums.add_stack(&["do_syscall_64", "ksys_write", "tcp_sendmsg"], 380);
    sums.add_stack(&["do_syscall_64", "syscall_trace_enter", MARKUP], audit);
    sums.finish()
}

fn profiled(host: &mut SimulatedHost, (from, to): (i64, i64), audit: u64) -> Vec<Report> {
    let with_profile = |report| Report { profile: Some(profile(audit)), ..report };
    host.reports(from, to).into_iter().map(with_profile).collect()
}

/// Two of four hosts become 20% slower, and then have `audit` samples in place of 20.
fn send_slowed(collector: &Collector, audit: u64) {
    let (start, patch, end) = (now() - 5 * HOUR, now() - 2 * HOUR, now() - MINUTE);
    for number in 0..4 {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "m5", 60_000);
        let mut reports = profiled(&mut host, (start, patch), 20);
        if number < 2 {
            host.install(NEW_KERNEL, 1.2);
        }
        reports.extend(profiled(&mut host, (patch, end), if number < 2 { audit } else { 20 }));
        host.send(collector, &reports);
    }
}

#[test]
fn a_regression_that_the_profile_does_not_explain_says_so() {
    let database = Database::new();
    let collector = Collector::start(&database);
    send_slowed(&collector, 20);
    collector
        .cli(&["report", NEW_KERNEL, "--full"])
        .ends(0, "The profile shows no clear rise in CPU");
}

#[test]
fn a_slower_function_is_named_in_the_api_the_report_the_page_and_the_stacks() {
    let database = Database::new();
    let collector = Collector::start(&database);
    send_slowed(&collector, 248);
    let rollout = collector.get(&format!("rollouts/{NEW_KERNEL}"));
    let costs = &rollout["explanations"][0]["functions"];
    assert_eq!((&costs["patched_hosts"], &costs["control_hosts"]), (&2.into(), &2.into()));
    assert_eq!(crate::explain::names(&costs["functions"], "function"), [MARKUP]);
    // 228 samples are 12 s of CPU.
    assert_near(&costs["functions"][0]["added_us"], 100.0, 0.01);
    collector.cli(&["report", NEW_KERNEL, "--full"]).ends(0, "100 us more CPU per request");

    let text = |path: &str| collector.send("GET", path, &Value::Null).text;
    let stacks = text(&format!("rollouts/{NEW_KERNEL}/stacks"));
    assert!(
        stacks.contains(&format!("m5;do_syscall_64;syscall_trace_enter;{MARKUP} 8772 108772\n")),
        "{stacks}"
    );
    let page = text(&format!("/rollouts/{NEW_KERNEL}"));
    assert!(
        page.matches("<svg class=\"bad\"").count() == 1
            && page.contains("&lt;script&gt;audit_filter")
    );
    assert!(!page.contains(MARKUP));
}

#[test]
fn profiles_are_merged_as_they_age_and_lose_no_sample() {
    let database = Database::new();
    let mut collector = Collector::start(&database);
    let mut host = SimulatedHost::new("db-1", "m5", 60_000);
    let start = (now() - 3 * DAY) / DAY * DAY;
    let reports = profiled(&mut host, (start, start + 6 * HOUR), 20);
    assert_eq!([(); 2].map(|()| host.send(&collector, &reports)), [360, 0]);
    database.sql("DELETE FROM schedule WHERE job = 'profiles'");
    collector.restart();
    until("they are one block", || database.number("SELECT count(*) FROM profiles") == 1);

    let profile = collector.get(&format!("hosts/db-1/profile?from={}", rfc3339(start)));
    assert_eq!((&profile["samples"], &profile["user_pct"]), (&360_000.into(), &60.0.into()));
    assert_eq!(profile["items"][0]["function"], "do_syscall_64");
    assert_near(&profile["items"][0]["share_pct"], 40.0, 1e-9);
}

/// A patch's load can tip the hooks from timing every request to sampling.
#[test]
fn percentiles_that_move_within_their_sampling_error_raise_nothing() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let (start, patch, end) = (now() - 40 * MINUTE, now() - 15 * MINUTE, now() - 2 * MINUTE);
    for (kind, error) in [("bursty", Some(0.4)), ("exact", None)] {
        for number in 0..4 {
            let mut host = SimulatedHost::new(&format!("{kind}-{number}"), kind, 10_000);
            let (mut reports, level) = (host.reports(start, patch), host.median_us);
            if number < 2 {
                host.install(NEW_KERNEL, 1.4);
            }
            for mut report in host.reports(patch, end) {
                let stream = &mut report.measurements.as_mut().unwrap().streams[0];
                stream.sum_us = stream.sum_us.map(|sum| sum * level / host.median_us);
                stream.standard_error = error.filter(|_| number < 2).map(|share| share * 20_000.0);
                reports.push(report);
            }
            host.send(&collector, &reports);
        }
        collector.await_rollups(&database, false);
    }
    let rollout = collector.get(&format!("rollouts/{NEW_KERNEL}"));
    let verdict = |kind| &crate::explain::Cohort::of(&rollout, kind).impact["verdict"];
    assert_eq!(verdict("exact"), "regression");
    assert_ne!(verdict("bursty"), "regression");
    until("the exact host's step shows", || !collector.items("hosts/exact-0/steps").is_empty());
    assert_eq!(collector.items("hosts/bursty-0/steps"), Vec::<Value>::new());
    let last = collector.items(&format!("hosts/bursty-0/latency?from={}", rfc3339(end - 10_000)));
    assert_near(&last[0]["percentile_error_pct"], 90.0, 3.0);
}
