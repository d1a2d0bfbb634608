//! All that happened in one rollout, in order: waves, the gate's changes, alerts and decisions.

use chrono::{DateTime, Utc};
use patchwatch_analysis::waves;
use patchwatch_analysis::words::{count, some_of};
use patchwatch_store::{EntryRow, time_of};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::exposure::Exposure;
use super::judge::find;
use crate::journal::EntryKind;
use crate::{Result, Service};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = TimelineEntry)]
pub struct Entry {
    pub time: DateTime<Utc>,
    /// `wave`, `rollback`, `gate`, `alert`, `resolved`, `accepted`, `withdrawn`, `dismissed`,
    /// `restored`, `marked`, `unmarked`, `silenced`, `removed`, `note`, `waived`, `started`, `paused`,
    /// `resumed`, `permit`, `returned`, `released`, `stopped` or `finished`. Later releases may add more.
    pub kind: String,
    /// The name of the token that did it. Null for what the collector saw.
    pub by: Option<String>,
    pub text: String,
}

/// The most alerts that are listed, and the most entries by the collector itself. What people did is always listed.
const MOST_LISTED: i64 = 500;

impl EntryKind {
    fn seen(self, time: DateTime<Utc>, text: String) -> Entry {
        Entry { time, kind: <&str>::from(self).into(), by: None, text }
    }
}

/// Earliest first.
pub async fn timeline(service: &Service, id: &str) -> Result<Vec<Entry>> {
    let (store, rollout) = (&service.store, find(service, id).await?);
    let exposure = Exposure::load(store, &rollout).await?;
    let (mut patched, mut undone, mut entries) = (Vec::new(), Vec::new(), Vec::new());
    for host in &exposure.hosts {
        if let Some(reach) = exposure.reached.get(&host.id) {
            patched.push((reach.first.timestamp_millis(), &host.name));
            undone.extend(reach.rolled_back.then(|| (reach.last.timestamp_millis(), &host.name)));
        }
    }
    for (kind, verb, mut hosts) in
        [(EntryKind::Wave, "patched", patched), (EntryKind::Rollback, "rolled back", undone)]
    {
        hosts.sort_unstable();
        for wave in waves(&hosts, |(time, _)| *time) {
            let names = Vec::from_iter(wave.iter().map(|(_, name)| name));
            entries.push(kind.seen(
                time_of(wave[0].0),
                format!("{} {verb}: {}.", count(wave.len(), "host"), some_of(&names)),
            ));
        }
    }
    for alert in store.alerts_of(&rollout.id, MOST_LISTED).await? {
        let (id, summary) = (alert.id, alert.finding["summary"].as_str().unwrap_or_default());
        entries.push(
            EntryKind::Alert
                .seen(alert.started_at, format!("Alert {id} fired. At its latest: {summary}.")),
        );
        let resolved = alert.resolved_at.zip(alert.resolution);
        entries.extend(resolved.map(|(time, why)| {
            EntryKind::Resolved.seen(time, format!("Alert {id} resolved. {why}"))
        }));
    }
    let stored = store.journal(&rollout.id, MOST_LISTED).await?.into_iter();
    entries.extend(stored.map(|EntryRow { time, kind, actor, text }| Entry {
        time,
        kind,
        by: actor,
        text,
    }));
    entries.sort_by_key(|entry| entry.time);
    Ok(entries)
}
