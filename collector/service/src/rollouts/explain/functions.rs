//! Which kernel functions a patch made more expensive in one cohort, from its hosts' profiles.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_analysis::{
    EventKind, FlameFrame, FunctionCost, FunctionCosts, HostBlocks, PatchEvent, label,
    slower_functions,
};
use patchwatch_store::{HostRow, Span};

use super::basis::Basis;
use super::words::figure;
use crate::Result;
use crate::measurements::decoded;
use crate::patches::{Change, KERNEL, KERNEL_BUILD};
use crate::service::{Service, compute};

const HOSTS_PER_SIDE: usize = 12;
const BLOCKS_PER_SIDE: i64 = 24;
/// A database that has just started reads its files and fills its caches, which is not the patch's cost.
const WARM_UP_INTERVALS: i64 = 12;
const IN_A_SENTENCE: usize = 3;

/// `None` without enough profiles. `changes` are what the patch changed.
pub(super) async fn compare(
    service: &Service,
    basis: &Basis<'_>,
    changes: &[Change],
) -> Result<Option<(FunctionCosts, Vec<FlameFrame>)>> {
    let has_role = |host: &HostRow| {
        basis.impact.role.as_ref().is_none_or(|role| host.labels.get(label::ROLE) == Some(role))
    };
    let side =
        |patched| basis.side(patched).filter(|(host, _)| has_role(host)).take(HOSTS_PER_SIDE);
    let mut times = Vec::from_iter(side(true).filter_map(|(_, since)| since));
    times.sort_unstable();
    let Some(&typical) = times.get(times.len() / 2) else { return Ok(None) };

    let (mut hosts, mut sides) = (BTreeMap::new(), [Vec::new(), Vec::new()]);
    for (host, since) in side(true).chain(side(false)) {
        hosts.insert(host.id, HostBlocks { is_patched: since.is_some(), ..HostBlocks::default() });
        let spans = undisturbed(basis, host, since.unwrap_or(typical).timestamp_millis());
        sides.iter_mut().zip(spans).for_each(|(side, span)| side.push((host.id, span)));
    }
    for (is_after, spans) in [false, true].into_iter().zip(sides) {
        for row in service.store.profiles_within(&spans, BLOCKS_PER_SIDE).await? {
            let Some(host) = hosts.get_mut(&row.host_id) else { continue };
            if is_after { &mut host.after } else { &mut host.before }.push(decoded(&row));
        }
    }
    let is_new_kernel = changes.iter().any(|one| [KERNEL, KERNEL_BUILD].contains(&&*one.setting));
    compute(move || slower_functions(&Vec::from_iter(hosts.into_values()), is_new_kernel)).await
}

/// The host's spans before and after `split`, cut so that they include no other patch, change of role or warm-up.
fn undisturbed(basis: &Basis, host: &HostRow, split: i64) -> [Span; 2] {
    let warm_up = WARM_UP_INTERVALS * i64::from(host.interval_ms);
    let mut labels = host.labels.clone();
    labels.insert(label::HOST.into(), host.name.clone());
    let changes_level = |event: &&PatchEvent| {
        (event.kind.applies_patch() || event.kind == EventKind::RolledBack)
            && event.applies_to(&labels)
    };
    let role_since = basis.roles[&host.id].last().map_or(i64::MIN, |(since, _)| *since);
    let from = basis.span.from.max(role_since.saturating_add(warm_up));
    let mut before = Span { from, to: split };
    let mut after = Span { from: from.max(split + warm_up), to: Utc::now().timestamp_millis() };
    for event in basis.events.iter().filter(changes_level) {
        match event.time.cmp(&split) {
            std::cmp::Ordering::Less => before.from = before.from.max(event.end() + warm_up),
            std::cmp::Ordering::Equal => after.from = after.from.max(event.end() + warm_up),
            std::cmp::Ordering::Greater => after.to = after.to.min(event.time),
        }
    }
    [before, after]
}

/// For a cohort that `is_hurt`, finding nothing is worth saying too.
pub(super) fn sentences(costs: &FunctionCosts, is_hurt: bool) -> Vec<String> {
    let each = if costs.per_request { "per request" } else { "per second" };
    let added = |FunctionCost { added_us, interval_us: [low, high], .. }: &FunctionCost| {
        format!("{} us more CPU {each} ({} to {})", figure(*added_us), figure(*low), figure(*high))
    };
    let function = |cost: &FunctionCost| {
        let job = cost.family.map(|family| format!(": {}", family.words())).unwrap_or_default();
        format!("The kernel spends {} in {}{job}.", added(cost), cost.function)
    };
    let mut sentences = Vec::from_iter(costs.functions.iter().take(IN_A_SENTENCE).map(function));
    sentences.extend(costs.own_code.as_ref().map(|cost| {
        format!(
            "The database's own code takes {}, as it does with colder caches or less speculation.",
            added(cost)
        )
    }));
    if sentences.is_empty() && costs.total.interval_us[0] > 0.0 {
        sentences.push(format!(
            "The profile shows {}, but no function stands out.",
            added(&costs.total)
        ));
    } else if sentences.is_empty() && is_hurt {
        let [low, high] = costs.total.interval_us.map(figure);
        sentences
            .push(format!("The profile shows no clear rise in CPU: {low} to {high} us {each}."));
    }
    sentences
}
