//! What a pass may say about signals, given the readings that patched hosts have.

use std::collections::BTreeSet;

use patchwatch_analysis::metric::{KERNEL_FAULTS, REPLICATION_LAG, REPLICATION_STOPPED};
use patchwatch_analysis::{CheckName, Decision, Fact, Finding, Measure};

pub(super) fn check(signals: &[Measure], patched: &BTreeSet<&str>) -> Vec<Finding> {
    let hosts_with = |metric: &str| {
        let tracks = signals.iter().filter(|one| one.metric == metric).flat_map(|one| &one.tracks);
        let hosts = tracks.filter_map(|track| track.host());
        BTreeSet::from_iter(hosts.filter(|host| patched.contains(host)))
    };
    let mut findings = Vec::new();
    if !hosts_with(KERNEL_FAULTS).is_empty() {
        let fine = Fact::Fine { patched: 0, controls: 0 };
        findings.push(Finding::new(CheckName::Kernel, Decision::Pass, fine));
    }
    let unseen = &hosts_with(REPLICATION_STOPPED) - &hosts_with(REPLICATION_LAG);
    if !unseen.is_empty() {
        let found = Finding::new(CheckName::Replication, Decision::Pass, Fact::LagUnseen);
        findings.push(found.on_hosts(unseen));
    }
    findings
}
