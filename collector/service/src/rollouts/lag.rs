//! What hosts have sent since a judgement began.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use patchwatch_store::HostRow;

use super::judgement::Judgement;

/// A host may send this many reports more than its interval accounts for, as after a retry.
const SLACK: i64 = 3;

pub(super) struct Lag {
    pub(super) age: TimeDelta,
    pub(super) reports: i64,
    /// Hosts that sent more than they measured in that time, and so reports of an earlier time.
    pub(super) backlogged: Vec<String>,
}

impl Lag {
    pub(super) fn of(judgement: &Judgement, hosts: &[HostRow]) -> Self {
        let age = Utc::now() - judgement.began_at.unwrap_or_default();
        let (read, mut lag) = (
            BTreeMap::from_iter(judgement.read.iter().copied()),
            Self { age, reports: 0, backlogged: Vec::new() },
        );
        for host in hosts {
            let since = read.get(&host.id).map_or(0, |then| host.reports - then);
            lag.reports += since;
            if since > age.num_milliseconds() / i64::from(host.interval_ms) + SLACK {
                lag.backlogged.push(host.name.clone());
            }
        }
        lag
    }
}
