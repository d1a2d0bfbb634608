//! Matches a target to a machine in node_exporter's series, and to one of the collector's hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use patchwatch_proto::{check_name, is_local, without_port};
use patchwatch_store::Labels;

use super::labels::{HOST_LABELS, own_label};

/// The label in which a machine gives its own name.
pub const NODE_NAME: &str = "nodename";

/// The machines that have a `node_uname_info`.
pub struct Machines<'a> {
    /// The label that tells them apart in all of node_exporter's series.
    pub label: &'a str,
    host_label: &'a str,
    /// By each name that only one of them has.
    by_name: BTreeMap<&'a str, Option<Machine<'a>>>,
    /// For each machine's id, all the values of [`Self::label`] that it has had.
    addresses: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// Short names that occur in several domains, such as the `db1` of `db1.prod` and `db1.staging`.
    shared: BTreeSet<&'a str>,
    /// The machines that several targets lead to, as an address and a name do.
    aliased: BTreeSet<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Machine<'a> {
    /// One of its values of [`Machines::label`], without a port.
    pub id: &'a str,
    node_name: Option<&'a str>,
}

/// The node names that belong to one machine whose address changed, rather than to several machines running at once.
///
/// `seen` has the steps at which each series was there. At a change, the two addresses may be seen
/// together for `overlap` steps, though not at the `last` one.
pub fn moved<'a, T: Iterator<Item = i64>>(
    seen: impl Iterator<Item = (&'a Labels, T)>,
    label: &str,
    (overlap, last): (usize, i64),
) -> BTreeSet<String> {
    let mut names = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for (labels, times) in seen {
        if let Some((name, id)) = node_name(labels).zip(labels.get(label)) {
            names.entry(name).or_default().entry(without_port(id)).or_default().extend(times);
        }
    }
    names.retain(|name, ids| {
        let together = repeated(ids.values().flatten());
        !is_local(name)
            && ids.len() > 1
            && together.len() <= overlap * (ids.len() - 1)
            && !together.contains(&last)
    });
    names.into_keys().map(String::from).collect()
}

impl<'a> Machines<'a> {
    /// `host_label` is the one that names targets, which these series may have too.
    pub fn label_of<'s>(
        series: impl Iterator<Item = &'s Labels> + Clone,
        host_label: &str,
    ) -> &str {
        let is_on_all = |label: &&str| series.clone().all(|labels| labels.contains_key(*label));
        // In Kubernetes, `instance` is often a pod's address, which a reboot changes.
        [host_label].into_iter().chain(HOST_LABELS).find(is_on_all).unwrap_or("instance")
    }

    /// The node names that several addresses have.
    pub(crate) fn namesakes(series: &'a [Labels], label: &str) -> BTreeSet<&'a str> {
        let pair = |labels: &'a Labels| {
            node_name(labels).zip(labels.get(label).map(|id| without_port(id)))
        };
        repeated(
            BTreeSet::from_iter(series.iter().filter_map(pair)).into_iter().map(|(name, _)| name),
        )
    }

    pub fn new(
        series: impl Iterator<Item = &'a Labels> + Clone,
        host_label: &'a str,
        targets: &'a BTreeSet<String>,
        moved: &BTreeSet<String>,
    ) -> Self {
        let label = Self::label_of(series.clone(), host_label);
        let (mut by_name, mut first_ids) = (BTreeMap::new(), BTreeMap::new());
        let mut addresses = BTreeMap::<_, BTreeSet<_>>::new();
        for labels in series {
            let value = |label: &str| labels.get(label).map(|value| without_port(value));
            let (Some(address), node_name) = (value(label), node_name(labels)) else { continue };
            let id = match node_name.filter(|name| moved.contains(*name)) {
                Some(name) => *first_ids.entry(name).or_insert(address),
                None => address,
            };
            addresses.entry(id).or_default().insert(address);
            let names =
                [host_label].into_iter().chain(HOST_LABELS).filter_map(value).chain(node_name);
            for name in names.flat_map(|name| [name, first_part(name)]) {
                let known: &mut Option<Machine> =
                    by_name.entry(name).or_insert(Some(Machine { id, node_name }));
                known.take_if(|other| other.id != id);
            }
        }
        let in_domains = targets.iter().filter(|target| first_part(target) != *target);
        let shared = repeated(in_domains.map(|target| first_part(target)));
        let machines =
            Self { label, host_label, by_name, addresses, shared, aliased: BTreeSet::new() };
        let aliased = repeated(targets.iter().filter_map(|target| Some(machines.find(target)?.id)));
        Self { aliased, ..machines }
    }

    /// The id of the machine that a series is of.
    pub fn of(&self, labels: &Labels) -> Option<&'a str> {
        let value = |label: &str| labels.get(label).map(|value| without_port(value));
        let by_id = value(self.label).and_then(|id| self.addresses.get_key_value(id));
        let mut names =
            [self.label, self.host_label].into_iter().chain(HOST_LABELS).filter_map(value);
        by_id.map(|(id, _)| *id).or_else(|| names.find_map(|name| Some(self.find(name)?.id)))
    }

    pub(crate) fn addresses(&self, id: &str) -> impl Iterator<Item = &'a str> {
        self.addresses.get(id).into_iter().flatten().copied()
    }

    /// Whether other targets lead to the same machine.
    pub fn is_aliased(&self, target: &str) -> bool {
        self.find(target).is_some_and(|one| self.aliased.contains(one.id))
    }

    /// A target without its domain, unless that alone tells it from another.
    fn short<'t>(&self, target: &'t str) -> &'t str {
        Some(first_part(target)).filter(|short| !self.shared.contains(short)).unwrap_or(target)
    }

    pub fn find(&self, target: &str) -> Option<Machine<'a>> {
        *[target, self.short(target)].iter().find_map(|name| self.by_name.get(name))?
    }

    /// What the machine calls itself, unless others have that name too.
    pub fn node_name(&self, target: &str) -> Option<&'a str> {
        self.find(target)?.node_name.filter(|name| self.find(name).is_some())
    }

    /// The name of the existing host for a target, or else a name for a new host. A machine's own
    /// name is preferred to an IP address.
    pub fn host_name(&self, target: &str, hosts: &BTreeSet<String>) -> String {
        let node_name = self.node_name(target);
        let known = [Some(target), node_name, Some(self.short(target))]
            .into_iter()
            .flatten()
            .find(|name| hosts.contains(*name));
        known
            .or(node_name.filter(|_| is_address(target) || self.is_aliased(target)))
            .unwrap_or(target)
            .into()
    }
}

fn node_name(labels: &Labels) -> Option<&str> {
    own_label(labels, NODE_NAME).filter(|name| check_name("", name).is_ok())
}

fn repeated<T: Ord + Copy>(names: impl Iterator<Item = T>) -> BTreeSet<T> {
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
        let machines = Machines::new(series.iter(), "server", &all, &BTreeSet::new());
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

    #[test]
    fn a_machine_that_changed_its_address_is_one_and_namesakes_are_two() {
        let node = |instance: &str| {
            Labels::from([("instance".into(), instance.into()), (NODE_NAME.into(), "db".into())])
        };
        let series = [node("10.0.0.1"), node("10.0.0.2")];
        for (second, is_one) in [(5..10, true), (4..10, true), (0..10, false)] {
            let names = moved(series.iter().zip([0..5, second]), "instance", (1, 9));
            let targets = BTreeSet::new();
            let machines = Machines::new(series.iter(), "instance", &targets, &names);
            assert_eq!(machines.of(&series[0]) == machines.of(&series[1]), is_one);
            assert_eq!(machines.find("db").is_some(), is_one);
        }
    }
}
