//! The fleet at a glance: rollouts and their verdicts, alerts, coverage and instance types.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use patchwatch_analysis::{Decision, Impact, label};
use patchwatch_store::{HostFilter, HostRow, Labels, RolloutRow, Time};

use crate::alerts::Alert;
use crate::fleet::{Coverage, HostState, InstanceType, coverage};
use crate::follows::{self, Follow};
use crate::labels::is_simulated;
use crate::rollouts::{self, Judgement, Progress};
use crate::{Result, Service, patches};

/// Each pair of counts is of what is real, then of what is simulated.
pub struct FleetOverview {
    /// The largest rollouts in progress, with current verdicts and the gate's answer.
    pub leading: Vec<(RolloutSummary, Decision)>,
    /// The rest, latest first.
    pub others: Vec<RolloutSummary>,
    pub in_progress: [usize; 2],
    pub in_service: [usize; 2],
    pub silent: [usize; 2],
    pub has_hosts: bool,
    pub follows: Vec<Follow>,
    /// Those that fire, real ones first.
    pub alerts: Vec<Alert>,
    pub coverage: Coverage,
    pub simulated_coverage: Option<Coverage>,
    /// Largest first. Hosts of unknown type are under an empty name.
    pub instance_types: Vec<InstanceType>,
}

pub struct RolloutSummary {
    pub id: String,
    pub name: String,
    pub started_at: Time,
    pub in_progress: bool,
    pub simulated: bool,
    pub hosts: Progress,
    pub impacts: Vec<Impact>,
}

const MOST_ROLLOUTS: i64 = 2000;
const MOST_ALERTS: i64 = 1000;
const LEADING: usize = 6;

pub async fn fleet(service: &Service) -> Result<FleetOverview> {
    let store = &service.store;
    patches::examine(store).await?;
    let mut others = Vec::new();
    for row in store.rollouts(None, MOST_ROLLOUTS).await?.into_iter().rev() {
        others.push(summary(&rollouts::ever_judged(service, row).await?));
    }
    others.sort_by_key(|one| (!one.in_progress, one.simulated, Reverse(one.hosts.total)));
    let in_progress = tally(others.iter().filter(|one| one.in_progress).map(|one| one.simulated));
    let mut leading = Vec::new();
    for stored in others.drain(..LEADING.min(in_progress[0] + in_progress[1])) {
        let Some(row) = store.rollout(&stored.id).await? else { continue };
        let row = rollouts::current(service, row).await?;
        let gate = rollouts::stored_gate(store, &row).await?;
        leading.push((summary(&row), gate.decision));
    }
    others.sort_by_key(|one| Reverse(one.started_at));

    let alerts = store.alerts((Some(true), &Labels::new()), None, MOST_ALERTS).await?;
    let mut alerts: Vec<_> = alerts.into_iter().filter_map(Alert::of).collect();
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
        leading,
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

fn summary(row: &RolloutRow) -> RolloutSummary {
    let judgement = Judgement::of(row);
    RolloutSummary {
        id: row.id.clone(),
        name: row.name.clone(),
        started_at: row.started_at,
        in_progress: judgement.is_in_progress(row),
        simulated: judgement.simulated,
        hosts: judgement.progress,
        impacts: judgement.impacts,
    }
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
