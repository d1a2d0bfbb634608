//! Which hosts are still vulnerable to what, and which have gone silent.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_proto::MitigationState;
use patchwatch_store::{HostFilter, Labels, Store};

use super::{Coverage, Flaw, HostList};
use crate::fleet::{is_silent, is_simulated};

const NAMES_LISTED: usize = 1000;

/// Of the hosts in service with all of `labels`. Simulated hosts count only if those ask for them.
pub(crate) async fn coverage(store: &Store, labels: &Labels) -> anyhow::Result<Coverage> {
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
