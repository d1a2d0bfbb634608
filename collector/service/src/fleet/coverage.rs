//! Which hosts are still vulnerable to what, and which have gone silent.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_proto::MitigationState;
use patchwatch_store::{HostFilter, Labels};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::is_silent;
use crate::labels::is_simulated;
use crate::{Result, Service};

/// Which hosts are still exposed to which flaws, and which hosts have stopped reporting.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Coverage {
    /// Hosts in service.
    pub hosts: usize,
    /// The flaws to which some host is exposed, the most widespread first.
    pub flaws: Vec<Flaw>,
    /// Hosts that have missed six reports. They are counted in `flaws` according to their last report.
    pub silent: HostList,
    /// Hosts whose kernel does not say what it is vulnerable to.
    pub unreported: HostList,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Flaw {
    /// As the kernel names it, such as `meltdown`.
    pub name: String,
    pub vulnerable: HostList,
    pub partial: HostList,
    pub unknown: HostList,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct HostList {
    pub count: usize,
    /// The first 1,000.
    pub names: Vec<String>,
}

const NAMES_LISTED: usize = 1000;

/// Covers the hosts in service that have all of `labels`. Simulated hosts count only if `labels` asks for them.
pub async fn coverage(service: &Service, labels: &Labels) -> Result<Coverage> {
    let store = &service.store;
    let filter = HostFilter { labels: labels.clone(), ..HostFilter::default() };
    let mut hosts = store.hosts(&filter).await?;
    hosts.retain(|host| !host.retired && is_simulated(&host.labels) == is_simulated(labels));
    let ids: Vec<_> = hosts.iter().map(|host| host.id).collect();
    let sets = store.mitigation_texts(&ids).await?;
    let texts_of: BTreeMap<_, _> =
        sets.iter().flat_map(|(texts, ids)| ids.iter().map(move |id| (*id, texts))).collect();

    let mut coverage = Coverage { hosts: hosts.len(), ..Coverage::default() };
    let (mut flaws, now) = (BTreeMap::<&str, Flaw>::new(), Utc::now());
    for host in &hosts {
        if is_silent(host, now) {
            coverage.silent.add(&host.name);
        }
        let Some(texts) = texts_of.get(&host.id).filter(|texts| !texts.is_empty()) else {
            coverage.unreported.add(&host.name);
            continue;
        };
        for (name, text) in *texts {
            let list: fn(&mut Flaw) -> &mut HostList = match MitigationState::of(text) {
                MitigationState::Vulnerable => |flaw| &mut flaw.vulnerable,
                MitigationState::Partial => |flaw| &mut flaw.partial,
                MitigationState::Unknown => |flaw| &mut flaw.unknown,
                MitigationState::Mitigated | MitigationState::NotAffected => continue,
            };
            let new = || Flaw { name: name.clone(), ..Flaw::default() };
            list(flaws.entry(name).or_insert_with(new)).add(&host.name);
        }
    }
    coverage.flaws = flaws.into_values().collect();
    coverage.flaws.sort_by_key(|flaw| Reverse((flaw.vulnerable.count, flaw.partial.count)));
    Ok(coverage)
}

impl HostList {
    fn add(&mut self, name: &str) {
        self.count += 1;
        if self.names.len() < NAMES_LISTED {
            self.names.push(name.to_owned());
        }
    }
}
