//! Every finding as a sentence. The terminal, the dashboard and the alerts all use these.

use std::fmt;

use patchwatch_summary::label;
use patchwatch_summary::names::{FAILURE_SHARE, REPLICATION_LAG};

use crate::finding::{CheckName, Decision, Fact, Finding, Moved, Where};
use crate::time::{clock_time, span_in_words};
use crate::words::{amount, capitalised, cohort_name, count, metric_name, some_of};

impl Decision {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Fail => "The gate fails",
            Self::Unknown => "The gate cannot pass yet",
            Self::Pass => "The gate passes",
        }
    }
}

/// "i3.xlarge: p99 of query is up 31% (27 to 35) at peak load. The limit is 5%."
impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subject() {
            Some(subject) => write!(out, "{subject}: {}", self.sentence()),
            None => out.write_str(&self.sentence()),
        }
    }
}

impl Finding {
    /// The cohort and role that it is about. `None` for the whole rollout.
    pub fn subject(&self) -> Option<String> {
        let cohort = cohort_name(self.cohort.as_ref()?);
        Some(match &self.role {
            Some(role) => format!("{cohort} ({role})"),
            None => cohort,
        })
    }

    /// Says what was found and, if it is not obvious, what to do about it.
    pub fn sentence(&self) -> String {
        let (hosts, check) = (some_of(&self.hosts), self.check);
        let some = |of: &usize| {
            format!("{} of {} ({hosts})", self.hosts.len(), count(*of, "patched host"))
        };
        match &self.fact {
            Fact::Moved(moved) => self.of_change(moved),
            Fact::Fine { patched, controls } => fine(check, *patched, *controls),
            Fact::NotMeasured => format!("Nothing was measured that the {check} check could use."),
            Fact::Unseen { checks } => format!(
                "These checks had no readings to look at: {}.",
                some_of(&Vec::from_iter(checks.iter().map(CheckName::to_string)))
            ),
            Fact::ReadingLost { of } => format!(
                "The readings of the {check} check have stopped on {}. Run `patchwatch-agent check` there.",
                some(of)
            ),
            Fact::LagUnseen => {
                format!("Replication lag cannot be seen on {hosts}. Give their agents a probe.")
            }
            Fact::ClusterUnknown => format!(
                "Harm to the rest of their cluster cannot be seen for {hosts}. Give them a cluster label."
            ),
            Fact::NotKeepingUp => format!(
                "Replication has stopped, or is far behind, on {hosts}. If it does not catch up soon, see the database's log."
            ),
            Fact::SecondPrimary => format!(
                "Replicas came back from the patch as a second primary ({hosts}). Check that they replicate, and are read-only."
            ),
            Fact::NoRequests { metric, of_probe } => format!(
                "No real request is timed here, so the verdict rests on {} alone.",
                if *of_probe { "the agent's own pings".into() } else { metric_name(metric, None) }
            ),
            Fact::Waived { by, reason, until, found } => format!(
                "{by} waived the {check} check until {} ({reason}). It found: {found}",
                clock_time(*until)
            ),
            Fact::NotChecked => format!("The {check} check did not run."),
            Fact::NoRollout => {
                "No rollout is in progress. `patchwatch rollouts` lists past and simulated ones."
                    .into()
            }
            Fact::TooLittleData => "There is too little data to judge.".into(),
            Fact::NoBaseline { stream } => {
                format!(
                    "The stream {stream} cannot be judged on {hosts}: it has too little unpatched data."
                )
            }
            Fact::Ended { how } => how.clone(),
            Fact::SuspectGain { metric, stream, gain_pct } => format!(
                "{} improved by {gain_pct:.1}%, so something else may have changed and hidden a cost. \
                 Find out what, or allow a change of that size.",
                capitalised(metric_name(metric, stream.as_deref()))
            ),
            Fact::BeforePeak { .. } if self.decision == Decision::Pass => format!(
                "{} not been through a daily peak ({hosts}), but the others have.",
                have(self.hosts.len())
            ),
            Fact::BeforePeak { until } => format!(
                "{} not been through a daily peak ({hosts}). Ask again after {}.",
                have(self.hosts.len()),
                clock_time(*until)
            ),
            Fact::PeakUnknown => {
                "There is under a day of history, so no daily peak is known.".into()
            }
            Fact::Events { what, counts, of } => {
                let each = self
                    .hosts
                    .iter()
                    .zip(counts)
                    .map(|(host, n)| format!("{host} {}", count(*n, "time")));
                format!(
                    "There were more {what} than usual in the last day, on {} of {} ({}).",
                    counts.len(),
                    count(*of, "patched host"),
                    some_of(&Vec::from_iter(each))
                )
            }
            Fact::KernelFaults { fault, functions, of } => {
                let place = match functions.is_empty() {
                    true => String::new(),
                    false => format!(", in {}", some_of(functions)),
                };
                format!(
                    "The kernel has logged more faults than usual since the patch on {}: {}{place}. See its log.",
                    some(of),
                    fault.replace('_', " ")
                )
            }
            Fact::Leak { in_kernel, bytes_an_hour, runs_out_in_ms, of } => format!(
                "{} steadily on {}. At {} an hour, the first runs out of memory in {}.",
                if *in_kernel { "The kernel's own memory grows" } else { "Available memory falls" },
                some(of),
                amount(bytes_an_hour / 1e6, Some("MB")),
                span_in_words(*runs_out_in_ms)
            ),
            Fact::Down { only_databases, allowed_ms, of } => format!(
                "{} of {} ({hosts}) went down with the patch, and {} not come back within {}. Bring them back, or retire those that were removed.",
                self.hosts.len(),
                count(*of, "host"),
                if *only_databases { "their databases did" } else { "did" },
                span_in_words(*allowed_ms)
            ),
            Fact::Silent { of } => format!(
                "{} of {} went silent during the rollout ({hosts}). Bring them back, or retire those that were removed.",
                self.hosts.len(),
                count(*of, "host")
            ),
            Fact::Untimed { of } => format!(
                "Requests are no longer timed on {}. Check that they still serve.",
                some(of)
            ),
            Fact::JustPatched { of } => {
                format!("There is too little data since the patch on {}. Wait for more.", some(of))
            }
            Fact::LostReports { of } => {
                format!(
                    "Over a quarter of the reports since the patch were dropped on {}. See their warnings.",
                    some(of)
                )
            }
            Fact::UnreadTimings { reason, remedy } => {
                format!(
                    "Timings are being lost on {hosts}, because {reason}. To fix that, {remedy}."
                )
            }
            Fact::AllRetired => "Every patched host has been retired.".into(),
            Fact::Replaced => format!("New machines replaced {hosts}."),
            Fact::Removed { by, what } => format!("Done by {by}: {}.", some_of(what)),
            Fact::RolledBack { count: all } if self.hosts.is_empty() => {
                format!("{} rolled back.", count(*all, "imported host"))
            }
            Fact::RolledBack { count: all } => {
                format!(
                    "{} rolled back ({hosts}). Patch them again, or retire them.",
                    count(*all, "host")
                )
            }
            Fact::Stepped => {
                let what = if check == CheckName::Cpu { "CPU" } else { "Latency" };
                format!("{what} stepped up at the patch on {hosts}. See the alerts.")
            }
            Fact::Accepted { by, cost, overridden_pct: None } => {
                format!("{by} accepted a cost of up to {cost}.")
            }
            Fact::Accepted { by, cost, overridden_pct: Some(given) } => {
                format!(
                    "{by} accepted a cost of up to {cost}, but this question's own limit of {given}% overrides that."
                )
            }
            Fact::Dismissed => "The rollout is dismissed, so it raises no alert.".into(),
            Fact::Unexamined => "The latest changes are still being judged. Ask again.".into(),
            Fact::Lacking { millis } => {
                format!("The verdict lacks the reports of the last {}.", span_in_words(*millis))
            }
            Fact::Over => "The rollout is over, and its verdicts stand.".into(),
            Fact::JobBehind { job, millis } => {
                format!(
                    "The {job} job is {} behind. The collector's log says why.",
                    span_in_words(*millis)
                )
            }
            Fact::FollowProblem { follow, problem } => {
                format!("The follow {follow} has a problem: {problem}.")
            }
            Fact::FollowLacks { follow, .. } if check == CheckName::Throughput => {
                format!("The follow {follow} has no load query, so its requests are not counted.")
            }
            Fact::FollowLacks { follow, reads_error_labels } => {
                let seen = if *reads_error_labels {
                    "only failures with an error_type label are"
                } else {
                    "no failure is"
                };
                format!("The follow {follow} has no counter of errors, so {seen} counted.")
            }
            Fact::Required { label, value, exists } => {
                let remedy = if *exists {
                    "Patch one"
                } else {
                    "No host in service has that label, so check its spelling"
                };
                format!("No patched host has the required {label}={value}. {remedy}.")
            }
            Fact::Untested { label, values } => {
                let name = if label == label::INSTANCE_TYPE { "instance type" } else { label };
                format!("No host is patched yet with the {name} {}.", some_of(values))
            }
            Fact::Sibling { rollout } => {
                format!(
                    "Rollout {rollout} is this patch for another architecture, and was not asked about."
                )
            }
        }
    }

    fn of_change(&self, moved: &Moved) -> String {
        let mut metric = capitalised(metric_name(&moved.metric, moved.stream.as_deref()));
        if moved.of_probe {
            metric = metric.replacen("latency", "ping time", 1);
        }
        let on_hosts = format!(
            "on {} of {} ({})",
            self.hosts.len(),
            count(moved.of, if moved.of_neighbours { "host" } else { "patched host" }),
            some_of(&self.hosts)
        );
        let place = match &moved.slice {
            Where::All => String::new(),
            Where::Busiest => " at peak load".into(),
            Where::Daily { hour, hours } => {
                format!(" from {hour:02}:00 to {:02}:00 UTC", (hour + hours) % 24)
            }
            Where::Latest { millis } => format!(" in the last {}", span_in_words(*millis)),
            Where::Wave { since } => format!(" in the wave that began at {}", clock_time(*since)),
            Where::Group { label, value } => format!(" where {label} is {value}"),
            Where::Noisy => " among the noisier hosts".into(),
            Where::Hosts => String::new(),
        };
        let mut text = format!("{metric} {}{place}", moved.size());
        if !self.hosts.is_empty() {
            text += &format!("{} {on_hosts}", if place.is_empty() { "" } else { "," });
        }
        if moved.stalls > 0 {
            text += &format!(", counting {}", count(moved.stalls, "stall"));
        }
        let limit = moved.limit_in_words();
        text += &match self.decision {
            Decision::Pass => format!(". That is within the limit of {limit}."),
            Decision::Fail => format!(". The limit is {limit}."),
            _ if moved.least_cost_pct() > moved.limit_pct || moved.stalls > 0 => {
                format!(". The limit is {limit}.")
            }
            _ if moved.cost_pct() > 2.0 * moved.limit_pct => {
                format!(". The limit is {limit}, but it is too early to rule out warm-up or noise.")
            }
            _ if moved.interval_pct[1] - moved.interval_pct[0] > 2.0 * moved.limit_pct => {
                format!(". That is too uncertain to hold against the limit of {limit} yet.")
            }
            _ => format!(". That is too close to the limit of {limit} to decide."),
        };
        if moved.of_neighbours {
            text +=
                " These hosts are not patched. It began when another member of their cluster was.";
        }
        if !moved.other_rollouts.is_empty() {
            text += &format!(
                " The cause may also be {}, which came since.",
                some_of(&moved.other_rollouts)
            );
        } else if moved.uncontrolled {
            text += " There are no controls, which is weaker evidence.";
        }
        text
    }
}

impl Moved {
    /// Whether percentages would mislead, as they do for a share that was nearly zero.
    fn is_absolute(&self) -> bool {
        [FAILURE_SHARE, REPLICATION_LAG].contains(&&*self.metric)
            || self.unit.as_deref() == Some("%")
    }

    /// "is up 5.2% (4.8 to 5.6)".
    fn size(&self) -> String {
        let (direction, sign) = if self.change_pct < 0.0 { ("down", -1.0) } else { ("up", 1.0) };
        if self.is_absolute() {
            // The estimate is a ratio, and so can overshoot a share of 100%.
            let most = if self.unit.as_deref() == Some("%") { 100.0 } else { f64::MAX };
            let [before, after] = [self.before, self.after]
                .map(|value| amount(value.min(most), self.unit.as_deref()));
            return format!("is {direction} from {before} to {after}");
        }
        if self.change_pct.abs() < 0.05 {
            return format!(
                "did not change ({:.1}% to {:.1}%)",
                self.interval_pct[0], self.interval_pct[1]
            );
        }
        let digits = usize::from(self.change_pct.abs() < 10.0);
        let [one, other] = self.interval_pct.map(|end| sign * end);
        format!(
            "is {direction} {:.digits$}% ({:.digits$} to {:.digits$})",
            self.change_pct.abs(),
            one.min(other),
            one.max(other)
        )
    }

    /// A limit that the user set in microseconds can equal thousands of percent. It is then shown as an amount.
    fn limit_in_words(&self) -> String {
        if self.is_absolute() {
            amount(self.limit, self.unit.as_deref())
        } else if self.limit_pct > 100.0 && self.unit.is_some() {
            format!("{} more", amount(self.limit - self.before, self.unit.as_deref()))
        } else {
            format!("{}%", (self.limit_pct * 1e3).round() / 1e3)
        }
    }
}

fn fine(check: CheckName, patched: usize, controls: usize) -> String {
    let what = match check {
        CheckName::Latency => "Nothing is over the allowed cost",
        CheckName::Failures => "Errors and timeouts did not rise",
        CheckName::Throughput => "Over half of the expected load is served",
        CheckName::Cpu => "CPU did not rise past its headroom",
        CheckName::Restarts => "Restarts did not rise",
        CheckName::Rollbacks => "No host went back",
        CheckName::Hosts => "No single host stands out",
        CheckName::Freshness => "Every report acknowledged before the question is in the verdict",
        CheckName::Coverage => "Every instance type and role has a patched host",
        CheckName::Replication => "Replication keeps up",
        CheckName::Kernel => "The kernel logged no unusual fault",
        CheckName::Memory => "Memory is not running short",
        CheckName::Disk => "Waits for disks did not double",
        CheckName::Network => "TCP retransmits did not rise",
    };
    match patched {
        0 => format!("{what}."),
        _ => format!(
            "{what} on {}, beside {}.",
            count(patched, "patched host"),
            count(controls, "control")
        ),
    }
}

/// "1 patched host has", "3 patched hosts have".
fn have(hosts: usize) -> String {
    format!("{} {}", count(hosts, "patched host"), if hosts == 1 { "has" } else { "have" })
}
