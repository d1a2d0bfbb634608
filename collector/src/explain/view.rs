//! Explanations, forecasts, advice and coverage, as they are stored and served.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why one cohort's impact is what it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Explanation {
    pub(crate) cohort: BTreeMap<String, String>,
    /// All that the other fields hold, and what the patch changed, in sentences.
    pub(crate) text: Vec<String>,
    /// What is no patch, but changed when the hosts were patched.
    pub(crate) context_changes: Vec<ContextChange>,
    /// Other metrics that clearly moved, the largest change first.
    pub(crate) moved: Vec<Moved>,
    pub(crate) syscall_cost: Option<SyscallCost>,
    pub(crate) separator: Option<Separator>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct ContextChange {
    pub(crate) name: String,
    pub(crate) before: String,
    pub(crate) after: String,
    /// How many of the hosts looked at changed so.
    pub(crate) hosts: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Moved {
    pub(crate) metric: String,
    pub(crate) unit: Option<String>,
    pub(crate) before: f64,
    pub(crate) after: f64,
    pub(crate) change_pct: f64,
}

/// How much of a request's added time is dearer syscalls.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct SyscallCost {
    /// The metric whose change is being explained.
    pub(crate) metric: String,
    pub(crate) syscalls_per_request: f64,
    /// The change in the syscall canary.
    pub(crate) added_us_per_syscall: f64,
    /// The product of those two.
    pub(crate) explained_us: f64,
    /// The metric's change less `explained_us`. It can be negative.
    pub(crate) unexplained_us: f64,
}

/// The label or context fact that best tells hurt hosts from the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Separator {
    pub(crate) label: String,
    /// The worst hurt first.
    pub(crate) groups: Vec<Group>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Group {
    pub(crate) value: String,
    pub(crate) hosts: usize,
    /// The median cost to its hosts: positive is worse, whatever the metric.
    pub(crate) cost_pct: f64,
}

/// What the patch would do to the hosts that do not have it yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Forecast {
    /// The rest in sentences. Empty when no host is left to patch.
    pub(crate) text: Vec<String>,
    /// A host is out of headroom past this CPU use at its daily peak.
    pub(crate) cpu_limit_pct: f64,
    /// Or past this on its hottest core.
    pub(crate) core_limit_pct: f64,
    /// In the order in which to patch them: those with the most headroom first.
    pub(crate) hosts: Vec<HostForecast>,
    /// How many hosts with more headroom were left off the start of `hosts`.
    pub(crate) omitted_hosts: usize,
    pub(crate) capacity: Vec<Capacity>,
    /// Hosts for which there is no forecast, by reason.
    pub(crate) refused: Vec<Refusal>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct HostForecast {
    pub(crate) host: String,
    pub(crate) instance_type: Option<String>,
    pub(crate) cpu: Peak,
    pub(crate) hottest_core: Option<Peak>,
    /// The forecast of either passes its limit.
    pub(crate) out_of_headroom: bool,
}

/// Percent busy at the daily peak. A forecast past 100 is demand that cannot be met.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Peak {
    pub(crate) now_pct: f64,
    pub(crate) forecast_pct: f64,
    /// The 95% interval of `forecast_pct`.
    pub(crate) interval_pct: [f64; 2],
}

/// What one instance type needs once all of it is patched.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Capacity {
    pub(crate) instance_type: Option<String>,
    pub(crate) hosts: usize,
    /// The change in CPU for the same work.
    pub(crate) cpu_change_pct: f64,
    /// To keep the average host under the CPU limit at its peak, with load spread evenly.
    pub(crate) extra_hosts: u32,
    /// To get back all the headroom that there was.
    pub(crate) extra_hosts_to_restore: u32,
    /// Of one host, where `[prices]` in the collector's file gives it.
    pub(crate) price_per_hour: Option<f64>,
    /// Of `extra_hosts`, for 730 hours.
    pub(crate) extra_cost_per_month: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Refusal {
    pub(crate) instance_type: Option<String>,
    pub(crate) hosts: Vec<String>,
    pub(crate) reason: String,
}

/// Something to do, and the measurement that calls for it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Advice {
    pub(crate) kind: AdviceKind,
    pub(crate) cohort: BTreeMap<String, String>,
    /// Those of the hosts looked at on which it was measured.
    pub(crate) hosts: Vec<String>,
    pub(crate) measurement: String,
    pub(crate) text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AdviceKind {
    SpreadInterrupts,
    ScaleOut,
    EnablePcid,
    UpgradeKernel,
    LeaveXenPv,
    ChangeInstanceType,
    CheckDiskDriver,
    RaiseMtu,
    AddNicQueues,
    BatchRequests,
    ReduceLockContention,
    HugePages,
    DiagnoseWithNopti,
}

/// Which hosts are still exposed to what, and which have stopped saying.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Coverage {
    /// Hosts in service.
    pub(crate) hosts: usize,
    /// Those to which some host is exposed, the most widespread first.
    pub(crate) flaws: Vec<Flaw>,
    /// Hosts that have missed six reports. They count above by their last word.
    pub(crate) silent: HostList,
    /// Hosts whose kernel does not say what it is vulnerable to.
    pub(crate) unreported: HostList,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Flaw {
    /// As the kernel names it, such as `meltdown`.
    pub(crate) name: String,
    pub(crate) vulnerable: HostList,
    pub(crate) partial: HostList,
    pub(crate) unknown: HostList,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct HostList {
    pub(crate) count: usize,
    /// The first 1,000.
    pub(crate) names: Vec<String>,
}
