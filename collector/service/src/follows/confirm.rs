//! Whether what is stored of agentless hosts still holds, since it is a few steps old.

use std::collections::BTreeSet;

use chrono::Utc;
use patchwatch_analysis::label;
use patchwatch_proto::Host;
use patchwatch_store::{FollowRow, FollowedTarget, HostRow, Span, Store};

use super::inventory::Inventory;
use super::members::{has_role_from_database, kind_of};
use super::nodes::NodeSeries;
use super::round::LOOKBACK;
use super::settings::Settings;
use crate::promql::Steps;
use crate::{Error, Result};

/// Asks Prometheus about the agentless ones among `hosts`. Returns a sentence if it cannot answer, or
/// if one has lost its database, stopped replicating or changed its role since it was last read.
pub(crate) async fn why_stored_state_is_unreliable(
    store: &Store,
    hosts: &[&HostRow],
) -> Result<Option<String>> {
    let mut left = Vec::from_iter(hosts.iter().copied().filter(|host| host.agentless));
    if left.is_empty() {
        return Ok(None);
    }
    for row in store.follows().await? {
        let mut targets = store.followed_targets(&row.stream).await?;
        targets.sort_by_key(|target| std::cmp::Reverse(target.until));
        let target_of = |host: &HostRow| targets.iter().find(|target| target.host_id == host.id);
        let own = left.extract_if(.., |host| target_of(host).is_some());
        let own = Vec::from_iter(own.filter_map(|host| Some((host, target_of(host)?))));
        match ask(store, &row, &own).await {
            Ok(None) => {}
            Err(Error::Invalid(why)) => {
                return Ok(Some(format!("Its cluster cannot be seen just now: {why}.")));
            }
            other => return other,
        }
    }
    Ok(None)
}

async fn ask(
    store: &Store,
    row: &FollowRow,
    hosts: &[(&HostRow, &FollowedTarget)],
) -> Result<Option<String>> {
    let Some(host_label) = row.host_label.as_deref().filter(|_| !hosts.is_empty()) else {
        return Ok(None);
    };
    let (settings, now) = (Settings::stored(&row.settings)?, Utc::now().timestamp_millis());
    let (mut server, steps) =
        (settings.server()?, Steps { first: now, last: now, step: settings.step_ms });
    let span = Span { from: now - LOOKBACK.0, to: now };
    let inventory =
        Inventory::read(&mut server, (&settings.given, host_label), span, steps).await?;
    let targets = BTreeSet::from_iter(hosts.iter().map(|(_, one)| one.target.clone()));
    let machines = inventory.machines(host_label, &targets);
    let batch = Vec::from_iter(targets.iter().map(String::as_str));
    let series = NodeSeries::read(&mut server, &machines, &batch, steps).await?;
    let nodes = series.by_machine(&machines, &inventory.said);
    let known = store.descriptions(&Vec::from_iter(hosts.iter().map(|(host, _)| host.id))).await?;
    for ((host, one), (known, _)) in hosts.iter().zip(known) {
        let Some(machine) = machines.find(&one.target) else { continue };
        let scraped = nodes.get(machine.id).and_then(|windows| windows.get(&now));
        let Some(scraped) = scraped.filter(|scraped| !scraped.is_down()) else {
            return Ok(Some(format!(
                "Prometheus cannot reach {} or its database just now.",
                host.name
            )));
        };
        if scraped.has_stopped_replicating() {
            return Ok(Some(format!("{} is not replicating just now.", host.name)));
        }
        let mut description = Host::default();
        scraped.describe(&mut description, &settings.given);
        if has_role_from_database(&known.context) && !has_role_from_database(&description.context) {
            return Ok(Some(format!("Prometheus cannot see {}'s database just now.", host.name)));
        }
        let [stored, seen] =
            [&host.labels, &description.labels].map(|labels| labels.get(label::ROLE));
        if seen.is_some_and(|seen| Some(kind_of(seen)) != stored.map(|role| kind_of(role))) {
            return Ok(Some(format!("{} has just changed its role.", host.name)));
        }
    }
    Ok(None)
}
