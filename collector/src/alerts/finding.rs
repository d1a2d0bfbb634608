//! What an alert says, in the API and in webhooks.

use chrono::{DateTime, Utc};
use patchwatch_store::{AlertRow, Labels};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::patches::Change;

/// The body of a webhook.
#[derive(Serialize)]
pub(super) struct Message {
    pub(super) r#type: &'static str,
    pub(super) timestamp: DateTime<Utc>,
    pub(super) data: Alert,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Alert {
    pub(crate) id: i64,
    state: AlertState,
    #[serde(flatten)]
    pub(super) finding: Finding,
    started_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
    resolved_at: Option<DateTime<Utc>>,
    /// Why it resolved.
    resolution: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AlertState {
    Firing,
    Resolved,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(super) struct Finding {
    pub(super) kind: Kind,
    /// One sentence for a person.
    pub(super) summary: String,
    #[schema(value_type = BTreeMap<String, String>)]
    pub(super) cohort: Labels,
    pub(super) instance_type: Option<String>,
    /// The rollout that is the cause, or for a step, the one that reached its hosts near it.
    pub(super) rollout: Option<String>,
    pub(super) metric: String,
    pub(super) stream: Option<String>,
    pub(super) unit: Option<String>,
    pub(super) before: Option<f64>,
    pub(super) after: Option<f64>,
    pub(super) change_pct: f64,
    /// The 95% interval, for a regression.
    pub(super) interval_pct: Option<[f64; 2]>,
    /// When the first host stepped, or the rollout began.
    pub(super) since: DateTime<Utc>,
    /// The first 100.
    pub(super) hosts: Vec<String>,
    pub(super) host_count: usize,
    pub(super) fingerprint_changes: Vec<Change>,
    pub(super) evidence: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = AlertKind)]
pub(super) enum Kind {
    /// A large lasting rise on some hosts.
    #[default]
    Step,
    /// Much of a cohort stepped together with no patch event: a candidate hypervisor patch.
    FleetChange,
    /// A rollout's verdict.
    Regression,
}

const HOSTS_LISTED: usize = 100;

impl Finding {
    pub(super) fn key(&self) -> String {
        key(&self.cohort, self.rollout.as_deref())
    }

    pub(super) fn with_hosts(self, mut hosts: Vec<String>) -> Self {
        let host_count = hosts.len();
        hosts.truncate(HOSTS_LISTED);
        Self { hosts, host_count, ..self }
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
        let (size, told_size) = (self.change_pct.abs(), told.change_pct.abs());
        self.kind as u8 > told.kind as u8
            || self.rollout != told.rollout
            || self.host_count >= 2 * told.host_count.max(1)
            || size >= 1.5 * told_size && size >= told_size + 2.0
    }

    /// "latency_p50 of redis +52.0% (100 -> 152 us)".
    pub(super) fn change_in_words(&self) -> String {
        let stream = self.stream.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
        let levels = self.before.zip(self.after).map(|(before, after)| {
            let digits = if before.min(after) >= 100.0 { 0 } else { 2 };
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
        let AlertRow { id, started_at, updated_at, resolved_at, resolution, .. } = row;
        let state = if resolved_at.is_some() { AlertState::Resolved } else { AlertState::Firing };
        let finding = serde_json::from_value(row.finding)?;
        Ok(Self { id, state, finding, started_at, updated_at, resolved_at, resolution })
    }
}
