//! All that happened in one rollout, in order: waves, the gate's changes, alerts and decisions.

use chrono::{DateTime, Utc};
use patchwatch_analysis::words::{count, some_of};
use patchwatch_store::{EntryRow, NewEntry, time_of};
use patchwatch_summary::MINUTE;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::exposure::Exposure;
use super::judge::find;
use crate::{Result, Service};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = TimelineEntry)]
pub struct Entry {
    pub time: DateTime<Utc>,
    /// `wave`, `rollback`, `gate`, `alert`, `resolved`, `accepted`, `withdrawn`, `dismissed`,
    /// `restored`, `marked`, `unmarked`, `silenced` or `note`. Later releases may add more.
    pub kind: String,
    /// The name of the token that did it. Null for what the collector saw.
    pub by: Option<String>,
    pub text: String,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum EntryKind {
    Wave,
    Rollback,
    Gate,
    Alert,
    Resolved,
    Accepted,
    Withdrawn,
    Dismissed,
    Restored,
    Marked,
    Unmarked,
    Silenced,
    Note,
}

/// Of alerts, and of the gate's changes. What people did is always listed.
const MOST_LISTED: i64 = 500;
const MOST_WAVES: i64 = 12;

impl EntryKind {
    pub(crate) fn entry<'a>(
        self,
        rollout: &'a str,
        actor: Option<&'a str>,
        text: String,
    ) -> NewEntry<'a> {
        NewEntry { rollout, kind: self.into(), actor, text }
    }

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

/// Splits hosts that are in time order. A wave ends at a pause that is long beside the whole rollout.
pub fn waves<T>(hosts: &[T], time: fn(&T) -> i64) -> impl Iterator<Item = &[T]> {
    let length =
        hosts.last().zip(hosts.first()).map_or(0, |(last, first)| time(last) - time(first));
    let pause = (length / MOST_WAVES).max(5 * MINUTE);
    hosts.chunk_by(move |earlier, later| time(later) - time(earlier) <= pause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_patched_one_after_another_are_one_wave() {
        let times = [0, 2, 4, 6, 300, 303, 306, 900].map(|minute| minute * MINUTE);
        assert_eq!(waves(&times, |time| *time).map(<[_]>::len).collect::<Vec<_>>(), [4, 3, 1]);
    }
}
