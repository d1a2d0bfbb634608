//! Explanations, forecasts and advice, as they are stored and served.

use std::collections::BTreeMap;

use patchwatch_analysis::FunctionCosts;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why one cohort's impact is what it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Explanation {
    pub cohort: BTreeMap<String, String>,
    /// All that the other fields hold, and what the patch changed, in sentences.
    pub text: Vec<String>,
    /// Settings and facts that are not part of the patch, but changed when the hosts were patched.
    pub context_changes: Vec<ContextChange>,
    /// Other metrics that clearly moved, the largest change first.
    pub moved: Vec<Moved>,
    pub syscall_cost: Option<SyscallCost>,
    pub separator: Option<Separator>,
    /// From kernel profiles. Null where there are too few, or nothing moved.
    pub functions: Option<FunctionCosts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ContextChange {
    pub name: String,
    pub before: String,
    pub after: String,
    /// How many of the hosts looked at changed so.
    pub hosts: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Moved {
    pub metric: String,
    pub unit: Option<String>,
    pub before: f64,
    pub after: f64,
    pub change_pct: f64,
}

/// How much of the time added to a request comes from slower syscalls.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SyscallCost {
    /// The metric whose change is being explained.
    pub metric: String,
    pub syscalls_per_request: f64,
    /// The change in the syscall benchmark.
    pub added_us_per_syscall: f64,
    /// The product of those two.
    pub explained_us: f64,
    /// The metric's change less `explained_us`. It can be negative.
    pub unexplained_us: f64,
}

/// The label or context fact that best tells hurt hosts from the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Separator {
    pub label: String,
    /// The worst hurt first.
    pub groups: Vec<SeparatorGroup>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Group)]
pub struct SeparatorGroup {
    pub value: String,
    pub hosts: usize,
    /// The median cost to its hosts: positive is worse, whatever the metric.
    pub cost_pct: f64,
}

/// What the patch would do to the hosts that do not have it yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Forecast {
    /// The rest in sentences. Empty when no host is left to patch.
    pub text: Vec<String>,
    /// A host is out of headroom past this CPU use at its daily peak.
    pub cpu_limit_pct: f64,
    /// Or past this on its hottest core.
    pub core_limit_pct: f64,
    /// In the order in which to patch them: those with the most headroom first.
    pub hosts: Vec<HostForecast>,
    /// How many hosts with more headroom were left off the start of `hosts`.
    pub omitted_hosts: usize,
    pub capacity: Vec<Capacity>,
    /// Hosts for which there is no forecast, by reason.
    pub refused: Vec<NoForecast>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct HostForecast {
    pub host: String,
    pub instance_type: Option<String>,
    pub cpu: Peak,
    pub hottest_core: Option<Peak>,
    /// With the load of a busier member of its cluster, which a switchover would give it.
    pub if_promoted: Option<Promotion>,
    /// One of these forecasts passes its limit.
    pub out_of_headroom: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Promotion {
    pub role: String,
    pub cpu: Peak,
    pub hottest_core: Option<Peak>,
}

/// Percent busy at the daily peak. A forecast past 100 is demand that cannot be met.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Peak {
    pub now_pct: f64,
    pub forecast_pct: f64,
    /// The 95% interval of `forecast_pct`.
    pub interval_pct: [f64; 2],
}

/// What one instance type needs once all of it is patched.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Capacity {
    pub instance_type: Option<String>,
    pub hosts: usize,
    /// The change in CPU for the same work.
    pub cpu_change_pct: f64,
    /// To keep the average host under the CPU limit at its peak, with load spread evenly.
    pub extra_hosts: u32,
    /// To get back all the headroom that there was.
    pub extra_hosts_to_restore: u32,
    /// Of one host, where `[prices]` in the collector's file gives it.
    pub price_per_hour: Option<f64>,
    /// Of `extra_hosts`, for 730 hours.
    pub extra_cost_per_month: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Refusal)]
pub struct NoForecast {
    pub instance_type: Option<String>,
    pub hosts: Vec<String>,
    pub reason: String,
}

/// Something to do, and the measurement that calls for it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    pub kind: AdviceKind,
    pub cohort: BTreeMap<String, String>,
    /// Those of the hosts looked at on which it was measured.
    pub hosts: Vec<String>,
    pub measurement: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AdviceKind {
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
