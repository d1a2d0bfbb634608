//! What a check found, as data. `sentences` puts it into words.

use patchwatch_summary::Labels;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// One thing that a check found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = GateFinding))]
pub struct Finding {
    pub check: CheckName,
    pub decision: Decision,
    /// Null for a finding about the whole rollout.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<BTreeMap<String, String>>))]
    pub cohort: Option<Labels>,
    /// Set only if the cohort has several roles.
    pub role: Option<String>,
    /// The hosts that it is about, if those are not all of the cohort's patched hosts.
    pub hosts: Vec<String>,
    /// Its `kind`, and the figures of that kind. Later releases may add kinds.
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Fact {
    /// A metric moved in some slice of the data.
    Moved(Box<Moved>),
    /// The check looked at these hosts, and found nothing.
    Fine {
        patched: usize,
        controls: usize,
    },
    /// The check had nothing to look at.
    NotMeasured,
    /// These checks had no readings to look at. This finding lists them in one sentence.
    Unseen {
        checks: Vec<CheckName>,
    },
    /// The hosts used to send the readings that the check needs, but stopped at their patch or later.
    ReadingLost {
        of: usize,
    },
    /// The replicas show whether they replicate, but not how far behind they are.
    LagUnseen,
    /// The replicas' clusters are not known, so their other members cannot be looked at.
    ClusterUnknown,
    /// The hosts were replicas before the patch. Now they take writes, and so does their old primary.
    SecondPrimary,
    /// These replicas are stopped or far behind, and have too few readings to compare.
    NotKeepingUp,
    /// No real request was timed, so the verdict is on `metric`, or on a probe's pings.
    NoRequests {
        metric: String,
        of_probe: bool,
    },
    /// A person waived the check. `found` is the finding that would otherwise have kept the gate from passing.
    Waived {
        by: String,
        reason: String,
        #[serde(with = "crate::time")]
        until: i64,
        found: String,
    },
    /// Nobody ran the check.
    NotChecked,
    NoRollout,
    /// The cohort has no verdict yet.
    TooLittleData,
    /// A stream has no unpatched data to be compared with.
    NoBaseline {
        stream: String,
    },
    /// There was a cost, and it is no longer there.
    Ended {
        how: String,
    },
    /// A gain this large suggests that something else changed too.
    SuspectGain {
        metric: String,
        stream: Option<String>,
        gain_pct: f64,
    },
    /// The hosts have not been through a daily peak. They should have by `until`.
    BeforePeak {
        #[serde(with = "crate::time")]
        until: i64,
    },
    /// There is under a day of history.
    PeakUnknown,
    /// Rare events came too often. `counts` has one for each host.
    Events {
        what: String,
        counts: Vec<usize>,
        of: usize,
    },
    /// The kernel logged faults of one kind since the patch, in these functions among others.
    KernelFaults {
        fault: String,
        functions: Vec<String>,
        of: usize,
    },
    /// Memory is leaking at a steady rate. The figures are for the first host listed, which runs out soonest.
    Leak {
        in_kernel: bool,
        bytes_an_hour: f64,
        runs_out_in_ms: i64,
        of: usize,
    },
    /// The hosts, or only their databases, went down with the patch and have not come back.
    Down {
        only_databases: bool,
        allowed_ms: i64,
        of: usize,
    },
    /// The hosts are silent, or have stopped timing requests, or have too little data since their patch.
    Silent {
        of: usize,
    },
    Untimed {
        of: usize,
    },
    JustPatched {
        of: usize,
    },
    /// The hosts dropped many of their reports.
    LostReports {
        of: usize,
    },
    /// The hosts keep getting timings that they cannot read or may not send.
    UnreadTimings {
        reason: String,
        remedy: String,
    },
    AllRetired,
    /// New machines took the hosts' places in their clusters.
    Replaced,
    /// Someone retired or deleted hosts. Each of `what` is an entry of the timeline.
    Removed {
        by: String,
        what: Vec<String>,
    },
    RolledBack {
        count: usize,
    },
    /// The hosts have an alert for a step: a sudden, lasting change in latency or CPU use.
    Stepped,
    Accepted {
        by: String,
        cost: String,
        overridden_pct: Option<f64>,
    },
    Dismissed,
    /// The verdict is out of date: hosts have changed since it was made, or are still being judged.
    Unexamined,
    /// Reports of the last `millis` are not in the verdict.
    Lacking {
        millis: i64,
    },
    Over,
    JobBehind {
        job: String,
        millis: i64,
    },
    FollowProblem {
        follow: String,
        problem: String,
    },
    /// A follow, which reads metrics from a Prometheus, does not read the data that the check needs.
    FollowLacks {
        follow: String,
        reads_error_labels: bool,
    },
    /// The caller requires a patched host with this label, and there is none.
    Required {
        label: String,
        value: String,
        exists: bool,
    },
    /// No host with these values of a label is patched yet.
    Untested {
        label: String,
        values: Vec<String>,
    },
    /// Another rollout is the same patch for another architecture, and the caller did not ask about it.
    Sibling {
        rollout: String,
    },
}

/// How one metric moved in one slice, together with its limit. A positive change means that the value rose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Moved {
    pub metric: String,
    pub stream: Option<String>,
    pub unit: Option<String>,
    pub higher_is_better: bool,
    pub slice: Where,
    pub before: f64,
    pub after: f64,
    pub change_pct: f64,
    pub interval_pct: [f64; 2],
    /// The worst value that is allowed, and the same as a cost in percent.
    pub limit: f64,
    pub limit_pct: f64,
    /// How many stalls the change includes. A stall is a latency or throughput spike that unpatched
    /// data do not explain.
    pub stalls: usize,
    /// How many hosts were compared.
    pub of: usize,
    pub uncontrolled: bool,
    /// The stream is a probe's pings, and no real requests.
    pub of_probe: bool,
    /// The hosts are not patched themselves, but share a cluster with one that is.
    pub of_neighbours: bool,
    /// Other rollouts that reached the hosts since, and may be the cause.
    pub other_rollouts: Vec<String>,
}

/// A slice of the data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Where {
    /// All hosts, for all the time since their patch.
    #[default]
    All,
    Busiest,
    /// The same part of each day: it starts at `hour` (UTC) and lasts for `hours`.
    Daily {
        hour: i64,
        hours: i64,
    },
    Latest {
        millis: i64,
    },
    Wave {
        #[serde(with = "crate::time")]
        since: i64,
    },
    /// The hosts that share a label.
    Group {
        label: String,
        value: String,
    },
    /// The half of the hosts that are noisier, and so weigh less in the verdict.
    Noisy,
    /// Single hosts.
    Hosts,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::EnumMessage,
    VariantArray,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckName {
    Latency,
    Failures,
    Throughput,
    Cpu,
    Restarts,
    Rollbacks,
    Hosts,
    Freshness,
    Coverage,
    Replication,
    Kernel,
    Memory,
    Disk,
    Network,
}

/// Ordered from worst to best.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Decision {
    Fail,
    #[default]
    Unknown,
    Pass,
}

impl CheckName {
    /// The checks that look at each cohort's measurements, if it has any of their kind.
    pub const OF_MEASURES: [Self; 4] =
        [Self::Failures, Self::Throughput, Self::Cpu, Self::Restarts];
    /// The checks that look for harm that latency does not show, if the cohort has the readings for them.
    pub const OF_SIGNALS: [Self; 5] =
        [Self::Replication, Self::Kernel, Self::Memory, Self::Disk, Self::Network];
}

impl Finding {
    /// Creates a finding about the whole rollout. Use `in_cohort` or `on_hosts` to narrow it.
    pub fn new(check: CheckName, decision: Decision, fact: Fact) -> Self {
        Self { check, decision, cohort: None, role: None, hosts: Vec::new(), fact }
    }

    /// The finding that the gate returns when no rollout is in progress.
    pub fn no_rollout() -> Self {
        Self::new(CheckName::Coverage, Decision::Unknown, Fact::NoRollout)
    }

    pub fn in_cohort(self, cohort: &Labels) -> Self {
        Self { cohort: Some(cohort.clone()), ..self }
    }

    pub fn on_hosts(self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { hosts: hosts.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn moved(&self) -> Option<&Moved> {
        match &self.fact {
            Fact::Moved(moved) => Some(moved),
            _ => None,
        }
    }

    /// Whether the gate's answer always shows this finding. A check that simply passed is left out.
    pub fn is_told(&self) -> bool {
        let is_simple = match self.fact {
            Fact::Fine { .. } | Fact::Over => true,
            // A single `Fact::Unseen` finding lists all of these checks instead.
            Fact::NotMeasured => CheckName::OF_SIGNALS.contains(&self.check),
            _ => false,
        };
        self.decision != Decision::Pass || !is_simple
    }
}

impl Moved {
    /// The lower end of the cost's interval, which is the best case.
    pub fn least_cost_pct(&self) -> f64 {
        if self.higher_is_better { -self.interval_pct[1] } else { self.interval_pct[0] }
    }

    /// The change as a cost: positive is worse.
    pub fn cost_pct(&self) -> f64 {
        if self.higher_is_better { -self.change_pct } else { self.change_pct }
    }
}
