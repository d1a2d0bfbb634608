//! What a rollout did to a cohort.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use patchwatch_summary::Labels;

/// What a rollout did to one cohort. The top-level figures are those of the headline metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Impact {
    pub rollout: String,
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, String>))]
    pub cohort: Labels,
    /// Null when the cohort has several instance types.
    pub instance_type: Option<String>,
    pub metric: String,
    pub verdict: Verdict,
    /// The change in the metric's own direction: positive means that the value rose.
    pub change_pct: Option<f64>,
    /// The 95% interval of `change_pct`, widened because a rollout is tested again each time new data arrive.
    pub interval_pct: Option<[f64; 2]>,
    pub higher_is_better: bool,
    pub stream: Option<String>,
    /// Neither the file nor a flag said whether higher or lower is better, so the direction was assumed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub direction_assumed: bool,
    /// The role that the figures are for, where the cohort has several.
    pub role: Option<String>,
    /// The typical value without the patch.
    pub before: Option<f64>,
    /// `before` with the change applied: the same hours and load, with the patch.
    pub after: Option<f64>,
    pub unit: Option<String>,
    /// Hosts that have had the patch, rolled back since or not.
    pub patched_hosts: Vec<String>,
    /// Hosts that ran without the patch while others ran with it.
    pub control_hosts: Vec<String>,
    /// What the patched hosts were measured against, in a few words.
    pub compared_with: Option<String>,
    /// There were no control hosts, so any other change at the same time is attributed to the patch.
    pub uncontrolled: bool,
    /// What was compared and what was left out, in sentences.
    pub evidence: Vec<String>,
    /// Why the cost is no longer there: every host was rolled back, or it went away.
    pub ended: Option<String>,
    /// How the latency distribution moved, when it clearly did.
    pub shape: Option<Shape>,
    /// About how many more seconds of data a verdict needs. Null if waiting will not help.
    pub needs_seconds: Option<u64>,
    /// Every metric and stream, then each role's own headline, then the headline by workload and host.
    pub breakdown: Vec<Part>,
    /// What the gate's checks found in slices of the data, worst first.
    pub findings: Vec<Finding>,
    /// An estimate from similar cohorts. Present only while this cohort has no verdict of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pooled: Option<Pooled>,
}

/// The conclusion about a change, which depends on where its 95% interval lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Wholly on the bad side of zero, and not inside the tolerance.
    Regression,
    /// Wholly on the good side of zero, and not inside the tolerance.
    Improvement,
    /// Inside the tolerance.
    NoChange,
    /// None of these yet.
    Inconclusive,
    /// Too little before or after the patch to form an interval.
    #[default]
    InsufficientData,
}

/// How a latency distribution moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// The same time was added to every percentile.
    Constant,
    /// Every percentile was multiplied alike.
    Factor,
    /// The tail moved and the median did not.
    Tail,
}

/// One line of an impact's breakdown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Part {
    pub kind: PartKind,
    /// The name of the metric, role, workload or host.
    pub name: String,
    pub metric: String,
    pub stream: Option<String>,
    /// The source of the stream's timings, such as StatsD or a probe.
    pub source: Option<String>,
    /// Set only if the cohort has several roles.
    pub role: Option<String>,
    pub higher_is_better: bool,
    pub verdict: Verdict,
    pub change_pct: Option<f64>,
    /// The interval of `change_pct`, widened for the number of parts of this kind (a Bonferroni correction).
    pub interval_pct: Option<[f64; 2]>,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub unit: Option<String>,
    /// A host that moved far more than its peers, and is therefore left out of `change_pct`.
    pub outlier: Option<Outlier>,
    /// For a host: its weight in the estimate of the cohort's change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight_pct: Option<f64>,
    /// The hosts of this line had no control hosts to be compared with.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub uncontrolled: bool,
}

/// A host that moved far more than its peers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Outlier {
    pub host: String,
    pub change_pct: f64,
}

/// The combined estimate of similar cohorts. It is not a verdict, and the gate does not use it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Pooled {
    /// The names of the first few cohorts that were combined. `count` is the number of all of them.
    pub cohorts: Vec<String>,
    pub count: usize,
    pub change_pct: f64,
    /// A prediction interval: where the change of another such cohort would lie, given how much these differ.
    pub interval_pct: [f64; 2],
}

/// What a breakdown splits by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// One metric of one stream.
    #[default]
    Metric,
    Workload,
    Host,
    /// The headline of one role that a patched host has now.
    Role,
}

impl Impact {
    /// The impact's top-level figures, in the form of a breakdown line.
    pub fn headline(&self) -> Part {
        let Self { metric, stream, role, unit, .. } = self.clone();
        let Self {
            verdict,
            change_pct,
            interval_pct,
            before,
            after,
            higher_is_better,
            uncontrolled,
            ..
        } = *self;
        let of_stream =
            self.breakdown.iter().find(|part| part.stream == stream && part.source.is_some());
        Part {
            source: of_stream.and_then(|part| part.source.clone()),
            metric,
            stream,
            role,
            unit,
            verdict,
            change_pct,
            interval_pct,
            before,
            after,
            higher_is_better,
            uncontrolled,
            ..Part::default()
        }
    }

    /// The same cohort and hosts, with the figures of another line of its breakdown.
    pub fn with_headline(&self, part: &Part) -> Self {
        let Part { metric, stream, role, unit, .. } = part.clone();
        let Part {
            verdict,
            change_pct,
            interval_pct,
            before,
            after,
            higher_is_better,
            uncontrolled,
            ..
        } = *part;
        let Self { rollout, cohort, instance_type, patched_hosts, control_hosts, .. } = self;
        Self {
            metric,
            stream,
            role,
            unit,
            verdict,
            change_pct,
            interval_pct,
            before,
            after,
            higher_is_better,
            uncontrolled,
            rollout: rollout.clone(),
            cohort: cohort.clone(),
            instance_type: instance_type.clone(),
            patched_hosts: patched_hosts.clone(),
            control_hosts: control_hosts.clone(),
            breakdown: vec![part.clone()],
            ..Self::default()
        }
    }

    pub fn cohort_name(&self) -> String {
        crate::words::cohort_name(&self.cohort)
    }
}

impl Verdict {
    /// Whether the verdict is still undecided and needs more data.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Inconclusive | Self::InsufficientData)
    }

    /// The name used in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Regression => "regression",
            Self::Improvement => "improvement",
            Self::NoChange => "no_change",
            Self::Inconclusive => "inconclusive",
            Self::InsufficientData => "insufficient_data",
        }
    }

    /// The verdict for a change with this interval.
    pub fn of([low, high]: [f64; 2], tolerance_pct: f64, higher_is_better: bool) -> Self {
        if low >= -tolerance_pct && high <= tolerance_pct {
            Self::NoChange
        } else if low <= 0.0 && high >= 0.0 {
            Self::Inconclusive
        } else if (low > 0.0) == higher_is_better {
            Self::Improvement
        } else {
            Self::Regression
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.as_str().replace('_', " "))
    }
}
