//! Noticing each change of the gate's answer, for the timeline and for the tools that subscribe.

use chrono::{DateTime, Utc};
use patchwatch_store::{Labels, RolloutRow};
use serde::{Deserialize, Serialize};

use super::finding::Finding;
use super::route::{EventType, Route};
use super::scoped::ScopedFinding;
use crate::Result;
use crate::journal::EntryKind;
use crate::links::rollout_url;
use crate::rollouts::decisions::restore_if_spread;
use crate::rollouts::{self, Judgement, Standing};
use crate::service::{Backlog, Service};

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "gate.changed")]
pub(crate) struct GateMessage {
    timestamp: DateTime<Utc>,
    pub(crate) data: GateChange,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GateChange {
    pub(crate) rollout: String,
    /// Null for a rollout's first answer.
    previous: Option<String>,
    #[serde(flatten)]
    pub(crate) standing: Standing,
    pub(crate) url: String,
}

pub(crate) async fn watch_gates(service: &Service) -> Result<Backlog> {
    let store = &service.store;
    for (id, _) in store.watched_rollout_names().await? {
        let Some(row) = store.rollout(&id).await?.filter(|row| row.judged_at.is_some()) else {
            continue;
        };
        if Judgement::of(&row).historical {
            continue;
        }
        let row = rollouts::current(service, row).await?;
        restore_if_spread(store, &row).await?;
        if row.dismissed.is_some() {
            continue;
        }
        let judgement = Judgement::of(&row);
        let standing = match judgement.is_in_progress(&row) {
            true => rollouts::fresh_standing(service, &row).await?,
            false => rollouts::standing(service, &row).await?,
        };
        if row.announced != Some(standing.decision.to_string()) {
            announce(service, &row, &judgement, standing).await?;
        }
    }
    Ok(Backlog::Empty)
}

async fn announce(
    service: &Service,
    row: &RolloutRow,
    judgement: &Judgement,
    standing: Standing,
) -> Result<()> {
    let store = &service.store;
    let hosts =
        Vec::from_iter(judgement.impacts.iter().flat_map(|impact| &impact.patched_hosts).cloned());
    let about = Finding { rollout: Some(row.id.clone()), ..Finding::default() };
    let scoped = ScopedFinding::new(store.labels_of(&hosts, &Labels::new()).await?, about);
    let mut webhooks = store.webhooks(None, i64::MAX).await?;
    webhooks.retain(|webhook| {
        let wants =
            |route: Route| route.hears(EventType::Gate) && scoped.some_host_has(&route.selector);
        !webhook.disabled
            && !judgement.simulated
            && Route::deserialize(&webhook.settings.route).is_ok_and(wants)
    });
    let entry = EntryKind::Gate.entry(&row.id, None, standing.in_words());
    let (decision, url) = (
        standing.decision.to_string(),
        format!("{}{}", service.settings.public_url, rollout_url(&row.id)),
    );
    let data =
        GateChange { rollout: row.id.clone(), previous: row.announced.clone(), standing, url };
    let body = serde_json::to_string(&GateMessage { timestamp: Utc::now(), data })?;
    let ids = Vec::from_iter(webhooks.iter().map(|webhook| webhook.id));
    Ok(store.announce_gate((row.announced.as_deref(), &decision), entry, (&ids, &body)).await?)
}
