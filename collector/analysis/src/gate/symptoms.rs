//! The checks that follow from each cohort's health.

use super::{CheckName, Checklist, Decision, Limits, Payer};
use crate::words::{count, some_of};
use crate::{Health, Symptom, Symptoms, cohort_name};

/// A crash loop is the patch's once one patched host in this many is in one, and no control is.
const HOSTS_PER_CRASH_LOOP: usize = 10;

/// What one check found in one cohort, if it found anything.
type Finding = Option<(Decision, String)>;

impl Checklist {
    pub fn check_health(&mut self, cohorts: &[Health], limits: Limits<'_>) {
        let mut check = |name: CheckName,
                         fine: &str,
                         of: fn(&Health) -> &Symptoms,
                         find: &dyn Fn(&Health) -> Finding| {
            for health in cohorts {
                let cohort = cohort_name(&health.cohort);
                match find(health) {
                    Some((decision, reason)) => {
                        self.add(name, decision, format!("{cohort}: {reason}"))
                    }
                    None if of(health).patched == 0 && name != CheckName::Hosts => {
                        self.untested(name, format!("{cohort}: nothing to check {name} on"))
                    }
                    None => {}
                }
            }
            let total =
                |side: fn(&Symptoms) -> usize| cohorts.iter().map(|health| side(of(health))).sum();
            let (patched, controls) = (total(|all| all.patched), total(|all| all.controls));
            if patched > 0 {
                self.add(
                    name,
                    Decision::Pass,
                    format!(
                        "{fine} on {}, beside {}",
                        count(patched, "patched host"),
                        count(controls, "control")
                    ),
                );
            } else if cohorts.is_empty() {
                self.untested(name, format!("the {name} check needs agents on patched hosts"));
            }
        };
        check(
            CheckName::Failures,
            "errors and timeouts did not rise",
            |all| &all.failures,
            &Health::failing,
        );
        check(
            CheckName::Throughput,
            "over half of the expected load is served",
            |all| &all.starved,
            &|all| all.starving(limits),
        );
        check(CheckName::Cpu, "CPU did not rise past its headroom", |all| &all.cpu, &|all| {
            all.overloaded(limits)
        });
        check(
            CheckName::Restarts,
            "restarts did not rise",
            |all| &all.restarts,
            &Health::restarting,
        );
        check(CheckName::Hosts, "no latency is clearly over the limit", |all| &all.slow, &|all| {
            all.slowed(limits)
        });
        for health in cohorts {
            let stopped = &health.stopped;
            if stopped.is_suspect() && limits.is_too_many(stopped.hosts.len(), stopped.patched) {
                let each = |one: &Symptom| {
                    format!("{} on {}", one.stream.as_deref().unwrap_or_default(), one.host)
                };
                self.add(
                    CheckName::Latency,
                    Decision::Unknown,
                    format!(
                        "{}: a stream has stopped and has no successor {}",
                        cohort_name(&health.cohort),
                        stopped.listed(each)
                    ),
                );
            }
        }
    }
}

impl Health {
    /// Whether failures rose, and the words for it.
    pub fn failing(&self) -> Finding {
        let each = |one: &Symptom| {
            format!(
                "{} {} {:.2}% -> {:.2}%",
                one.host,
                one.stream.as_deref().unwrap_or_default(),
                one.before,
                one.after
            )
        };
        let decision = if self.failures.is_proven() { Decision::Fail } else { Decision::Unknown };
        (self.failures.is_suspect() || decision == Decision::Fail)
            .then(|| (decision, format!("errors and timeouts rose {}", self.failures.listed(each))))
    }

    /// Whether hosts or their databases restart too often, and the words for it.
    pub fn restarting(&self) -> Finding {
        let each = |one: &Symptom| format!("{} {}", one.host, count(one.after as usize, "time"));
        let looping = self.restarts.only(|one| one.lasting);
        let is_common =
            looping.is_suspect() && looping.hosts.len() * HOSTS_PER_CRASH_LOOP >= looping.patched;
        if is_common || looping.is_proven() {
            return Some((
                Decision::Fail,
                format!(
                    "reboots, database restarts or OOM kills keep coming {}",
                    looping.listed(each)
                ),
            ));
        }
        self.restarts.is_suspect().then(|| (Decision::Unknown, format!("more reboots, database restarts or OOM kills than usual {}; they count for a day", self.restarts.listed(each))))
    }

    fn starving(&self, limits: Limits<'_>) -> Finding {
        let each = |one: &Symptom| {
            format!(
                "{} {} at {:.0}%",
                one.host,
                one.stream.as_deref().unwrap_or_default(),
                100.0 * one.after / one.before
            )
        };
        let starved = &self.starved;
        (starved.is_suspect() && limits.is_too_many(starved.hosts.len(), starved.patched)).then(|| (Decision::Unknown, format!("throughput is under half of what is expected {}; send them their usual load", starved.listed(each))))
    }

    fn overloaded(&self, limits: Limits<'_>) -> Finding {
        let over = self.cpu.only(|one| !limits.cost.accepts_cpu(&one.host, one.before, one.after));
        let each = |one: &Symptom| {
            format!("{} peaks at {:.0}% -> {:.0}%", one.host, one.before, one.after)
        };
        over.is_suspect().then(|| {
            (
                Decision::Unknown,
                format!(
                    "CPU at equal load rose sharply or past its headroom {}",
                    over.listed(each)
                ),
            )
        })
    }

    fn slowed(&self, limits: Limits<'_>) -> Finding {
        let limit = |one: &Symptom| limits.cost.limit_pct(Payer::Host(&one.host), Some(one.before));
        let mut over = self.slow.only(|one| one.size > limit(one));
        let highest = over.hosts.iter().map(limit).fold(0.0, f64::max);
        over.placebos.retain(|size| *size > highest);
        let each = |one: &Symptom| {
            format!(
                "{} {} by at least {:+.0}%",
                one.host,
                one.stream.as_deref().unwrap_or_default(),
                one.size
            )
        };
        over.is_suspect().then(|| {
            (
                Decision::Unknown,
                format!("mean latency is clearly over the limit {}", over.listed(each)),
            )
        })
    }
}

impl Symptoms {
    /// "on 2 of 5 patched hosts (db-0 ..., db-1 ...)".
    fn listed(&self, each: impl Fn(&Symptom) -> String) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(each).collect();
        format!(
            "on {} of {} ({})",
            hosts.len(),
            count(self.patched, "patched host"),
            some_of(&hosts)
        )
    }
}
