//! Verdicts, alerts and the outbox as Prometheus gauges.

use patchwatch_analysis::{Decision, Impact, Verdict};
use patchwatch_plan::Step;
use patchwatch_store::{RolloutRow, WebhookRow};
use prometheus::{GaugeVec, IntGauge, Opts, Registry};
use serde::Deserialize;
use strum::VariantArray;

use super::finding::AlertKind;
use super::scoped::ScopedFinding;
use crate::rollouts::steer::Started;
use crate::rollouts::{Judgement, Progress, Standing};
use crate::telemetry::{Telemetry, add, new_registry};

const VERDICTS: [Verdict; 5] = [
    Verdict::Regression,
    Verdict::Improvement,
    Verdict::NoChange,
    Verdict::Inconclusive,
    Verdict::InsufficientData,
];

/// One round's values. They start empty, so that a rollout that has gone leaves no series behind.
pub(super) struct FindingGauges {
    registry: Registry,
    verdict: GaugeVec,
    /// The estimate, and the low and high ends of its interval.
    cost: [GaugeVec; 3],
    ended: GaugeVec,
    hosts: GaugeVec,
    gate: GaugeVec,
    next: GaugeVec,
    firing: GaugeVec,
    pending: IntGauge,
    disabled: IntGauge,
}

impl FindingGauges {
    pub(super) fn new() -> prometheus::Result<Self> {
        let registry = new_registry()?;
        let single = |name: &str, help: &str| add(&registry, IntGauge::new(name, help)?);
        let family = |name: &str, help: &str, labels: &[&str]| {
            add(&registry, GaugeVec::new(Opts::new(name, help), labels)?)
        };
        let of_impact = |name: &str, help: &str, more: &[&str]| {
            family(name, help, &[&["rollout", "instance_type", "simulated"], more].concat())
        };
        let cost = |name: &str, help: &str| of_impact(name, help, &["metric"]);
        let firing = family("alerts_firing", "Alerts that are firing.", &["kind", "simulated"])?;
        for kind in AlertKind::VARIANTS {
            firing.with_label_values(&[&kind.to_string(), "false"]).set(0.0);
        }
        Ok(Self {
            verdict: of_impact("impact_verdict", "1 for the verdict that holds.", &["verdict"])?,
            cost: [
                cost("impact_cost_percent", "The headline metric's change. Positive is worse.")?,
                cost("impact_cost_low_percent", "The good end of the cost's 95% interval.")?,
                cost("impact_cost_high_percent", "The bad end of the cost's 95% interval.")?,
            ],
            ended: of_impact("impact_ended", "1 once it was rolled back, or went away.", &[])?,
            hosts: family(
                "rollout_hosts",
                "Hosts of the instance types that a rollout has reached.",
                &["rollout", "simulated", "state"],
            )?,
            gate: family(
                "gate_decision",
                "1 for the answer that holds.",
                &["rollout", "decision"],
            )?,
            next: family(
                "next_step",
                "1 for the next step of a started rollout.",
                &["rollout", "simulated", "decision"],
            )?,
            firing,
            pending: single("deliveries_pending", "Messages that wait for a webhook.")?,
            disabled: single("webhooks_disabled", "Webhooks whose receiver answered 410.")?,
            registry,
        })
    }

    pub(super) fn note_start(&self, started: &Started) {
        for step in Step::VARIANTS {
            let labels = [started.rollout.clone(), started.simulated.to_string(), step.to_string()];
            self.next.with_label_values(&labels).set((*step == started.next.decision).into());
        }
    }

    pub(super) fn note_rollout(&self, row: &RolloutRow, judgement: &Judgement) {
        let standing = row.standing.as_ref().and_then(|stored| Standing::deserialize(stored).ok());
        let (rollout, holds) = (row.id.as_str(), standing.unwrap_or_default().decision);
        for decision in [Decision::Pass, Decision::Unknown, Decision::Fail] {
            let labels = [rollout, &decision.to_string()];
            self.gate.with_label_values(&labels).set((decision == holds).into());
        }
        let simulated = judgement.simulated.to_string();
        judgement.impacts.iter().for_each(|impact| self.note_impact(rollout, impact, &simulated));
        let Progress { patched, rolled_back, total } = judgement.progress;
        let waiting = total.saturating_sub(patched + rolled_back);
        for (state, count) in
            [("patched", patched), ("rolled_back", rolled_back), ("waiting", waiting)]
        {
            self.hosts.with_label_values(&[rollout, &simulated, state]).set(count as f64);
        }
    }

    pub(super) fn note_firing(&self, scoped: &ScopedFinding) {
        let labels = [scoped.finding.kind.to_string(), scoped.is_simulated().to_string()];
        self.firing.with_label_values(&labels).inc();
    }

    pub(super) fn note_outbox(&self, webhooks: &[WebhookRow], pending: i64) {
        self.disabled.set(webhooks.iter().filter(|webhook| webhook.disabled).count() as i64);
        self.pending.set(pending);
    }

    pub(super) fn publish(self, telemetry: &Telemetry) {
        telemetry.replace_findings(self.registry);
    }

    fn note_impact(&self, rollout: &str, impact: &Impact, simulated: &str) {
        let kind = impact.instance_type.as_deref().unwrap_or_default();
        self.ended
            .with_label_values(&[rollout, kind, simulated])
            .set(impact.ended.is_some().into());
        for verdict in VERDICTS {
            let labels = [rollout, kind, simulated, verdict.as_str()];
            self.verdict.with_label_values(&labels).set((verdict == impact.verdict).into());
        }
        let (low, high) = impact.cost_interval_pct().map(<(_, _)>::from).unzip();
        for (gauge, cost) in self.cost.iter().zip([impact.cost_pct(), low, high]) {
            if let Some(cost) = cost {
                gauge.with_label_values(&[rollout, kind, simulated, &impact.metric]).set(cost);
            }
        }
    }
}
