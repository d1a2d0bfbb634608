//! What an alert says, in the API and in webhooks.

use chrono::{DateTime, Utc};
use clap::ValueEnum;
use patchwatch_store::{AlertRow, Labels};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::patches::Change;

/// The body of a signed webhook, from which the other formats are made.
#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) r#type: Event,
    pub(crate) timestamp: DateTime<Utc>,
    pub(crate) data: Alert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Event {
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
pub(crate) struct Alert {
    pub(crate) id: i64,
    pub(crate) state: AlertState,
    #[serde(flatten)]
    pub(crate) finding: Finding,
    pub(crate) started_at: DateTime<Utc>,
    pub(crate) updated_at: DateTime<Utc>,
    /// When the silences that hold it back end.
    pub(crate) silenced_until: Option<DateTime<Utc>>,
    pub(crate) resolved_at: Option<DateTime<Utc>>,
    /// Why it resolved.
    pub(crate) resolution: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AlertState {
    Firing,
    Resolved,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Finding {
    pub(crate) kind: Kind,
    /// One sentence for a person.
    pub(crate) summary: String,
    #[schema(value_type = BTreeMap<String, String>)]
    pub(crate) cohort: Labels,
    /// The labels that all of its hosts share. With `simulated=true` it is sent nowhere.
    #[schema(value_type = BTreeMap<String, String>)]
    pub(crate) labels: Labels,
    pub(crate) instance_type: Option<String>,
    /// The rollout that is the cause, or for a step, the one that reached its hosts near it.
    pub(crate) rollout: Option<String>,
    pub(crate) metric: String,
    pub(crate) stream: Option<String>,
    pub(crate) unit: Option<String>,
    pub(crate) before: Option<f64>,
    pub(crate) after: Option<f64>,
    pub(crate) change_pct: f64,
    /// The 95% interval, for a regression.
    pub(crate) interval_pct: Option<[f64; 2]>,
    /// For a regression, a step on some of its hosts that is at least twice as large.
    pub(crate) step_pct: Option<f64>,
    /// When the first host stepped, or the rollout began.
    pub(crate) since: DateTime<Utc>,
    /// The first 100.
    pub(crate) hosts: Vec<String>,
    pub(crate) host_count: usize,
    pub(crate) fingerprint_changes: Vec<Change>,
    pub(crate) evidence: Vec<String>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, ValueEnum,
)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[schema(as = AlertKind)]
pub(crate) enum Kind {
    /// A large lasting rise on some hosts.
    #[default]
    Step,
    /// Much of a cohort stepped together with no patch event: a candidate hypervisor patch.
    FleetChange,
    /// A rollout's verdict.
    Regression,
}

pub(super) const HOSTS_LISTED: usize = 100;

impl Kind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::FleetChange => "fleet_change",
            Self::Regression => "regression",
        }
    }
}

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
        if steps.change_pct >= 2.0 * self.change_pct.abs() {
            self.step_pct = Some(steps.change_pct);
            self.summary += &format!(". {}", steps.summary);
        }
    }

    pub(super) fn may_stand(&self, at_most_pct: f64) -> bool {
        self.kind == Kind::Regression && at_most_pct > self.change_pct.abs() / 2.0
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
        self.kind as u8 > told.kind as u8
            || self.rollout != told.rollout
            || size >= 1.5 * told_size && size >= told_size + 2.0
    }

    pub(super) fn has_spread_since(&self, told: &Self) -> bool {
        self.host_count >= 2 * told.host_count.max(1)
    }

    /// "latency_p50 of redis +52.0% (100 -> 152 us)".
    pub(super) fn change_in_words(&self) -> String {
        let stream = self.stream.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
        let levels = self.before.zip(self.after).map(|(before, after)| {
            let digits = if before.min(after) >= 100.0 { 0 } else { 2 };
            // A latency in seconds would otherwise read as 0.00.
            let digits = digits + (-before.min(after).log10()).clamp(0.0, 9.0).ceil() as usize;
            let unit = self.unit.as_ref().map(|unit| format!(" {unit}")).unwrap_or_default();
            format!(" ({before:.digits$} -> {after:.digits$}{unit})")
        });
        format!("{}{stream} {:+.1}%{}", self.metric, self.change_pct, levels.unwrap_or_default())
    }
}

pub(super) fn key(cohort: &Labels, rollout: Option<&str>) -> String {
    serde_json::json!([rollout, cohort]).to_string()
}

impl TryFrom<AlertRow> for Alert {
    type Error = serde_json::Error;

    fn try_from(row: AlertRow) -> serde_json::Result<Self> {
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
        })
    }
}
