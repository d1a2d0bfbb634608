//! What a rollout is started with.

use chrono::{DateTime, Utc};
use patchwatch_plan::Window;
use patchwatch_store::Labels;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::require;
use crate::labels::{check_selector, in_words, matches, narrowing};
use crate::policy::check_limit;
use crate::{Error, Result};

const MOST_RULES: usize = 50;
/// A replica that is further behind than this could not take over.
const USUAL_LAG_MS: u32 = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartTerms {
    /// Only hosts with all of these labels. Its gate is asked about them alone.
    #[serde(rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    /// Only these hosts, if there are any.
    pub hosts: Vec<String>,
    /// Hosts with the first set of labels go before all others, then those with the second.
    #[schema(value_type = Vec<BTreeMap<String, String>>)]
    pub first: Vec<Labels>,
    /// Near this time it goes on with weaker evidence, but never past a sign of harm.
    pub finish_by: Option<DateTime<Utc>>,
    /// When hosts may go, each as `Mon-Fri 22:00-04:00 Europe/Berlin`. By default, at any time.
    pub windows: Vec<String>,
    /// The cost allowed, in percent. It overrides the stored policy and any acceptance.
    pub max_change_pct: Option<f64>,
    /// How far a replica may be behind and count as caught up: 10,000 by default.
    pub max_lag_ms: Option<u32>,
    /// The most hosts that may be away together: by default a tenth and at least 3, or 1 where a
    /// standalone host has no role.
    pub at_once: Option<u32>,
    /// Hosts that are in no cluster may go, although their databases are then down.
    pub standalone: bool,
    /// Hosts with any of these sets of labels may go where nothing shows that their cluster can do
    /// without them: it has two members, no primary, no readable lag, or needs their commits.
    #[schema(value_type = Vec<BTreeMap<String, String>>)]
    pub unchecked: Vec<Labels>,
    /// Replicas with any of these sets of labels are behind on purpose.
    #[schema(value_type = Vec<BTreeMap<String, String>>)]
    pub delayed: Vec<Labels>,
    /// Takes in hosts that run a kernel of another distribution or flavour too.
    pub any_kernel: bool,
    /// A different number picks different canary hosts.
    pub seed: u64,
}

impl StartTerms {
    pub(super) fn check(&self) -> Result<()> {
        let rules = || self.first.iter().chain(&self.unchecked).chain(&self.delayed);
        require(
            rules().count() + self.windows.len() <= MOST_RULES,
            format!("give at most {MOST_RULES} windows and sets of labels"),
        )?;
        rules().chain([&self.selector]).try_for_each(check_selector)?;
        self.max_change_pct.iter().try_for_each(|pct| check_limit("max_change_pct", *pct))?;
        require(self.at_once != Some(0), "with at_once at 0 no host could go; give 1 or more")?;
        self.parsed_windows().map(drop)
    }

    pub(super) fn parsed_windows(&self) -> Result<Vec<Window>> {
        self.windows.iter().map(|text| text.parse().map_err(Error::Invalid)).collect()
    }

    /// For a replica with these labels.
    pub(super) fn most_lag_ms(&self, labels: &Labels) -> f64 {
        match self.delayed.iter().any(|rule| matches(labels, rule)) {
            true => f64::INFINITY,
            false => self.max_lag_ms.unwrap_or(USUAL_LAG_MS).into(),
        }
    }

    pub(super) fn is_unchecked(&self, labels: &Labels) -> bool {
        self.unchecked.iter().any(|rule| matches(labels, rule))
    }

    /// For the timeline, after "Started".
    pub(super) fn in_words(&self) -> String {
        let rules = |name: &str, all: &[Labels]| {
            Vec::from_iter(all.iter().map(|labels| format!("{name} {}", in_words(labels))))
        };
        let mut parts = rules("first", &self.first);
        parts.extend(self.finish_by.map(|time| format!("to finish by {}", time.to_rfc3339())));
        parts.extend(self.windows.iter().map(|window| format!("in the window {window}")));
        parts.extend(self.max_change_pct.map(|pct| format!("with a limit of {pct}%")));
        parts.extend(self.standalone.then(|| "with standalone hosts".into()));
        parts.extend(rules("unchecked", &self.unchecked));
        parts.extend(rules("delayed", &self.delayed));
        parts.iter().fold(narrowing(&self.selector), |text, part| format!("{text}; {part}"))
    }
}
