//! Whole rollouts, step by step, on made-up findings.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail them by panicking")]

use std::collections::BTreeSet;

use fastrand::Rng;
use patchwatch_analysis::{CheckName, Decision, Fact, Finding, Labels, Moved};
use patchwatch_plan::{Course, Health, Member, PlanHost, Request, Ruling, Step, next, plan};
use patchwatch_summary::{DAY, HOUR};

fn host(name: String, labels: &[(&str, &str)]) -> PlanHost {
    let labels = labels.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    PlanHost { name, labels, ..PlanHost::default() }
}

/// A verdict of `cost` percent, give or take `margin`, at a limit of 5.
fn verdict(cost: f64, margin: f64) -> Finding {
    let decision = match cost {
        _ if cost + margin < 5.0 => Decision::Pass,
        _ if cost - margin > 5.0 => Decision::Fail,
        _ => Decision::Unknown,
    };
    let interval_pct = [cost - margin, cost + margin];
    let moved = Moved { change_pct: cost, interval_pct, limit_pct: 5.0, ..Moved::default() };
    Finding::new(CheckName::Latency, decision, Fact::Moved(moved.into())).in_cohort(&Labels::new())
}

/// Asks each hour for ten days. Returns how many hosts got the patch, and the last step and its hour.
/// Hosts in zone `a` go first.
fn roll_out(hosts: &mut [PlanHost], found: &[Finding], by: Option<i64>) -> (usize, Step, i64) {
    let (waves, outlooks) = plan(hosts, (&[], &[]), 5.0, 0);
    let mut course = Course::of(&waves, &outlooks);
    (course.finish_by, course.first) = (by, vec![Labels::from([("zone".into(), "a".into())])]);
    let patched = |hosts: &[PlanHost]| hosts.iter().filter(|host| host.is_patched).count();
    for hour in 0..240 {
        let step = next(hosts, &course, if patched(hosts) > 0 { found } else { &[] }, hour * HOUR);
        if matches!(step.decision, Step::Stop | Step::Done) {
            return (patched(hosts), step.decision, hour);
        }
        let finish = step.expected_finish.map(|time| time.timestamp_millis());
        let awaits_day = step.reason.contains("watched for a day");
        assert!(!awaits_day || finish >= Some(22 * HOUR), "{step:?}");
        let mut clusters = BTreeSet::new();
        for name in &step.hosts {
            let at = hosts.iter().position(|host| host.name == *name).unwrap();
            let cluster = hosts[at].labels.get("cluster").cloned();
            assert!(cluster.is_none() || clusters.insert(cluster.clone()), "{step:?}");
            if hosts[at].labels.get("role").is_some_and(|role| role == "primary") {
                hosts[at].labels.insert("role".into(), "replica".into());
                let is_other = |one: &&mut PlanHost| {
                    one.labels.get("cluster") == cluster.as_ref() && one.name != *name
                };
                let mut others = Vec::from_iter(hosts.iter_mut().filter(is_other));
                assert!(others.iter().all(|one| one.is_patched), "a primary went early");
                others[0].labels.insert("role".into(), "primary".into());
                others[0].counts_from = hour * HOUR;
            } else {
                (hosts[at].is_patched, hosts[at].counts_from) = (true, hour * HOUR);
            }
        }
    }
    (patched(hosts), Step::Wait, 240)
}

fn forty() -> Vec<PlanHost> {
    (0..40).map(|number| host(format!("db-{number}"), &[])).collect()
}

#[test]
fn exposure_follows_the_evidence() {
    let ends = |found: &[Finding], by| {
        let (patched, step, _) = roll_out(&mut forty(), found, by);
        (patched, step)
    };
    let oops = Fact::KernelFaults { fault: "oops".into(), functions: Vec::new(), of: 3 };
    let oops = [verdict(0.0, 1.0), Finding::new(CheckName::Kernel, Decision::Unknown, oops)];
    for by in [None, Some(4 * DAY)] {
        assert_eq!(ends(&[verdict(0.0, 1.0)], by), (40, Step::Done));
        assert_eq!(ends(&[verdict(20.0, 1.0)], by), (3, Step::Stop));
        assert_eq!(ends(&[verdict(9.0, 6.0)], by), (3, Step::Wait));
        assert_eq!(ends(&[verdict(0.0, 40.0)], by), (20, Step::Wait));
        assert_eq!(ends(&oops, by), (3, Step::Wait));
        assert_eq!(ends(&[], by), (3, Step::Wait));
    }
    assert_eq!(ends(&[verdict(3.0, 8.0)], None), (20, Step::Wait));
    assert_eq!(ends(&[verdict(0.0, 8.0)], None), (40, Step::Done));
}

#[test]
fn the_second_half_waits_for_a_day_and_weaker_evidence_for_the_deadline() {
    let (.., hour) = roll_out(&mut forty(), &[verdict(0.0, 1.0)], None);
    assert!((22..30).contains(&hour), "{hour}");
    let (_, step, hour) = roll_out(&mut forty(), &[verdict(3.0, 8.0)], Some(4 * DAY));
    assert!(step == Step::Done && (72..96).contains(&hour), "{hour}");
}

#[test]
fn a_first_tier_goes_first_and_holds_up_no_cluster_that_reaches_beyond_it() {
    let member = |at: usize| {
        let (cluster, zone) = ((at / 3).to_string(), ["a", "b", "c"][(at + at / 3) % 3]);
        let role = if at.is_multiple_of(3) { "primary" } else { "replica" };
        host(format!("db-{at}"), &[("cluster", &cluster), ("zone", zone), ("role", role)])
    };
    let mut hosts = Vec::from_iter((0..9).map(member));
    let (patched, step, _) = roll_out(&mut hosts, &[verdict(0.0, 1.0)], None);
    assert_eq!((patched, step), (9, Step::Done));
    let mut hosts = Vec::from_iter((0..9).map(member));
    roll_out(&mut hosts, &[verdict(20.0, 1.0)], None);
    let zones = hosts.iter().filter(|host| host.is_patched).map(|host| &host.labels["zone"]);
    assert_eq!(Vec::from_iter(zones), ["a"]);
}

#[test]
fn any_clusters_finish_with_one_member_at_a_time_and_their_primaries_last() {
    for mut random in (0..200).map(Rng::with_seed) {
        let mut hosts = Vec::new();
        for cluster in (0..random.u8(1..15)).map(|number| number.to_string()) {
            for member in 0..random.u8(2..6) {
                let role = if member == 0 { "primary" } else { "replica" };
                let labels = [("cluster", &*cluster), ("role", role)];
                hosts.push(host(format!("{cluster}-{member}"), &labels));
            }
        }
        let all = hosts.len();
        let (patched, step, _) = roll_out(&mut hosts, &[verdict(0.0, 1.0)], None);
        assert_eq!((patched, step), (all, Step::Done));
    }
}

#[test]
fn no_member_is_let_go_while_another_is_out_or_while_it_leads_replicas() {
    let healths =
        [Health::Well, Health::Well, Health::Silent, Health::Down, Health::NotReplicating];
    let mut goes = 0;
    for mut random in (0..20_000).map(Rng::with_seed) {
        let members = Vec::from_iter((0..random.usize(2..5)).map(|_| {
            let is_primary = random.u8(..3) == 0;
            let (health, is_leased) = (random.choice(healths).unwrap(), random.u8(..9) == 0);
            Member { health, is_primary, is_replica: !is_primary, is_leased, ..Member::default() }
        }));
        let (host, others) = members.split_first().unwrap();
        let [is_unchecked, rolls_back, may_stand_alone] = [(); 3].map(|()| random.bool());
        if (Request { host, others, may_stand_alone, is_unchecked, rolls_back }).rule()
            == Ruling::Go
        {
            let was_out = rolls_back && host.health != Health::Well;
            assert!(was_out || others.iter().all(|one| one.health == Health::Well), "{members:?}");
            assert!(others.iter().all(|one| !(one.is_leased || host.is_primary && one.is_replica)));
            assert!(is_unchecked || members.len() > 2);
            goes += 1;
        }
    }
    assert!(goes > 300, "{goes}");
}
