//! A summary line for each rollout, and the total cost of all rollouts for each instance type.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use patchwatch_analysis::{CPU_BUSY, Impact, Part, PartKind, Verdict, worst_first};
use patchwatch_store::{HostFilter, RolloutRow};
use patchwatch_summary::RolloutKind;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::explain::HOURS_PER_MONTH;
use super::exposure::Progress;
use super::gate::{Standing, standing};
use super::judge::ever_judged;
use super::judgement::Judgement;
use super::marks::parse_date;
use crate::labels::is_simulated;
use crate::policy::{Allowance, Policy};
use crate::{Result, Service, patches};

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    /// Only rollouts that began on or after this date or RFC 3339 time.
    pub since: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct History {
    /// Earliest first.
    pub rollouts: Vec<RolloutLine>,
    /// By name, real ones first.
    pub instance_types: Vec<CumulativeCost>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RolloutLine {
    pub id: String,
    pub name: String,
    #[schema(value_type = String)]
    pub kind: RolloutKind,
    pub started_at: DateTime<Utc>,
    /// When its verdicts were worked out. The gate's own route always works them out again.
    pub judged_at: Option<DateTime<Utc>>,
    pub in_progress: bool,
    pub simulated: bool,
    /// Why it was dismissed, if it is.
    pub dismissed: Option<String>,
    pub accepted: Vec<Allowance>,
    pub hosts: Progress,
    /// Null unless it is in progress.
    pub gate: Option<Standing>,
    /// Each cohort's headline figures, worst first.
    pub impacts: Vec<Impact>,
}

/// What the rollouts have cost one instance type, each compounding on those before it.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct CumulativeCost {
    pub instance_type: Option<String>,
    pub simulated: bool,
    /// In service now.
    pub hosts: usize,
    /// Of the headline metrics. Positive is worse.
    pub cost_pct: f64,
    /// Of CPU for the same work. Null if no rollout measured that.
    pub cpu_pct: Option<f64>,
    /// How many of today's hosts are needed only to make up for that extra CPU.
    pub hosts_spent: Option<f64>,
    /// Their price for 730 hours, where `[prices]` gives one.
    pub cost_per_month: Option<f64>,
    /// The rollouts that have no verdict here, and so are in none of these figures.
    pub undecided: Vec<String>,
    /// One for each rollout that changed a figure, earliest first.
    pub steps: Vec<CostStep>,
}

/// The totals once a rollout is counted.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct CostStep {
    pub rollout: String,
    pub time: DateTime<Utc>,
    pub cost_pct: f64,
    pub cpu_pct: Option<f64>,
}

/// Judgements are large, so only this many are in memory at once.
const ROLLOUTS_PER_READ: i64 = 50;

pub async fn history(service: &Service, query: &HistoryQuery) -> Result<History> {
    let since = query
        .since
        .as_deref()
        .map(|text| parse_date("since", text))
        .transpose()?
        .map(|(time, _)| time);
    let (store, mut after) = (&service.store, None::<String>);
    patches::examine_all(store).await?;
    let (policy, mut rollouts, mut costs) =
        (Policy::load(store).await?, Vec::new(), BTreeMap::new());
    loop {
        let rows = store.rollouts(after.as_deref(), ROLLOUTS_PER_READ).await?;
        let Some(last) = rows.last() else { break };
        after = Some(last.id.clone());
        for row in rows.into_iter().filter(|row| Some(row.started_at) >= since) {
            let row = ever_judged(service, row).await?;
            let judgement = Judgement::of(&row);
            for impact in judgement
                .impacts
                .iter()
                .filter(|impact| impact.ended.is_none() && row.dismissed.is_none())
            {
                let own =
                    judgement.cohort_progress.iter().find(|(cohort, _)| *cohort == impact.cohort);
                let cost: &mut CumulativeCost =
                    costs.entry((judgement.simulated, impact.instance_type.clone())).or_default();
                cost.add(&row, impact, own.map_or(judgement.progress, |(_, progress)| *progress));
            }
            rollouts.push(line(service, &policy, &row, &judgement).await?);
        }
    }
    for host in store.hosts(&HostFilter::default()).await?.into_iter().filter(|host| !host.retired)
    {
        costs
            .entry((is_simulated(&host.labels), host.instance_type))
            .and_modify(|cost| cost.hosts += 1);
    }
    let priced = |((simulated, instance_type), cost): ((bool, Option<String>), CumulativeCost)| {
        let hosts_spent = cost
            .cpu_pct
            .filter(|_| cost.hosts > 0)
            .map(|pct| cost.hosts as f64 * pct / (100.0 + pct));
        let price = instance_type.as_ref().and_then(|kind| service.settings.prices.get(kind));
        let cost_per_month =
            hosts_spent.zip(price).map(|(hosts, price)| hosts * price * HOURS_PER_MONTH);
        CumulativeCost { instance_type, simulated, hosts_spent, cost_per_month, ..cost }
    };
    Ok(History { rollouts, instance_types: costs.into_iter().map(priced).collect() })
}

pub(crate) async fn line(
    service: &Service,
    policy: &Policy,
    row: &RolloutRow,
    judgement: &Judgement,
) -> Result<RolloutLine> {
    let in_progress = judgement.is_in_progress(row);
    let brief = |impact: &Impact| Impact {
        breakdown: Vec::new(),
        evidence: Vec::new(),
        findings: Vec::new(),
        patched_hosts: Vec::new(),
        control_hosts: Vec::new(),
        ..impact.clone()
    };
    Ok(RolloutLine {
        id: row.id.clone(),
        name: row.name.clone(),
        kind: row.kind,
        started_at: row.started_at,
        judged_at: row.judged_at,
        in_progress,
        simulated: judgement.simulated,
        dismissed: row.dismissed.clone(),
        accepted: policy.accepted_for(&row.id).map(Allowance::from).collect(),
        hosts: judgement.progress,
        gate: if in_progress { Some(standing(service, row).await?) } else { None },
        impacts: worst_first(&judgement.impacts).into_iter().map(brief).collect(),
    })
}

/// One change in percent on top of another.
pub(crate) fn compound(total: f64, more: f64) -> f64 {
    total + more + total * more / 100.0
}

impl CumulativeCost {
    /// A change counts only if it is proven, and only for the share of the hosts that have the patch.
    fn add(&mut self, rollout: &RolloutRow, impact: &Impact, progress: Progress) {
        let share =
            if progress.total == 0 { 1.0 } else { progress.patched as f64 / progress.total as f64 };
        let proven = |part: &Part| match part.verdict {
            Verdict::Regression | Verdict::Improvement => {
                Some(share * part.change_pct? * if part.higher_is_better { -1.0 } else { 1.0 })
            }
            Verdict::NoChange => Some(0.0),
            Verdict::Inconclusive | Verdict::InsufficientData => None,
        };
        // Hosts whose role is not the headline's are counted at the cost measured for the other roles.
        let in_role = impact.breakdown.iter().filter(|part| part.kind == PartKind::Host).count();
        let own_share = (in_role as f64 / impact.patched_hosts.len().max(1) as f64).min(1.0);
        let over_roles = |lead: Option<f64>, is_line: &dyn Fn(&Part) -> bool| {
            let others =
                impact.breakdown.iter().filter(|part| is_line(part) && part.role != impact.role);
            let others = Vec::from_iter(others.map(|part| proven(part).unwrap_or(0.0)));
            let rest = others.iter().sum::<f64>() / others.len() as f64;
            lead.map(|lead| if others.is_empty() { lead } else { rest + own_share * (lead - rest) })
        };
        let cost = over_roles(proven(&impact.headline()), &|part| part.kind == PartKind::Role);
        let is_cpu = |part: &Part| part.kind == PartKind::Metric && part.metric == CPU_BUSY;
        let cpu = impact.breakdown.iter().find(|part| is_cpu(part) && part.role == impact.role);
        let cpu = over_roles(cpu.and_then(proven), &is_cpu);
        self.undecided.extend(cost.is_none().then(|| rollout.id.clone()));
        self.cost_pct = compound(self.cost_pct, cost.unwrap_or(0.0));
        self.cpu_pct = cpu.map(|cpu| compound(self.cpu_pct.unwrap_or(0.0), cpu)).or(self.cpu_pct);
        if [cost, cpu].into_iter().flatten().any(|change| change != 0.0) {
            self.steps.push(CostStep {
                rollout: rollout.id.clone(),
                time: rollout.started_at,
                cost_pct: self.cost_pct,
                cpu_pct: self.cpu_pct,
            });
        }
    }
}
