//! Which limit holds for a host or a cohort.
//!
//! A host takes the matching rule that has the most labels, the strictest of equals. An accepted
//! cost is chosen likewise, and only ever raises that limit. A cohort takes the strictest limit of
//! all its hosts, patched or not, since a pass lets the rest of them be patched.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use patchwatch_analysis::{AllowedCost, Limits, Payer, USUAL_COST_PCT, label};
use patchwatch_store::{AllowanceRow, HostFilter, HostRow, Labels, NewAllowance, Store};

use crate::Result;
use crate::labels::matches;

/// Every rule and acceptance.
pub(crate) struct Policy(Vec<AllowanceRow>);

/// The limits of one rollout.
#[derive(Clone, Default)]
pub(crate) struct Allowed {
    /// A question's own limit, which overrides all else.
    given: Option<f64>,
    max_silent_pct: Option<f64>,
    rules: Vec<NewAllowance>,
    accepted: Vec<NewAllowance>,
    /// The labels that form the cohorts.
    by: Vec<String>,
    /// Each host's labels, but only those that can change a limit.
    hosts: BTreeMap<String, Labels>,
    /// The distinct ones among those of the hosts in service.
    kinds: BTreeSet<Labels>,
}

impl Policy {
    pub(crate) async fn load(store: &Store) -> Result<Self> {
        Ok(Self(store.allowances().await?))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn accepted_for(&self, rollout: &str) -> impl Iterator<Item = &AllowanceRow> {
        self.0.iter().filter(move |row| row.allowance.rollout_id.as_deref() == Some(rollout))
    }

    /// All hosts, or none while no limit depends on them.
    pub(crate) async fn hosts(&self, store: &Store) -> Result<Vec<HostRow>> {
        Ok(if self.is_empty() { Vec::new() } else { store.hosts(&HostFilter::default()).await? })
    }

    /// With no `by`, cohorts are instance types.
    pub(crate) fn allowed<'a>(
        &self,
        rollout: &str,
        hosts: impl IntoIterator<Item = &'a HostRow>,
        by: &[String],
    ) -> Allowed {
        let of = |id: Option<&str>| -> Vec<_> {
            self.0
                .iter()
                .map(|row| &row.allowance)
                .filter(|one| one.rollout_id.as_deref() == id)
                .cloned()
                .collect()
        };
        let by = if by.is_empty() { vec![label::INSTANCE_TYPE.into()] } else { by.to_vec() };
        let mut allowed =
            Allowed { rules: of(None), accepted: of(Some(rollout)), by, ..Allowed::default() };
        let selected =
            allowed.rules.iter().chain(&allowed.accepted).flat_map(|one| one.selector.keys());
        let names: BTreeSet<_> =
            selected.chain(&allowed.by).map(String::as_str).chain([label::ROLE]).collect();
        for host in hosts.into_iter().filter(|_| !self.is_empty()) {
            let relevant = host.labels.iter().filter(|(name, _)| names.contains(name.as_str()));
            let labels: Labels =
                relevant.map(|(name, value)| (name.clone(), value.clone())).collect();
            allowed.kinds.extend((!host.retired).then(|| labels.clone()));
            allowed.hosts.insert(host.name.clone(), labels);
        }
        allowed
    }
}

impl Allowed {
    pub(crate) fn overridden(self, given: Option<f64>, max_silent_pct: Option<f64>) -> Self {
        Self { given, max_silent_pct, ..self }
    }

    pub(crate) fn limits(&self) -> Limits<'_> {
        Limits {
            cost: self,
            max_silent_pct: self.max_silent_pct.unwrap_or(Limits::default().max_silent_pct),
        }
    }

    /// The limit for a host that no rule with labels selects.
    pub(crate) fn general_pct(&self) -> f64 {
        self.given.unwrap_or_else(|| self.of_host(&Labels::new(), None))
    }

    /// Whether a stored rule or an acceptance covers every one of the payer's hosts.
    pub(crate) fn is_stored(&self, payer: Payer<'_>) -> bool {
        let is_covered = |host: &Labels| {
            self.rules.iter().chain(&self.accepted).any(|one| matches(host, &one.selector))
        };
        self.members(payer).iter().all(is_covered)
    }

    fn of_host(&self, labels: &Labels, before_us: Option<f64>) -> f64 {
        let [ruled, accepted] =
            [&self.rules, &self.accepted].map(|all| chosen(all, labels, before_us));
        ruled.unwrap_or(USUAL_COST_PCT).max(accepted.unwrap_or(0.0))
    }

    /// The label sets of the payer's hosts. If no host is known, as for imported series, the
    /// payer's own labels are returned, so the list is never empty.
    fn members(&self, payer: Payer<'_>) -> Vec<Labels> {
        let (cohort, role) = match payer {
            Payer::Host(name) => return vec![self.hosts.get(name).cloned().unwrap_or_default()],
            Payer::Cohort(cohort, role) => (cohort, role),
        };
        let mut members: Vec<_> = self
            .kinds
            .iter()
            .filter(|host| self.by.iter().all(|name| host.get(name) == cohort.get(name)))
            .filter(|host| {
                role.is_none_or(|role| {
                    host.get(label::ROLE).map_or(label::NO_ROLE, String::as_str) == role
                })
            })
            .cloned()
            .collect();
        if members.is_empty() {
            let role = role.map(|role| (label::ROLE.into(), role.into()));
            members.push(cohort.clone().into_iter().chain(role).collect());
        }
        members
    }

    fn strictest(&self, payer: Payer<'_>, of: impl Fn(&Labels) -> f64) -> f64 {
        self.members(payer).iter().map(of).fold(f64::INFINITY, f64::min)
    }
}

impl Hash for Allowed {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let bits = |numbers: [Option<f64>; 2]| numbers.map(|number| number.map(f64::to_bits));
        (bits([self.given, self.max_silent_pct]), self.rules.len()).hash(hasher);
        for one in self.rules.iter().chain(&self.accepted) {
            (&one.selector, bits([Some(one.max_change_pct), one.floor_us])).hash(hasher);
        }
        (&self.by, &self.hosts, &self.kinds).hash(hasher);
    }
}

impl AllowedCost for Allowed {
    fn limit_pct(&self, payer: Payer<'_>, before_us: Option<f64>) -> f64 {
        self.given.unwrap_or_else(|| self.strictest(payer, |host| self.of_host(host, before_us)))
    }

    fn accepted_pct(&self, payer: Payer<'_>) -> f64 {
        let accepted =
            |host: &Labels| chosen(&self.accepted, host, None).filter(|_| self.given.is_none());
        self.strictest(payer, |host| accepted(host).unwrap_or(0.0))
    }
}

fn chosen(all: &[NewAllowance], labels: &Labels, before_us: Option<f64>) -> Option<f64> {
    let matching = || all.iter().filter(|one| matches(labels, &one.selector));
    let most = matching().map(|one| one.selector.len()).max()?;
    let limit = |one: &NewAllowance| {
        // Rounded down, so that the limit in a sentence is the one in force.
        let floor = one
            .floor_us
            .zip(before_us)
            .map_or(0.0, |(floor, before)| (1000.0 * floor / before).floor() / 10.0);
        one.max_change_pct.max(if floor.is_finite() { floor } else { 0.0 })
    };
    matching().filter(|one| one.selector.len() == most).map(limit).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::labels::parse;

    fn labels(text: &str) -> Labels {
        parse(&Vec::from_iter(text.split_whitespace().map(String::from))).unwrap()
    }

    fn rule(selector: &str, max_change_pct: f64, floor_us: Option<f64>) -> NewAllowance {
        NewAllowance {
            rollout_id: None,
            selector: labels(selector),
            max_change_pct,
            floor_us,
            reason: None,
            actor: String::new(),
        }
    }

    fn fleet(rules: Vec<NewAllowance>, accepted: Vec<NewAllowance>) -> Allowed {
        let kinds = [
            "type=a role=primary env=prod",
            "type=a role=replica env=prod",
            "type=a role=replica env=test",
            "type=b env=test",
        ];
        Allowed {
            rules,
            accepted,
            by: vec!["type".into()],
            kinds: kinds.map(labels).into(),
            ..Allowed::default()
        }
    }

    fn limits(allowed: &Allowed, before_us: Option<f64>) -> [f64; 4] {
        [("type=a", None), ("type=a", Some("replica")), ("type=b", None), ("type=imported", None)]
            .map(|(cohort, role)| {
                allowed.limit_pct(Payer::Cohort(&labels(cohort), role), before_us)
            })
    }

    #[test]
    fn a_host_takes_its_most_specific_rule_and_a_cohort_its_strictest_host() {
        let rules = vec![
            rule("", 3.0, None),
            rule("env=test", 20.0, None),
            rule("role=replica", 8.0, None),
        ];
        assert_eq!(limits(&fleet(rules, vec![]), None), [3.0, 8.0, 20.0, 3.0]);
        assert_eq!(
            limits(&fleet(vec![rule("env=test", 20.0, None)], vec![]), None),
            [5.0, 5.0, 20.0, 5.0]
        );
    }

    #[test]
    fn a_floor_raises_the_limit_of_fast_requests_only() {
        let allowed = fleet(vec![rule("", 3.0, Some(20.0))], vec![]);
        assert_eq!(
            [Some(60.0), Some(5000.0), Some(0.0), None].map(|before| limits(&allowed, before)[0]),
            [33.3, 3.0, 3.0, 3.0]
        );
    }

    #[test]
    fn an_acceptance_only_raises_a_limit_and_a_given_one_overrides_both() {
        let allowed = fleet(
            vec![rule("type=b", 30.0, None)],
            vec![rule("role=replica", 12.0, None), rule("type=b", 9.0, None)],
        );
        assert_eq!(limits(&allowed, None), [5.0, 12.0, 30.0, 5.0]);
        assert_eq!(limits(&allowed.overridden(Some(2.0), None), None), [2.0; 4]);
    }
}
