//! What hosts have sent since a judgement began.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use patchwatch_store::{HostRow, Store};

use super::judgement::Judgement;
use crate::Result;

/// A host may send this many reports more than its interval accounts for, as after a retry.
const SLACK: i64 = 3;

pub(super) struct Lag {
    pub(super) age: TimeDelta,
    pub(super) reports: i64,
    /// Hosts that sent more than they measured in that time, and so reports of an earlier time.
    pub(super) backlogged: Vec<String>,
}

impl Lag {
    pub(super) async fn read(store: &Store, judgement: &Judgement) -> Result<Self> {
        let ids: Vec<_> = judgement.read.iter().map(|(host, _)| *host).collect();
        Ok(Self::of(judgement, &store.hosts_by_id(&ids).await?))
    }

    pub(super) fn of(judgement: &Judgement, hosts: &[HostRow]) -> Self {
        let age = Utc::now() - judgement.began_at.unwrap_or_default();
        let (read, mut lag) = (
            BTreeMap::from_iter(judgement.read.iter().copied()),
            Self { age, reports: 0, backlogged: Vec::new() },
        );
        for host in hosts {
            // An observer that was not read may since have sent its first report about a judged host.
            let is_new = !host.observes.is_empty() && Some(host.last_seen) > judgement.began_at;
            let since = read.get(&host.id).map_or(is_new.into(), |then| host.reports - then);
            lag.reports += since;
            if since > age.num_milliseconds() / i64::from(host.interval_ms) + SLACK {
                lag.backlogged.push(host.name.clone());
            }
        }
        lag
    }
}
