//! The fleet at a glance: rollouts and their verdicts, alerts, coverage and instance types.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use patchwatch_analysis::label;
use patchwatch_store::{HostFilter, HostRow, Labels};

use crate::alerts::silences::{self, Silence};
use crate::alerts::{self, Alert};
use crate::fleet::{Coverage, HostState, InstanceType, coverage};
use crate::follows::{self, Follow};
use crate::labels::is_simulated;
use crate::policy::Policy;
use crate::rollouts::{self, Judgement, RolloutLine};
use crate::{Result, Service, patches};

/// Each pair of counts is of what is real, then of what is simulated.
pub struct FleetOverview {
    /// Those in progress: real ones first, and of each the worst first.
    pub rollouts: Vec<RolloutLine>,
    /// The others that are still watched, latest first.
    pub others: Vec<RolloutLine>,
    pub in_progress: [usize; 2],
    pub in_service: [usize; 2],
    pub silent: [usize; 2],
    pub has_hosts: bool,
    pub follows: Vec<Follow>,
    /// Those that fire, real ones first.
    pub alerts: Vec<Alert>,
    pub silences: Vec<Silence>,
    pub coverage: Coverage,
    pub simulated_coverage: Option<Coverage>,
    /// Largest first. Hosts of unknown type are under an empty name.
    pub instance_types: Vec<InstanceType>,
}

const MOST_ALERTS: i64 = 1000;

pub async fn fleet(service: &Service) -> Result<FleetOverview> {
    let store = &service.store;
    patches::examine(store).await?;
    let (policy, mut others) = (Policy::load(store).await?, Vec::new());
    for (id, _) in store.watched_rollout_names().await?.into_iter().rev() {
        let Some(row) = store.rollout(&id).await? else { continue };
        let row = rollouts::current(service, row).await?;
        others.push(rollouts::line(service, &policy, &row, &Judgement::of(&row)).await?);
    }
    let mut rollouts = Vec::from_iter(others.extract_if(.., |one| one.in_progress));
    let cost =
        |one: &RolloutLine| one.impacts.first().and_then(|worst| worst.cost_pct()).unwrap_or(0.0);
    rollouts.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    rollouts.sort_by_key(|one| (one.simulated, one.gate.as_ref().map(|gate| gate.decision)));
    let in_progress = tally(rollouts.iter().map(|one| one.simulated));

    let alerts = store.alerts((Some(true), &Labels::new()), None, MOST_ALERTS).await?;
    let mut alerts = alerts::described(service, alerts).await?;
    alerts.sort_by_key(|alert| is_simulated(&alert.finding.labels));

    let hosts = store.hosts(&HostFilter::default()).await?;
    let count = |wanted: &[HostState]| {
        tally(
            hosts
                .iter()
                .filter(|host| wanted.contains(&HostState::of(host)))
                .map(|host| is_simulated(&host.labels)),
        )
    };
    let in_service = count(&[HostState::Reporting, HostState::Silent]);
    let simulated_coverage = match in_service {
        [_, 0] => None,
        _ => Some(coverage(service, &[(label::SIMULATED.into(), "true".into())].into()).await?),
    };
    Ok(FleetOverview {
        silences: silences::shown(service).await?,
        rollouts,
        others,
        in_progress,
        in_service,
        silent: count(&[HostState::Silent]),
        has_hosts: !hosts.is_empty(),
        follows: follows::all(store).await?,
        alerts,
        coverage: coverage(service, &Labels::new()).await?,
        simulated_coverage,
        instance_types: instance_types(hosts),
    })
}

fn tally(simulated: impl Iterator<Item = bool>) -> [usize; 2] {
    simulated
        .fold([0; 2], |[real, made_up], is| [real + usize::from(!is), made_up + usize::from(is)])
}

fn instance_types(hosts: Vec<HostRow>) -> Vec<InstanceType> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for host in hosts.into_iter().filter(|host| !host.retired) {
        kinds
            .entry((is_simulated(&host.labels), host.instance_type.clone()))
            .or_default()
            .push(host);
    }
    let kinds = kinds
        .into_iter()
        .map(|((_, name), hosts)| InstanceType::of(name.unwrap_or_default(), &hosts));
    let mut kinds: Vec<_> = kinds.collect();
    kinds.sort_by_key(|kind| (kind.simulated, Reverse(kind.hosts)));
    kinds
}
