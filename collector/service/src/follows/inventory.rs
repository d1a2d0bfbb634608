//! What a round asks once for all machines: which there are, and the user's own queries about them.

use std::collections::BTreeSet;

use chrono::Utc;
use patchwatch_store::{Labels, Span};
use patchwatch_summary::floor;

use super::latency::MOST_SAMPLES;
use super::queries::Selector;
use super::settings::NewFollow;
use crate::promql::{Machines, Matrix, NAME, NODE_NAME, Prometheus, QueryError, Steps, moved};

pub(super) const UNAME: &str = "node_uname_info";
/// The names under which the answers to the user's queries are kept.
pub(super) const SAID_ROLE: &str = "said_role";
pub(super) const SAID_CLUSTER: &str = "said_cluster";
pub(super) const SAID_LAG: &str = "said_lag";

/// The finest step used to check whether two machines with the same name were running at the same time.
const FINEST_MS: i64 = 15_000;

pub(super) struct Inventory {
    series: Vec<Labels>,
    moved: BTreeSet<String>,
    pub(super) said: Matrix,
}

impl Inventory {
    pub(super) async fn read(
        server: &mut Prometheus,
        (settings, host_label): (&NewFollow, &str),
        span: Span,
        steps: Steps,
    ) -> Result<Self, QueryError> {
        let series = server.series(UNAME, span).await?;
        let moved =
            moved_machines(server, (&series, host_label), span, steps.step.max(FINEST_MS)).await?;
        let mut said = Matrix::new();
        for (name, query) in [
            (SAID_ROLE, &settings.role_query),
            (SAID_CLUSTER, &settings.cluster_query),
            (SAID_LAG, &settings.lag_query),
        ] {
            if let Some(query) = query {
                said.extend(named(name, server.range(query, steps, MOST_SAMPLES, |_| {}).await?));
            }
        }
        Ok(Self { series, moved, said })
    }

    pub(super) fn machines<'a>(
        &'a self,
        host_label: &'a str,
        targets: &'a BTreeSet<String>,
    ) -> Machines<'a> {
        Machines::new(self.series.iter(), host_label, targets, &self.moved)
    }
}

/// Gives all of a query's series one name.
pub(super) fn named(name: &str, matrix: Matrix) -> Matrix {
    let rename = |(mut labels, samples): (Labels, _)| {
        labels.insert(NAME.into(), name.into());
        (labels, samples)
    };
    matrix.into_iter().map(rename).collect()
}

async fn moved_machines(
    server: &mut Prometheus,
    (series, host_label): (&[Labels], &str),
    span: Span,
    step: i64,
) -> Result<BTreeSet<String>, QueryError> {
    let label = Machines::label_of(series.iter(), host_label);
    // Read a little past the span, to see the end of an address change that happened just as the span ended.
    let last = floor((span.to + 3 * step).min(Utc::now().timestamp_millis()), step);
    let (steps, mut all) = (Steps { first: floor(span.from, step), last, step }, BTreeSet::new());
    for names in Vec::from_iter(Machines::namesakes(series, label)).chunks(200) {
        let of_names = Selector::named(UNAME).of_hosts(NODE_NAME, names.iter().copied()).text("");
        let seen = server
            .range(&format!("count_over_time({of_names}[{step}ms])"), steps, MOST_SAMPLES, |_| {})
            .await?;
        let seen = seen
            .iter()
            .map(|(labels, samples)| (labels, samples.values.iter().map(|(time, _)| *time)));
        all.extend(moved(seen, label, (1, last)));
    }
    Ok(all)
}
