//! The host's `role` and `cluster` labels, and how its replicas keep up, from what its databases show or tell a probe.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use patchwatch_proto::{Database, HAS_REPLICAS, NEEDED_STANDBYS, Unavailable, limits};

use super::{HostSample, Sampler};
use crate::text;

/// What one database says of its replication. Whatever is not known is absent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Replication {
    pub(super) role: Option<Role>,
    /// What all members share, and what people call them. Two clusters may have one name.
    pub(super) cluster: Option<String>,
    pub(super) cluster_name: Option<String>,
    pub(super) replicas: Vec<Replica>,
    /// On a primary: the names of the standbys without which its commits would wait.
    pub(super) needed_standbys: Vec<String>,
    /// On a replica: whether it receives and applies changes, and how far behind it is.
    pub(super) is_running: Option<bool>,
    pub(super) lag_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// It takes writes, with or without replicas.
    Primary,
    Replica,
    Arbiter,
}

/// Connections that are a replica's, and no client's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Replica {
    /// One connection, identified by its client port alone, since a database may show the replica's host by name.
    ClientPort(u16),
    Machine(IpAddr),
}

/// Runs last. A database that is down keeps its role, or every restart would be a switchover.
#[derive(Default)]
pub(super) struct Roles {
    roles: BTreeMap<String, Role>,
    clusters: BTreeMap<String, String>,
    cluster_names: BTreeMap<String, String>,
    has_had_replicas: bool,
}

impl Role {
    fn as_str(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::Replica => "replica",
            Self::Arbiter => "arbiter",
        }
    }
}

impl Sampler for Roles {
    fn name(&self) -> &str {
        "roles"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let mut needed = Vec::new();
        for (name, mut found) in std::mem::take(&mut sample.replication) {
            report_progress(&mut sample.measurements.databases, &name, &found);
            self.has_had_replicas |= !found.replicas.is_empty();
            needed.append(&mut found.needed_standbys);
            let Replication { role, cluster, cluster_name, .. } = found;
            if self.roles.len() < limits::ENTRIES || self.roles.contains_key(&name) {
                self.roles.extend(role.map(|role| (name.clone(), role)));
                self.cluster_names.extend(cluster_name.map(|called| (name.clone(), called)));
                self.clusters.extend(cluster.map(|cluster| (name, cluster)));
            }
        }
        let context = &mut sample.host.context;
        context.extend(self.has_had_replicas.then(|| (HAS_REPLICAS.into(), "yes".into())));
        if !needed.is_empty() {
            context.insert(NEEDED_STANDBYS.into(), text::name(&needed.join(",")));
        }
        // If the databases have different roles, the host's role lists them all, so it changes when any of them does.
        let each: Vec<_> =
            self.roles.iter().map(|(name, role)| format!("{name}:{}", role.as_str())).collect();
        let role = only(self.roles.values()).map_or(each.join("+"), |role| role.as_str().into());
        let found = [
            ("role", role),
            ("cluster", only(self.clusters.values()).cloned().unwrap_or_default()),
            ("cluster_name", only(self.cluster_names.values()).cloned().unwrap_or_default()),
        ];
        for (label, value) in found.into_iter().filter(|(_, value)| !value.is_empty()) {
            if sample.host.labels.len() < limits::LABELS {
                sample.host.labels.entry(label.into()).or_insert_with(|| text::name(&value));
            }
        }
        Ok(())
    }
}

/// A database that only a probe knows gets an entry of its own.
fn report_progress(databases: &mut Vec<Database>, name: &str, found: &Replication) {
    if found.is_running.is_none() && found.lag_ms.is_none() {
        return;
    }
    if databases.iter().all(|one| one.name != name) && databases.len() < limits::DATABASES {
        databases.push(Database { name: name.into(), ..Database::default() });
    }
    if let Some(own) = databases.iter_mut().find(|one| one.name == name) {
        let lag_ms = found.lag_ms.filter(|lag| *lag < 1e15).map(|lag| lag.max(0.0));
        (own.replicating, own.replication_lag_ms) = (found.is_running, lag_ms);
    }
}

/// The value, if all are the same.
fn only<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut distinct: BTreeSet<_> = values.collect();
    distinct.pop_first().filter(|_| distinct.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_wins_and_a_database_that_is_down_keeps_its_role() {
        let mut roles = Roles::default();
        let mut role = |found: &[(&str, Role)], label: Option<&str>| {
            let mut sample = HostSample::default();
            sample.host.labels.extend(label.map(|label| ("role".into(), label.into())));
            sample.replication.extend(found.iter().map(|&(name, role)| {
                (name.into(), Replication { role: Some(role), ..Replication::default() })
            }));
            roles.sample(&mut sample).unwrap();
            sample.host.labels.remove("role")
        };
        assert_eq!(role(&[], None), None);
        assert_eq!(role(&[("a", Role::Replica)], Some("standby")).unwrap(), "standby");
        assert_eq!(role(&[], None).unwrap(), "replica");
        assert_eq!(role(&[("b", Role::Primary)], None).unwrap(), "a:replica+b:primary");
    }
}
