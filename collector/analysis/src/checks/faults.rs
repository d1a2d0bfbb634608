//! Faults that kernels log: oopses, lockups, warnings and the like.

use patchwatch_findings::{CheckName, Decision, Fact, Finding};

use super::events::{EventLog, MAX_EVENTS_PER_HOST, check_restarts};

/// Kinds of fault that healthy fleets have now and then, so that only a rise counts.
const EVERYDAY: [&str; 2] = ["warning", "io_error"];
/// One fault of any other kind holds the gate, unless the unpatched hosts' rate predicts at least this many.
const UNEXPECTED: f64 = 0.2;

/// Takes each host's log of one kind of `fault`. `function` names where a host had it, if that is known.
pub fn check_faults(
    fault: &str,
    logs: &[EventLog],
    function: impl Fn(&str) -> Option<String>,
) -> Option<Finding> {
    let (mut unpatched, mut patched_time, mut hosts) = ((0, 0.0), 0.0, Vec::new());
    for log in logs {
        let (count, time) = log.until(log.patched_since.unwrap_or(i64::MAX));
        unpatched = (unpatched.0 + count.min(MAX_EVENTS_PER_HOST), unpatched.1 + time);
        let Some(since) = log.patched_since else { continue };
        patched_time += (log.span.1 - since).max(0) as f64;
        if !log.between(since, i64::MAX).is_empty() {
            hosts.push(log.host.clone());
        }
    }
    let expected = unpatched.0 as f64 / f64::max(unpatched.1, 1.0) * patched_time;
    if EVERYDAY.contains(&fault) || expected >= UNEXPECTED {
        hosts = check_restarts(logs).hosts;
    }
    let mut functions = Vec::from_iter(hosts.iter().filter_map(|host| function(host)));
    functions.sort_unstable();
    functions.dedup();
    let of = logs.iter().filter(|log| log.patched_since.is_some()).count();
    let fact = Fact::KernelFaults { fault: fault.into(), functions, of };
    (!hosts.is_empty())
        .then(|| Finding::new(CheckName::Kernel, Decision::Unknown, fact).on_hosts(hosts))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{DAY, HOUR};

    /// Four of eight hosts are patched on the sixth day of seven. `hours` are those of each host's faults.
    fn held(fault: &str, hours: impl Fn(i64) -> Vec<i64>) -> Vec<String> {
        let log = |host: i64| EventLog {
            host: format!("db-{host}"),
            patched_since: (host < 4).then_some(6 * DAY),
            interval: 10_000,
            span: (0, 7 * DAY),
            times: hours(host).into_iter().map(|hour| hour * HOUR).collect(),
        };
        let logs = Vec::from_iter((0..8).map(log));
        check_faults(fault, &logs, |_| None).map_or(Vec::new(), |finding| finding.hosts)
    }

    #[test]
    fn one_oops_holds_and_one_warning_does_not() {
        let once = |host| if host == 1 { vec![150] } else { Vec::new() };
        assert_eq!(held("oops", once), ["db-1"]);
        assert!(held("warning", once).is_empty());
        assert!(held("oops", |host| if host == 6 { vec![150] } else { vec![] }).is_empty());
    }

    #[test]
    fn one_sick_control_excuses_no_lockup() {
        let lockups = |host| match host {
            1 => vec![150],
            6 => Vec::from_iter(0..168),
            _ => Vec::new(),
        };
        assert_eq!(held("soft_lockup", lockups), ["db-1"]);
    }

    #[test]
    fn what_the_fleet_always_had_holds_only_when_it_rises() {
        let daily = |host| Vec::from_iter((host..168).step_by(24));
        let hourly = |host| daily(host).into_iter().take(6).chain(145..168).collect();
        for fault in ["hung_task", "warning"] {
            assert!(held(fault, daily).is_empty());
            assert_eq!(
                held(fault, |host| if host < 4 { hourly(host) } else { daily(host) }).len(),
                4
            );
        }
    }
}
