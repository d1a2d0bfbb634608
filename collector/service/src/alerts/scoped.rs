//! A finding with the labels of its hosts, which decide who hears of it.

use patchwatch_store::{Labels, Store};

use super::finding::{Finding, HOSTS_LISTED};
use crate::Result;
use crate::labels::is_simulated;

/// In routes and silences, an alert's cause counts as a label of its hosts.
pub(super) const ROLLOUT: &str = "rollout";

pub(super) struct ScopedFinding {
    pub(super) finding: Finding,
    /// The labels of each host, also of those that the finding does not list.
    members: Vec<Labels>,
}

impl ScopedFinding {
    /// Completes a new finding, which still lists all of its hosts.
    pub(super) async fn of(store: &Store, finding: Finding) -> Result<Self> {
        Ok(Self::new(store.labels_of(&finding.hosts, &finding.cohort).await?, finding))
    }

    /// For a finding that stands as it was stored.
    pub(super) async fn reopen(store: &Store, finding: Finding) -> Result<Self> {
        Ok(Self { members: store.labels_of(&finding.hosts, &finding.cohort).await?, finding })
    }

    pub(super) fn new(members: Vec<Labels>, mut finding: Finding) -> Self {
        finding.hosts.truncate(HOSTS_LISTED);
        finding.labels.extend(shared(&members));
        finding.labels.extend(finding.cohort.clone());
        if is_simulated(&finding.labels) {
            finding.summary.insert_str(0, "Simulated: ");
        }
        Self { finding, members }
    }

    pub(super) fn is_simulated(&self) -> bool {
        is_simulated(&self.finding.labels)
    }

    pub(super) fn all_hosts_have(&self, selector: &Labels) -> bool {
        self.matches(&self.finding.labels, selector)
    }

    pub(super) fn some_host_has(&self, selector: &Labels) -> bool {
        self.all_hosts_have(selector)
            || self.members.iter().any(|host| self.matches(host, selector))
    }

    fn matches(&self, labels: &Labels, selector: &Labels) -> bool {
        selector.iter().all(|(name, value)| {
            labels.get(name) == Some(value)
                || name == ROLLOUT && self.finding.rollout.as_ref() == Some(value)
        })
    }
}

fn shared(members: &[Labels]) -> Labels {
    let mut shared = members.first().cloned().unwrap_or_default();
    shared.retain(|name, value| members.iter().all(|labels| labels.get(name) == Some(value)));
    shared
}
