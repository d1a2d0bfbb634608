//! Which machine in node_exporter's series, and which host of the collector's, a target is.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use patchwatch_proto::check_name;
use patchwatch_store::Labels;

use crate::promql::{HOST_LABELS, without_port};

/// The label in which a machine gives its own name.
const NODE_NAME: &str = "nodename";

/// The machines that have a `node_uname_info`.
pub(super) struct Machines<'a> {
    /// The label that tells them apart in all of node_exporter's series.
    pub(super) label: &'a str,
    /// By each name that only one of them has.
    by_name: BTreeMap<&'a str, Option<Machine<'a>>>,
    /// The first parts that targets in several domains have, as production and staging do.
    shared: BTreeSet<&'a str>,
    /// The machines that several targets lead to, as an address and a name do.
    aliased: BTreeSet<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Machine<'a> {
    /// Its value of [`Machines::label`], without a port.
    pub(super) id: &'a str,
    node_name: Option<&'a str>,
}

impl<'a> Machines<'a> {
    /// `host_label` is the one that names targets, which these series may have too.
    pub(super) fn new(
        series: &'a [Labels],
        host_label: &'a str,
        targets: &'a BTreeSet<String>,
    ) -> Self {
        let is_on_all = |label: &&str| series.iter().all(|labels| labels.contains_key(*label));
        // In Kubernetes, `instance` is often a pod's address, which a reboot changes.
        let label =
            [host_label].into_iter().chain(HOST_LABELS).find(is_on_all).unwrap_or("instance");
        let mut by_name = BTreeMap::new();
        for labels in series {
            let value = |label: &str| labels.get(label).map(|value| without_port(value));
            let Some(id) = value(label) else { continue };
            let machine = Machine {
                id,
                node_name: value(NODE_NAME).filter(|name| check_name("", name).is_ok()),
            };
            let names = [host_label, NODE_NAME].into_iter().chain(HOST_LABELS).filter_map(value);
            for name in names.flat_map(|name| [name, first_part(name)]) {
                let known: &mut Option<Machine> = by_name.entry(name).or_insert(Some(machine));
                known.take_if(|other| other.id != id);
            }
        }
        let in_domains = targets.iter().filter(|target| first_part(target) != *target);
        let shared = repeated(in_domains.map(|target| first_part(target)));
        let machines = Self { label, by_name, shared, aliased: BTreeSet::new() };
        let aliased = repeated(targets.iter().filter_map(|target| Some(machines.find(target)?.id)));
        Self { aliased, ..machines }
    }

    /// A target without its domain, unless that alone tells it from another.
    fn short<'t>(&self, target: &'t str) -> &'t str {
        Some(first_part(target)).filter(|short| !self.shared.contains(short)).unwrap_or(target)
    }

    pub(super) fn find(&self, target: &str) -> Option<Machine<'a>> {
        *[target, self.short(target)].iter().find_map(|name| self.by_name.get(name))?
    }

    /// What the machine calls itself, unless others have that name too.
    pub(super) fn node_name(&self, target: &str) -> Option<&'a str> {
        self.find(target)?.node_name.filter(|name| self.find(name).is_some())
    }

    /// A host that there is, or else the name for a new one. An address gives way to a machine's own name.
    pub(super) fn host_name(&self, target: &str, hosts: &BTreeSet<String>) -> String {
        let node_name = self.node_name(target);
        let known = [Some(target), node_name, Some(self.short(target))]
            .into_iter()
            .flatten()
            .find(|name| hosts.contains(*name));
        let is_aliased = self.find(target).is_some_and(|one| self.aliased.contains(one.id));
        known.or(node_name.filter(|_| is_address(target) || is_aliased)).unwrap_or(target).into()
    }
}

fn repeated<'a>(names: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::new();
    names.filter(|name| !seen.insert(*name)).collect()
}

fn is_address(name: &str) -> bool {
    name.parse::<IpAddr>().is_ok()
}

/// A name without its domain.
fn first_part(name: &str) -> &str {
    name.split_once('.').filter(|_| !is_address(name)).map_or(name, |(first, _)| first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_found_by_address_name_or_domain_and_a_shared_name_finds_nothing() {
        let node = |(instance, name): (&str, &str)| {
            Labels::from([("instance".into(), instance.into()), (NODE_NAME.into(), name.into())])
        };
        let series = [
            ("10.0.0.1:9100", "db-1"),
            ("db-2.eu:9100", "localhost"),
            ("db-2.us:9100", "localhost"),
        ]
        .map(node);
        let targets = ["10.0.0.1", "db-1.internal", "db-2.us", "db-2", "10.0.0.9"];
        let all = targets.into_iter().chain(["db-3.prod", "db-3.test"]).map(String::from).collect();
        let machines = Machines::new(&series, "server", &all);
        assert_eq!(machines.host_name("db-3.test", &["db-3".into()].into()), "db-3.test");
        assert_eq!(
            targets.map(|target| machines.find(target).map(|one| one.id)),
            [Some("10.0.0.1"), Some("10.0.0.1"), Some("db-2.us"), None, None]
        );
        assert_eq!(
            targets.map(|target| machines.host_name(target, &BTreeSet::new())),
            ["db-1", "db-1", "db-2.us", "db-2", "10.0.0.9"]
        );
        assert_eq!(machines.host_name("db-1.internal", &["db-1".into()].into()), "db-1");
    }
}
