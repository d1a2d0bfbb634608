//! What an alert says, in the API and in webhooks.

use chrono::{DateTime, Utc};
use patchwatch_analysis::words::metric_name;
use patchwatch_store::{AlertRow, Labels};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::patches::Change;
use crate::rollouts::Standing;

/// The body of a signed webhook, from which the other formats are made.
#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) r#type: MessageType,
    pub timestamp: DateTime<Utc>,
    pub data: Alert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum MessageType {
    #[serde(rename = "alert.firing")]
    Firing,
    #[serde(rename = "alert.updated")]
    Updated,
    #[serde(rename = "alert.resolved")]
    Resolved,
    #[serde(rename = "webhook.test")]
    Test,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Alert {
    pub id: i64,
    pub state: AlertState,
    #[serde(flatten)]
    pub finding: Finding,
    pub started_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    /// When the silences that hold it back end.
    pub silenced_until: Option<DateTime<Utc>>,
    pub resolved_at: Option<DateTime<Utc>>,
    /// Why it resolved.
    pub resolution: Option<String>,
    /// The dashboard's view of it.
    #[serde(default)]
    pub url: String,
    /// Where its rollout stands. Null without a rollout, and for a moment after a change of policy.
    #[serde(default)]
    pub gate: Option<Standing>,
    /// The first thing to do about it. Null once it has resolved.
    #[serde(default)]
    pub next_step: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertState {
    Firing,
    Resolved,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Finding {
    /// The gravest that holds.
    pub kind: AlertKind,
    /// The lesser kinds that hold too, for `failures`, `crash_loop` and `down`.
    pub also: Vec<AlertKind>,
    /// One sentence for a person.
    pub summary: String,
    #[schema(value_type = BTreeMap<String, String>)]
    pub cohort: Labels,
    /// The labels that all of its hosts share. With `simulated=true` it is sent nowhere.
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    pub instance_type: Option<String>,
    /// The rollout that is the cause, or for a step, the one that reached its hosts near it.
    pub rollout: Option<String>,
    pub metric: String,
    pub stream: Option<String>,
    pub unit: Option<String>,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub change_pct: f64,
    /// The 95% interval, for a regression.
    pub interval_pct: Option<[f64; 2]>,
    /// For a regression, a step on some of its hosts that is at least twice as large.
    pub step_pct: Option<f64>,
    /// When the first host stepped, or the rollout began.
    pub since: DateTime<Utc>,
    /// The first 100.
    pub hosts: Vec<String>,
    pub host_count: usize,
    pub fingerprint_changes: Vec<Change>,
    pub evidence: Vec<String>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::EnumMessage,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    /// A large lasting rise on some hosts.
    #[default]
    Step,
    /// Much of a cohort stepped together with no patch event: a candidate hypervisor patch.
    FleetChange,
    /// A started rollout makes no progress, or will miss its deadline.
    Stuck,
    /// A rollout's verdict.
    Regression,
    /// Errors and timeouts rose on a rollout's hosts.
    Failures,
    /// A rollout's hosts, or their databases, keep restarting.
    CrashLoop,
    /// A rollout's hosts or their databases, or members of a cluster, did not come back.
    Down,
}

impl AlertKind {
    pub(super) fn is_health(self) -> bool {
        matches!(self, Self::Failures | Self::CrashLoop | Self::Down)
    }
}

pub(super) const HOSTS_LISTED: usize = 100;

impl Finding {
    pub(super) fn key(&self) -> String {
        key(&self.cohort, self.rollout.as_deref())
    }

    pub(super) fn with_hosts(self, hosts: Vec<String>) -> Self {
        Self { host_count: hosts.len(), hosts, ..self }
    }

    pub(super) fn size_pct(&self) -> f64 {
        self.change_pct.abs().max(self.step_pct.unwrap_or_default())
    }

    /// A verdict says more than the steps behind it, but must not hide one that is far larger.
    pub(super) fn take_in(&mut self, steps: &Self) {
        if self.kind.is_health() {
            self.absorb(steps);
        } else if steps.change_pct >= 2.0 * self.change_pct.abs() {
            self.step_pct = Some(steps.change_pct);
            self.summary += &format!(". {}", steps.summary);
        }
    }

    /// Adds a lesser finding of the same cohort and cause, so that routes for it still match.
    pub(super) fn absorb(&mut self, lesser: &Self) {
        self.also.push(lesser.kind);
        self.also.extend(&lesser.also);
        self.evidence.push(format!("{}.", lesser.summary));
        self.hosts.extend_from_slice(&lesser.hosts);
        self.hosts.sort();
        self.hosts.dedup();
        self.host_count = self.hosts.len();
    }

    pub(super) fn may_stand(&self, at_most_pct: f64) -> bool {
        self.kind == AlertKind::Regression && at_most_pct > self.change_pct.abs() / 2.0
    }

    /// Whether this gives a cause to `old`, which had none.
    pub(super) fn explains(&self, old: &Self) -> bool {
        let shares_hosts = self.hosts.iter().any(|host| old.hosts.contains(host));
        old.rollout.is_none() && self.cohort == old.cohort && shares_hosts
    }

    /// Whether receivers that last heard `told` should hear this: it has a cause or firmer
    /// grounds, or it is materially worse.
    pub(super) fn is_news_after(&self, told: &Self) -> bool {
        let (size, told_size) = (self.size_pct(), told.size_pct());
        let is_worse = size >= 1.5 * told_size && size >= told_size + 2.0;
        // A count of restarts grows for as long as the loop runs.
        let has_grown = is_worse && self.kind != AlertKind::CrashLoop;
        self.kind as u8 > told.kind as u8 || self.rollout != told.rollout || has_grown
    }

    pub(super) fn has_spread_since(&self, told: &Self) -> bool {
        self.host_count >= 2 * told.host_count.max(1)
    }

    /// "median latency of redis is up 52.0%, from 100 to 152 us".
    pub(super) fn change_in_words(&self) -> String {
        let levels = self.before.zip(self.after).map(|(before, after)| {
            let digits = if before.min(after) >= 100.0 { 0 } else { 2 };
            // A latency in seconds would otherwise read as 0.00.
            let digits = digits + (-before.min(after).log10()).clamp(0.0, 9.0).ceil() as usize;
            let unit = self.unit.as_ref().map(|unit| format!(" {unit}")).unwrap_or_default();
            format!(", from {before:.digits$} to {after:.digits$}{unit}")
        });
        format!(
            "{} is {} {:.1}%{}",
            metric_name(&self.metric, self.stream.as_deref()),
            if self.change_pct < 0.0 { "down" } else { "up" },
            self.change_pct.abs(),
            levels.unwrap_or_default()
        )
    }
}

pub(super) fn key(cohort: &Labels, rollout: Option<&str>) -> String {
    serde_json::json!([rollout, cohort]).to_string()
}

impl Alert {
    pub(crate) fn of(row: AlertRow) -> crate::Result<Self> {
        let AlertRow {
            id, started_at, updated_at, silenced_until, resolved_at, resolution, ..
        } = row;
        let state = if resolved_at.is_some() { AlertState::Resolved } else { AlertState::Firing };
        let finding = serde_json::from_value(row.finding)?;
        Ok(Self {
            id,
            state,
            finding,
            started_at,
            updated_at,
            silenced_until,
            resolved_at,
            resolution,
            url: String::new(),
            gate: None,
            next_step: None,
        })
    }
}

/// What the evidence says of one cohort and cause.
pub(super) enum Evidence {
    Firing(Box<Finding>),
    /// Not proven now. A verdict's alert keeps firing while the cost may still be half what it was.
    Undecided {
        at_most_pct: f64,
        /// The estimate now, if there is one.
        latest: Option<Box<Finding>>,
    },
    Over(String),
}
