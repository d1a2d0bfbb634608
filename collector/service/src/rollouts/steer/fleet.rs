//! The hosts that a started rollout is about, their clusters, and their state just now.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::label;
use patchwatch_plan::{Health, Member, PlanHost, Request};
use patchwatch_store::{HostFacts, HostId, HostRow, LeaseRow, RolloutRow, Store};
use patchwatch_summary::releases::is_release;

use super::health::{self, Reading};
use super::terms::StartTerms;
use crate::Result;
use crate::labels::matches;
use crate::rollouts::exposure::{Exposure, cluster};
use crate::rollouts::releases::why_not_for;

pub(super) struct Fleet {
    /// Here each cluster member has its `cluster` label, even if its agent cannot report the label just now.
    pub(super) exposure: Exposure,
    pub(super) terms: StartTerms,
    pub(super) rolls_back: bool,
    /// Those of every rollout.
    pub(super) leases: BTreeMap<HostId, LeaseRow>,
    /// The kernel release that the rollout leads to, if it is one of kernels.
    pub(super) release: Option<String>,
    facts: BTreeMap<HostId, HostFacts>,
    /// Each cluster's members, as indexes into `exposure.hosts`.
    clusters: BTreeMap<String, Vec<usize>>,
    listed: BTreeSet<String>,
    /// Some replica has no known cluster, so any primary that seems to stand alone might be its primary.
    has_replica_without_cluster: bool,
}

pub(super) type Readings = BTreeMap<HostId, Reading>;

impl Fleet {
    pub(super) async fn load(
        store: &Store,
        rollout: &RolloutRow,
        (terms, rolls_back): (StartTerms, bool),
    ) -> Result<Self> {
        let mut exposure = Exposure::load(store, rollout).await?;
        let facts = store.host_facts().await?.into_iter().map(|one| (one.id, one)).collect();
        let clusters = find_clusters(&mut exposure.hosts, &facts);
        let is_stray = |host: &HostRow| {
            !host.retired && label::is_replica(&host.labels) && cluster(host).is_none()
        };
        Ok(Self {
            has_replica_without_cluster: exposure.hosts.iter().any(is_stray),
            leases: store.leases().await?.into_iter().map(|one| (one.host_id, one)).collect(),
            release: is_release(&rollout.name).then(|| rollout.name.clone()),
            listed: terms.hosts.iter().cloned().collect(),
            exposure,
            terms,
            rolls_back,
            facts,
            clusters,
        })
    }

    /// Those in service that the terms select, or that hold one of the rollout's leases.
    pub(super) fn selected(&self) -> impl Iterator<Item = &HostRow> {
        self.exposure.hosts.iter().filter(|host| {
            let is_listed = self.listed.is_empty() || self.listed.contains(&host.name);
            let is_selected = is_listed && matches(&host.labels, &self.terms.selector);
            !host.retired && (is_selected || self.lease(host).is_some())
        })
    }

    /// Why the patch is not for a host that has never had it.
    pub(super) fn left_out(&self, host: &HostRow) -> Option<String> {
        let (target, own) = self.release.as_ref().zip(self.kernel(host))?;
        let has_begun = self.exposure.reached.contains_key(&host.id) || self.lease(host).is_some();
        why_not_for(own, target, self.terms.any_kernel).filter(|_| !has_begun)
    }

    /// Whether a host is where the rollout is heading: patched, or in a rollback unpatched.
    pub(super) fn is_done(&self, host: &HostRow) -> bool {
        let runs_it = self.release.is_some() && self.kernel(host) == self.release.as_ref();
        (runs_it || self.exposure.patched_since(host).is_some()) != self.rolls_back
    }

    /// Its lease in this rollout.
    pub(super) fn lease(&self, host: &HostRow) -> Option<&LeaseRow> {
        self.leases.get(&host.id).filter(|lease| lease.rollout_id == self.exposure.rollout)
    }

    pub(super) fn boot_id(&self, host: &HostRow) -> &str {
        self.facts.get(&host.id).map_or("", |facts| &facts.boot_id)
    }

    pub(super) fn planned(&self, host: &HostRow) -> PlanHost {
        let (is_patched, lease) = (self.is_done(host), self.lease(host));
        let barred = self.ask(host, &Readings::new(), |request| request.lasting_refusal());
        let is_barred = !is_patched && barred.is_some();
        let held = match (is_patched, self.leases.get(&host.id)) {
            (true, _) => None,
            (_, Some(other)) if lease.is_none() => {
                Some(format!("it has a permit for rollout {}", other.rollout_id))
            }
            _ if !self.rolls_back && !health::is_reporting(host) => {
                Some(format!("it {}", Health::Silent.in_words()))
            }
            _ => barred,
        };
        let leased_at = lease.map(|lease| lease.granted_at.timestamp_millis());
        PlanHost { is_patched, leased_at, held, is_barred, ..self.exposure.planned(host) }
    }

    /// How many of these hosts may be away at once. The default drops to 1 if a host with no role
    /// and no cluster may go, since such hosts may belong to a cluster that nobody has labelled.
    pub(super) fn at_once(&self, hosts: &[&HostRow]) -> usize {
        let is_unknown = |host: &&HostRow| {
            !self.is_done(host) && cluster(host).is_none() && !host.labels.contains_key(label::ROLE)
        };
        let may_go =
            |host: &&HostRow| self.terms.standalone || self.terms.is_unchecked(&host.labels);
        match self.terms.at_once {
            Some(most) => most as usize,
            None if hosts.iter().any(|host| is_unknown(host) && may_go(host)) => 1,
            None => (hosts.len() / 10).max(3),
        }
    }

    /// The other members of its cluster that are in service.
    pub(super) fn others(&self, host: &HostRow) -> impl Iterator<Item = &HostRow> {
        let places = cluster(host).and_then(|own| self.clusters.get(own)).into_iter().flatten();
        let id = host.id;
        places.map(|at| &self.exposure.hosts[*at]).filter(move |other| other.id != id)
    }

    /// Adds to `readings` the health of these hosts and of their clusters' members, where it is missing.
    pub(super) async fn read_health(
        &self,
        store: &Store,
        hosts: &[&HostRow],
        readings: &mut Readings,
    ) -> Result<()> {
        let all = hosts.iter().flat_map(|host| self.others(host).chain([*host]));
        let new = all.filter(|host| !readings.contains_key(&host.id));
        let new = new.map(|host| (host.id, (host, self.terms.most_lag_ms(&host.labels))));
        let new = Vec::from_iter(BTreeMap::from_iter(new).into_values());
        if !new.is_empty() {
            readings.extend(health::read(store, &new).await?);
        }
        Ok(())
    }

    /// Builds the host's request for a permit, with the state of its cluster, and passes it to `question`.
    pub(super) fn ask<T>(
        &self,
        host: &HostRow,
        readings: &Readings,
        question: impl FnOnce(Request) -> T,
    ) -> T {
        let member = |one: &HostRow| Member {
            name: one.name.clone(),
            health: readings.get(&one.id).copied().unwrap_or_default().health,
            is_primary: label::is_primary(&one.labels),
            is_replica: label::is_replica(&one.labels),
            is_leased: self.leases.contains_key(&one.id),
            ..Member::default()
        };
        let own = Member {
            has_replicas: self.facts.get(&host.id).is_some_and(|facts| facts.has_replicas)
                || self.has_replica_without_cluster
                    && cluster(host).is_none()
                    && label::is_primary(&host.labels),
            is_needed_standby: self.is_needed_standby(host),
            ..member(host)
        };
        question(Request {
            host: &own,
            others: &Vec::from_iter(self.others(host).map(member)),
            may_stand_alone: self.terms.standalone,
            is_unchecked: self.terms.is_unchecked(&host.labels),
            rolls_back: self.rolls_back,
        })
    }

    /// Whether a primary needs this host as a synchronous standby. If a needed standby's name
    /// matches no member, any member might be that standby.
    fn is_needed_standby(&self, host: &HostRow) -> bool {
        let is_called = |host: &HostRow, name: &str| {
            let short = host.name.split('.').next().unwrap_or_default();
            host.name.eq_ignore_ascii_case(name) || short.eq_ignore_ascii_case(name)
        };
        let lists = self.others(host).filter_map(|one| self.facts.get(&one.id));
        let lists = lists.filter_map(|facts| facts.needed_standbys.as_deref());
        let mut needed = lists.flat_map(|list| list.split(','));
        needed
            .any(|name| is_called(host, name) || !self.others(host).any(|one| is_called(one, name)))
    }

    fn kernel(&self, host: &HostRow) -> Option<&String> {
        self.facts.get(&host.id)?.kernel.as_ref()
    }
}

/// Fills in missing `cluster` labels, and returns the indexes of each cluster's members.
fn find_clusters(
    hosts: &mut [HostRow],
    facts: &BTreeMap<HostId, HostFacts>,
) -> BTreeMap<String, Vec<usize>> {
    let pair = |host: &HostRow| {
        let [name, id] = [label::CLUSTER_NAME, label::CLUSTER].map(|one| host.labels.get(one));
        Some((name?.clone(), id?.clone()))
    };
    let by_name = BTreeMap::from_iter(hosts.iter().filter(|host| !host.retired).filter_map(pair));
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for (at, host) in hosts.iter_mut().enumerate().filter(|(_, host)| !host.retired) {
        let last = facts.get(&host.id).and_then(|facts| facts.last_cluster.as_ref());
        let named = host.labels.get(label::CLUSTER_NAME).and_then(|name| by_name.get(name));
        if let Some(id) = last.or(named) {
            host.labels.entry(label::CLUSTER.into()).or_insert_with(|| id.clone());
        }
        if let Some(own) = cluster(host) {
            clusters.entry(own.clone()).or_default().push(at);
        }
    }
    clusters
}
