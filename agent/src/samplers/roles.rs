//! The host's `role` and `cluster` labels, from what its databases show or tell a probe.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use patchwatch_proto::{Unavailable, limits};

use super::{HostSample, Sampler};
use crate::text;

/// What one database says of its replication. Whatever is not known is absent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Replication {
    pub(super) role: Option<Role>,
    pub(super) cluster: Option<String>,
    pub(super) replicas: Vec<Replica>,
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
    /// Databases may show a replica's machine by a name, so one connection goes by its port alone.
    ClientPort(u16),
    Machine(IpAddr),
}

/// Runs last. A database that is down keeps its role, or every restart would be a switchover.
#[derive(Default)]
pub(super) struct Roles {
    roles: BTreeMap<String, Role>,
    clusters: BTreeMap<String, String>,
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
        for (name, Replication { role, cluster, .. }) in std::mem::take(&mut sample.replication) {
            if self.roles.len() < limits::ENTRIES || self.roles.contains_key(&name) {
                self.roles.extend(role.map(|role| (name.clone(), role)));
                self.clusters.extend(cluster.map(|cluster| (name, cluster)));
            }
        }
        // Where databases differ, a change in any of them is a change of the host's role.
        let each: Vec<_> =
            self.roles.iter().map(|(name, role)| format!("{name}:{}", role.as_str())).collect();
        let role = only(self.roles.values()).map_or(each.join("+"), |role| role.as_str().into());
        let found = [
            ("role", role),
            ("cluster", only(self.clusters.values()).cloned().unwrap_or_default()),
        ];
        for (label, value) in found.into_iter().filter(|(_, value)| !value.is_empty()) {
            if sample.host.labels.len() < limits::LABELS {
                sample.host.labels.entry(label.into()).or_insert_with(|| text::name(&value));
            }
        }
        Ok(())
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
