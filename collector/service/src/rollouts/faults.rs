//! Kernel faults on every host of a cohort.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{EventLog, Finding, check_faults};
use patchwatch_store::{FaultRow, Store, time_of};

use super::exposure::LiveCohort;
use crate::Result;

/// One finding for each kind of fault that holds the gate. `restarts` gives the hosts and time spans to check.
pub(super) async fn check(
    store: &Store,
    cohort: &LiveCohort<'_>,
    restarts: &[EventLog],
) -> Result<Vec<Finding>> {
    let names = BTreeMap::from_iter(cohort.hosts.iter().map(|host| (host.id, &*host.name)));
    let Some(from) = restarts.iter().map(|log| log.span.0).min() else { return Ok(Vec::new()) };
    let rows = store.kernel_faults(&Vec::from_iter(names.keys().copied()), time_of(from)).await?;
    let mut found = BTreeMap::<_, Vec<&FaultRow>>::new();
    for row in &rows {
        found.entry((&*row.fault.kind, names[&row.host_id])).or_default().push(row);
    }
    let of_kind = |kind: &str| {
        let log = |like: &EventLog| {
            let own = found.get(&(kind, &*like.host)).into_iter().flatten();
            let times = own.map(|row| row.time.timestamp_millis());
            EventLog { times: times.filter(|time| *time <= like.span.1).collect(), ..like.clone() }
        };
        let function = |host: &str| found.get(&(kind, host))?.last()?.fault.function.clone();
        check_faults(kind, &Vec::from_iter(restarts.iter().map(log)), function)
    };
    let kinds = BTreeSet::from_iter(found.keys().map(|(kind, _)| *kind));
    Ok(kinds.into_iter().filter_map(of_kind).collect())
}
