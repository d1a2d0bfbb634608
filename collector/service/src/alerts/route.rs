//! Which alerts a webhook wants.

use patchwatch_store::Labels;
use serde::{Deserialize, Serialize};

use super::finding::AlertKind;
use super::scoped::ScopedFinding;
use crate::Result;
use crate::error::require;
use crate::labels::check_selector;

/// An alert must meet every condition that is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub(crate) struct Route {
    /// What it hears of. Empty means alerts.
    pub(crate) events: Vec<EventType>,
    /// One of its hosts has all of these labels. `host`, `instance_type` and `rollout` count too.
    #[serde(rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub(crate) selector: Labels,
    /// It is of one of these kinds.
    pub(crate) kinds: Vec<AlertKind>,
    /// Its change is at least this large.
    pub(crate) min_change_pct: Option<f64>,
    /// It covers at least this many hosts.
    pub(crate) min_hosts: Option<u32>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::Display,
    strum::EnumString,
    strum::EnumMessage,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum EventType {
    /// Alerts that fire, change and resolve
    Alerts,
    /// Each change of a rollout's gate
    Gate,
}

impl Route {
    pub(crate) fn check(&self) -> Result<()> {
        require(
            self.min_change_pct.is_none_or(|least| (0.0..1e6).contains(&least)),
            "give min_change_pct as a percentage from 0 up",
        )?;
        check_selector(&self.selector)
    }

    pub(crate) fn hears(&self, event: EventType) -> bool {
        self.events.contains(&event) || self.events.is_empty() && event == EventType::Alerts
    }

    pub(super) fn wants(&self, scoped: &ScopedFinding) -> bool {
        let finding = &scoped.finding;
        let is_kind = |kind: &AlertKind| {
            *kind == finding.kind
                || finding.also.contains(kind)
                || *kind == AlertKind::Step && finding.step_pct.is_some()
        };
        self.hears(EventType::Alerts)
            && (self.kinds.is_empty() || self.kinds.iter().any(is_kind))
            && self.min_change_pct.is_none_or(|least| finding.size_pct() >= least)
            && self.min_hosts.is_none_or(|least| finding.host_count >= least as usize)
            && scoped.some_host_has(&self.selector)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::alerts::finding::Finding;

    fn scoped(members: Value) -> ScopedFinding {
        let finding = Finding {
            kind: AlertKind::Regression,
            rollout: Some("6.1".into()),
            change_pct: -8.0,
            host_count: 2,
            ..Finding::default()
        };
        ScopedFinding::new(from_value(members).unwrap(), finding)
    }

    #[test]
    fn a_route_needs_one_matching_host_and_a_silence_needs_all() {
        let scoped = scoped(json!([
            {"env": "prod", "team": "a", "rack": "1"},
            {"env": "prod", "team": "b", "rack": "2"},
        ]));
        for (selector, routed, silenced) in [
            (json!({}), true, true),
            (json!({"env": "prod", "rollout": "6.1"}), true, true),
            (json!({"team": "b", "rack": "2"}), true, false),
            (json!({"team": "b", "rack": "1"}), false, false),
            (json!({"rollout": "6.2"}), false, false),
        ] {
            let route: Route = from_value(json!({"where": selector})).unwrap();
            let found = (route.wants(&scoped), scoped.all_hosts_have(&route.selector));
            assert_eq!(found, (routed, silenced), "{selector}");
        }
    }

    #[test]
    fn kind_and_size_narrow_a_route_and_a_loss_of_throughput_has_a_size() {
        for (route, wanted) in [
            (json!({"kinds": ["step", "regression"], "min_change_pct": 8, "min_hosts": 2}), true),
            (json!({"kinds": ["step"]}), false),
            (json!({"min_change_pct": 8.1}), false),
            (json!({"min_hosts": 3}), false),
        ] {
            let found = Route::deserialize(&route).unwrap().wants(&scoped(json!([])));
            assert_eq!(found, wanted, "{route}");
        }
    }

    #[test]
    fn a_small_verdict_does_not_hide_a_large_step() {
        let pager = Route::deserialize(json!({"kinds": ["step"], "min_change_pct": 10})).unwrap();
        for (change_pct, heard) in [(12.0, false), (300.0, true)] {
            let (told, mut now) = (scoped(json!([])), scoped(json!([])));
            now.finding.take_in(&Finding { change_pct, ..Finding::default() });
            assert_eq!(
                (pager.wants(&now), now.finding.is_news_after(&told.finding)),
                (heard, heard)
            );
        }
    }

    #[test]
    fn one_simulated_host_does_not_mute_real_ones() {
        assert!(scoped(json!([{"simulated": "true"}])).is_simulated());
        assert!(!scoped(json!([{"simulated": "true"}, {}])).is_simulated());
        assert!(!scoped(json!([])).is_simulated());
    }
}
