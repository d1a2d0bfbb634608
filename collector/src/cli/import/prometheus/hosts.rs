//! Turns Prometheus's labels into hosts, instance types and patch levels.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::ensure;
use patchwatch_analysis::{Labels, label};

use patchwatch_service::promql::{HOST_LABELS, NAME, TYPE_LABELS, without_port};

use super::PrometheusArgs;
use super::range::Matrix;

/// Which labels mean what.
pub(super) struct Naming<'a> {
    /// The first of these that a series has names its host.
    host: Vec<&'a str>,
    instance_type: Option<&'a str>,
    level: &'a str,
}

/// What the patch query says of each host.
pub(super) struct Hosts<'a> {
    naming: &'a Naming<'a>,
    known: BTreeMap<String, ScrapedHost<'a>>,
}

#[derive(Default)]
struct ScrapedHost<'a> {
    /// For each step, since when its level has been reported without a break, and that level.
    levels: BTreeMap<i64, (i64, &'a str)>,
    instance_type: Option<&'a str>,
    /// What the machine calls itself.
    node_name: Option<&'a str>,
}

impl<'a> Naming<'a> {
    pub(super) fn new(args: &'a PrometheusArgs, values: &Matrix) -> anyhow::Result<Self> {
        let given = args.host_label.as_deref();
        let names = names(values.keys());
        ensure!(
            given.is_none_or(|name| names.contains(name)),
            "--host-label is not among the labels of --query, {names:?}; keep it with `sum by (...)`"
        );
        let chosen = given.or(HOST_LABELS.into_iter().find(|name| names.contains(name)));
        // Other exporters may know the same machine under another of the usual labels.
        let others = HOST_LABELS.into_iter().chain(["nodename"]).filter(|_| chosen.is_some());
        Ok(Self {
            host: chosen.into_iter().chain(others).collect(),
            instance_type: args.instance_type_label.as_deref(),
            level: &args.patch_label,
        })
    }

    pub(super) fn host(&self, labels: &Labels) -> Option<String> {
        self.hosts(labels).next().map(str::to_owned)
    }

    fn hosts<'l>(&self, labels: &'l Labels) -> impl Iterator<Item = &'l str> {
        self.host.iter().filter_map(|name| labels.get(*name)).map(|target| without_port(target))
    }

    fn instance_type<'l>(&self, labels: &'l Labels) -> Option<&'l str> {
        let names = self.instance_type.as_ref().map_or(&TYPE_LABELS[..], std::slice::from_ref);
        names.iter().find_map(|name| labels.get(*name)).map(String::as_str)
    }
}

impl<'a> Hosts<'a> {
    pub(super) fn new(
        naming: &'a Naming,
        values: &Matrix,
        levels: &'a Matrix,
    ) -> anyhow::Result<Self> {
        let names = names(values.keys().chain(levels.keys()));
        ensure!(
            naming.instance_type.is_none_or(|name| names.contains(name)),
            "--instance-type-label is not among the labels of either query, {names:?}"
        );
        let wanted: BTreeSet<_> = values.keys().filter_map(|labels| naming.host(labels)).collect();
        let mut known: BTreeMap<String, ScrapedHost> = BTreeMap::new();
        for (labels, samples) in levels {
            let Some(name) = naming.hosts(labels).find(|name| wanted.contains(*name)) else {
                continue;
            };
            let host = known.entry(name.to_owned()).or_default();
            host.instance_type = naming.instance_type(labels).or(host.instance_type);
            host.node_name = labels.get("nodename").map(String::as_str).or(host.node_name);
            if let Some(level) = labels.get(naming.level) {
                host.report(level, samples);
            }
        }
        Ok(Self { naming, known })
    }

    pub(super) fn level(&self, host: Option<&str>, time: i64) -> Option<&'a str> {
        Some(self.known.get(host?)?.levels.get(&time)?.1)
    }

    /// A series' own labels with its host and instance type, less any that a patch would change.
    pub(super) fn labels(&self, own: &Labels) -> Labels {
        let mut labels = own.clone();
        labels.retain(|name, _| name != NAME && name != self.naming.level);
        let name = self.naming.host(own);
        let host = name.as_ref().and_then(|name| self.known.get(name));
        let kind = self.naming.instance_type(own).or(host.and_then(|host| host.instance_type));
        labels.extend(kind.map(|kind| (label::INSTANCE_TYPE.to_owned(), kind.to_owned())));
        // An address gives way to the machine's own name, unless others have that name too.
        let is_address = name.as_ref().is_some_and(|name| name.parse::<IpAddr>().is_ok());
        let own_name = host.and_then(|host| host.node_name).filter(|own_name| {
            is_address && self.known.values().filter(|h| h.node_name == Some(own_name)).count() == 1
        });
        labels.extend(
            own_name.map(str::to_owned).or(name).map(|name| (label::HOST.to_owned(), name)),
        );
        labels
    }
}

impl<'a> ScrapedHost<'a> {
    /// Prometheus can repeat the old kernel for five minutes beside the new one. The newer wins.
    fn report(&mut self, level: &'a str, samples: &[(i64, f64)]) {
        let step = samples.windows(2).map(|pair| pair[1].0 - pair[0].0).min();
        for stretch in samples.chunk_by(|a, b| Some(b.0 - a.0) == step) {
            let report = (stretch[0].0, level);
            for (time, _) in stretch {
                let known = self.levels.entry(*time).or_insert(report);
                *known = report.max(*known);
            }
        }
    }
}

fn names<'a>(series: impl Iterator<Item = &'a Labels>) -> BTreeSet<&'a str> {
    series.flat_map(Labels::keys).map(String::as_str).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_two_kernels_overlap_the_later_arrival_wins_even_in_a_rollback() {
        let at = |times: &[i64]| times.iter().map(|time| (*time, 1.0)).collect::<Vec<_>>();
        let mut host = ScrapedHost::default();
        host.report("old", &at(&[1, 2, 3, 6, 7]));
        host.report("new", &at(&[3, 4, 5, 6]));
        let levels: Vec<_> = host.levels.values().map(|(_, level)| *level).collect();
        assert_eq!(levels, ["old", "old", "new", "new", "new", "old", "old"]);
    }
}
