//! Turns Prometheus's labels into hosts, instance types and patch levels.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use patchwatch_analysis::{Labels, label};
use patchwatch_proto::without_port;
use patchwatch_service::promql::{HOST_LABELS, Machines, NAME, instance_type, moved, own_label};

use super::PrometheusArgs;
use super::range::Matrix;

/// Prometheus can repeat a series for this long after it has ended.
const LINGERS_MS: i64 = 300_000;

/// The hosts as `--query` names them.
pub(super) struct Targets<'a> {
    label: Option<&'a str>,
    names: BTreeSet<String>,
}

/// What the patch query says of each host. It finds machines as a follow does.
pub(super) struct Hosts<'a> {
    args: &'a PrometheusArgs,
    targets: &'a Targets<'a>,
    machines: Machines<'a>,
    /// By machine.
    known: BTreeMap<&'a str, ScrapedHost<'a>>,
}

#[derive(Default)]
struct ScrapedHost<'a> {
    /// For each step, since when its level has been reported without a break, and that level.
    levels: BTreeMap<i64, (i64, &'a str)>,
    instance_type: Option<&'a str>,
}

impl<'a> Targets<'a> {
    pub(super) fn new(args: &'a PrometheusArgs, values: &Matrix) -> anyhow::Result<Self> {
        let given = args.host_label.as_deref();
        let names = names(values.keys());
        ensure!(
            given.is_none_or(|name| names.contains(name)),
            "--host-label is not among the labels of --query, {names:?}; keep it with `sum by (...)`"
        );
        let label = given.or(HOST_LABELS.into_iter().find(|name| names.contains(name)));
        let mut targets = Self { label, names: BTreeSet::new() };
        targets.names = values.keys().filter_map(|labels| targets.of(labels)).collect();
        Ok(targets)
    }

    /// Other exporters may know the same machine under another of the usual labels.
    pub(super) fn of(&self, labels: &Labels) -> Option<String> {
        let mut names = [self.label?].into_iter().chain(HOST_LABELS);
        names.find_map(|name| labels.get(name)).map(|target| without_port(target).into())
    }
}

impl<'a> Hosts<'a> {
    pub(super) fn new(
        args: &'a PrometheusArgs,
        targets: &'a Targets,
        values: &Matrix,
        levels: &'a Matrix,
    ) -> anyhow::Result<Self> {
        let (names, type_label) =
            (names(values.keys().chain(levels.keys())), args.instance_type_label.as_deref());
        ensure!(
            type_label.is_none_or(|name| names.contains(name)),
            "--instance-type-label is not among the labels of either query, {names:?}"
        );
        let label = targets.label.unwrap_or_default();
        let seen =
            levels.iter().map(|(labels, samples)| (labels, samples.iter().map(|(time, _)| *time)));
        let overlap = 1 + (LINGERS_MS / args.step.as_millis() as i64) as usize;
        let moved = moved(seen, Machines::label_of(levels.keys(), label), (overlap, i64::MAX));
        let machines = Machines::new(levels.keys(), label, &targets.names, &moved);
        let mut known = BTreeMap::<_, ScrapedHost>::new();
        for (labels, samples) in levels {
            let Some(id) = machines.of(labels) else { continue };
            let host = known.entry(id).or_default();
            host.instance_type = instance_type(labels, type_label).or(host.instance_type);
            if let Some(level) = own_label(labels, &args.patch_label) {
                host.report(level, samples);
            }
        }
        Ok(Self { args, targets, machines, known })
    }

    pub(super) fn level(&self, target: Option<&str>, time: i64) -> Option<&'a str> {
        Some(self.scraped(target?)?.levels.get(&time)?.1)
    }

    /// A series' own labels with its host and instance type, less any that a patch would change.
    pub(super) fn labels(&self, own: &Labels) -> Labels {
        let (mut labels, target) = (own.clone(), self.targets.of(own));
        let has_moved = target.as_ref().is_some_and(|target| self.machines.is_aliased(target));
        labels.retain(|name, _| {
            name != NAME
                && *name != self.args.patch_label
                && !(has_moved && self.targets.label == Some(name))
        });
        let scraped = target.as_ref().and_then(|target| self.scraped(target)?.instance_type);
        let kind = instance_type(own, self.args.instance_type_label.as_deref()).or(scraped);
        labels.extend(kind.map(|kind| (label::INSTANCE_TYPE.to_owned(), kind.to_owned())));
        let name = target.map(|target| self.machines.host_name(&target, &BTreeSet::new()));
        labels.extend(name.map(|name| (label::HOST.to_owned(), name)));
        labels
    }

    fn scraped(&self, target: &str) -> Option<&ScrapedHost<'a>> {
        self.known.get(self.machines.find(target)?.id)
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
