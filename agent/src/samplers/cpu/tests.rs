//! Readings of `/proc/stat` that have misled other tools.

use patchwatch_proto::Measurements;

use super::*;
use crate::root::testing::{captured, tree, write};
use crate::samplers::sampled;

/// What is measured over each pair of neighbouring texts.
fn intervals(texts: &[&str]) -> Vec<Measurements> {
    let (_dir, root) = tree(&[("proc/stat", texts[0])]);
    let mut cpus = Cpus::new(&root);
    let interval = |text: &&str| {
        write(&root, "proc/stat", text);
        sampled(&mut cpus).measurements
    };
    texts[1..].iter().map(interval).collect()
}

fn cores(before: &str, after: &str) -> Vec<Cpu> {
    intervals(&[before, after]).remove(0).cpus
}

#[test]
fn a_mode_that_steps_back_one_tick_counts_as_zero() {
    let core = cores("cpu0 100 0 0 900 50 0 0 0", "cpu0 200 0 0 899 49 0 0 0")[0];
    assert_eq!((core.user, core.idle, core.iowait), (100, 0, 0));
}

#[test]
fn leaping_steal_is_absent_and_the_other_modes_stand() {
    for steal in [167_542_567, 9_000_000_000_u64] {
        let after = format!("cpu0 10 0 0 190 0 0 0 {steal}");
        let core = cores("cpu0 0 0 0 100 0 0 0 1000000000", &after)[0];
        assert_eq!((core.user, core.idle, core.steal), (10, 90, None));
    }
}

#[test]
fn a_live_migration_costs_one_interval_and_is_recorded() {
    let measured = intervals(&[
        "cpu0 5000 0 900 80000 7 0 0 3\nctxt 900",
        "cpu0 10 0 10 100 0 0 0 0\nctxt 10",
        "cpu0 30 0 10 180 0 0 0 0\nctxt 50",
    ]);
    let (lost, next) = (&measured[0], &measured[1]);
    assert_eq!((lost.counter_resets, lost.cpus.len(), lost.context_switches), (1, 0, None));
    assert_eq!((next.counter_resets, next.cpus[0].user), (0, 20));
    assert_eq!(next.context_switches.unwrap().count, 40);
}

#[test]
fn guest_time_is_not_counted_twice() {
    let core = cores("cpu0 0 0 0 0 0 0 0 0 0 0", "cpu0 50 0 0 50 0 0 0 0 50 0")[0];
    assert_eq!(core.shares().unwrap().busy_pct, 50.0);
}

#[test]
fn cores_keep_their_numbers_and_an_offline_one_is_absent() {
    let line = |core, user| format!("cpu{core} {user} 0 0 0 0 0 0 0\n");
    let before = line(0, 0) + &line(4, 0) + &line(8, 0);
    let cores = cores(&before, &(line(0, 1) + &line(8, 2) + &line(9, 3)));
    assert_eq!(
        cores.iter().map(|core| (core.cpu, core.user)).collect::<Vec<_>>(),
        [(0, 1), (8, 2)]
    );
}

#[test]
fn shares_come_from_the_ticks_of_this_file_alone() {
    // 81 ticks in however long it took, on a host whose other files show fewer cores.
    let stat = |user, idle| -> String {
        (0..32).map(|core| format!("cpu{core} {user} 0 {user} {idle} 0 0 0 0\n")).collect()
    };
    let cores = cores(&stat(0, 0), &stat(27, 27));
    let shares = patchwatch_proto::CpuShares::of(&cores).unwrap();
    assert_eq!((cores.len(), shares.busy_pct.round(), shares.system_pct.round()), (32, 67.0, 33.0));
}

#[test]
fn the_busiest_second_outlasts_quieter_ones() {
    let (_dir, root) = tree(&[("proc/stat", "cpu0 0 0 0 0 0 0 0 0")]);
    let mut cpus = Cpus::new(&root);
    write(&root, "proc/stat", "cpu0 97 0 0 3 0 0 0 0");
    cpus.each_second();
    write(&root, "proc/stat", "cpu0 100 0 0 100 0 0 0 0");
    assert_eq!(sampled(&mut cpus).measurements.cpus[0].busiest_second_pct, Some(97));
    write(&root, "proc/stat", "cpu0 110 0 0 190 0 0 0 0");
    assert_eq!(sampled(&mut cpus).measurements.cpus[0].busiest_second_pct, Some(10));
}

#[test]
fn network_softirqs_are_per_core_and_may_wrap() {
    let softirqs = |rx: u32| format!(" CPU0 CPU4\n NET_TX: 0 1\n NET_RX: 7 {rx}\n");
    let stat = "cpu4 0 0 0 0 0 0 0 0";
    let (_dir, root) = tree(&[("proc/stat", stat), ("proc/softirqs", &softirqs(u32::MAX - 4))]);
    let mut cpus = Cpus::new(&root);
    write(&root, "proc/softirqs", &softirqs(5));
    assert_eq!(sampled(&mut cpus).measurements.cpus[0].network_softirqs, Some(10));
}

#[test]
fn a_captured_hotplug_hides_the_core_until_it_has_two_readings() {
    let texts = ["before", "offline", "back"]
        .map(|step| captured(&format!("6.1-hotplug-{step}")).read("proc/stat").unwrap());
    let measured = intervals(&[&texts[0], &texts[1], &texts[2], &texts[2]]);
    assert_eq!(measured.iter().map(|m| m.cpus.len()).collect::<Vec<_>>(), [1, 1, 2]);
    assert_eq!((measured[0].cpus[0].system, measured[0].counter_resets), (123, 0));
}

proptest::proptest! {
    #![proptest_config(crate::text::seeded())]

    #[test]
    fn any_two_readings_give_shares_within_100_percent(
        texts in proptest::array::uniform2("cpu0( [0-9]{1,20}){6,10}"),
    ) {
        let [before, now] = texts.map(|text| Stat::parse(&text).cores.remove(&0));
        let ticks = now.zip(before).and_then(|(now, before)| stat::since(&now, &before));
        let busy = ticks.and_then(|ticks| ticks.shares()).map_or(0.0, |shares| shares.busy_pct);
        proptest::prop_assert!((0.0..100.001).contains(&busy));
    }
}
