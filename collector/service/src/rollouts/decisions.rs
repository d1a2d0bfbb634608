//! What people decide about a rollout: to accept its cost, to dismiss it, or to leave a note.

use patchwatch_store::{HostFilter, Labels, NewAllowance, RolloutRow, Store};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::exposure::Progress;
use super::judge::{Judged, find, judged};
use super::judgement::Judgement;
use crate::error::require;
use crate::journal::EntryKind;
use crate::labels::{check_selector, in_words, matches};
use crate::policy::{Allowance, Policy, check_limit, check_text};
use crate::{Error, Result, Service};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAcceptance {
    /// The largest cost that is accepted, in percent.
    pub up_to_pct: f64,
    /// Only for hosts with all of these labels. It replaces any acceptance that has the same.
    #[serde(default, rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    pub reason: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Dismissal {
    pub reason: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Note {
    pub text: String,
}

pub async fn accept(
    service: &Service,
    actor: &str,
    id: &str,
    new: NewAcceptance,
) -> Result<Allowance> {
    check_limit("up_to_pct", new.up_to_pct)?;
    check_selector(&new.selector)?;
    let (reason, rollout) = (check_text("reason", &new.reason)?, find(service, id).await?);
    let filter =
        HostFilter { labels: new.selector.clone(), limit: Some(1), ..HostFilter::default() };
    let is_cohort =
        Judgement::of(&rollout).impacts.iter().any(|impact| matches(&impact.cohort, &new.selector));
    require(
        new.selector.is_empty() || is_cohort || !service.store.hosts(&filter).await?.is_empty(),
        format!("no host or cohort has {}; check its spelling", in_words(&new.selector)),
    )?;
    let text = format!(
        "Accepted a cost of up to {}%{}: {reason}",
        new.up_to_pct,
        crate::labels::narrowing(&new.selector)
    );
    let allowance = NewAllowance {
        rollout_id: Some(rollout.id.clone()),
        selector: new.selector,
        max_change_pct: new.up_to_pct,
        floor_us: None,
        reason: Some(reason),
        actor: actor.into(),
    };
    let entry = EntryKind::Accepted.entry(&rollout.id, Some(actor), text);
    Ok(Allowance::from(&service.store.allow(&allowance, &[entry]).await?))
}

/// Oldest first.
pub async fn acceptances(service: &Service, id: &str) -> Result<Vec<Allowance>> {
    let (id, policy) = (find(service, id).await?.id, Policy::load(&service.store).await?);
    Ok(policy.accepted_for(&id).map(Allowance::from).collect())
}

pub async fn withdraw(service: &Service, actor: &str, id: &str, acceptance: i64) -> Result<()> {
    let (id, policy) = (find(service, id).await?.id, Policy::load(&service.store).await?);
    let row = policy.accepted_for(&id).find(|row| row.id == acceptance).ok_or_else(|| {
        Error::NotFound(format!(
            "{id:?} has no acceptance {acceptance}; /api/v1/rollouts/{id}/acceptances lists them"
        ))
    })?;
    let text = format!("Withdrew the acceptance of up to {}.", Allowance::from(row).in_words());
    Ok(service.store.disallow(row, &[EntryKind::Withdrawn.entry(&id, Some(actor), text)]).await?)
}

/// It raises no alert and is not in progress, until it is restored or has spread.
pub async fn dismiss(
    service: &Service,
    actor: &str,
    id: &str,
    Dismissal { reason }: Dismissal,
) -> Result<()> {
    let reason = check_text("reason", &reason)?;
    let Judged { row: rollout, judgement, .. } = judged(service, id, Vec::new()).await?;
    let entry =
        EntryKind::Dismissed.entry(&rollout.id, Some(actor), format!("Dismissed: {reason}"));
    service.store.set_dismissed(Some((&reason, judgement.progress.patched as i64)), entry).await?;
    Ok(())
}

pub async fn restore(service: &Service, actor: &str, id: &str) -> Result<()> {
    let id = find(service, id).await?.id;
    let entry = EntryKind::Restored.entry(&id, Some(actor), "Restored.".into());
    match service.store.set_dismissed(None, entry).await? {
        true => Ok(()),
        false => {
            Err(Error::Conflict(format!("{id:?} is not dismissed, so there is nothing to restore")))
        }
    }
}

/// Restores a dismissed rollout once it spreads. A kernel that was dismissed as a trial on one host
/// must not reach the fleet unwatched.
pub(crate) async fn restore_if_spread(store: &Store, rollout: &RolloutRow) -> Result<()> {
    let Some(then) = rollout.dismissed_hosts else { return Ok(()) };
    let Progress { patched, total, .. } = Judgement::of(rollout).progress;
    // Twice as many hosts, or half of those that were left.
    let further = then.min((total as i64 - then) / 2).max(1);
    if patched as i64 >= then + further {
        let text = format!("Restored, since it has spread from {then} to {patched} hosts.");
        store.set_dismissed(None, EntryKind::Restored.entry(&rollout.id, None, text)).await?;
    }
    Ok(())
}

pub async fn note(service: &Service, actor: &str, id: &str, Note { text }: Note) -> Result<()> {
    let (text, id) = (check_text("text", &text)?, find(service, id).await?.id);
    Ok(service.store.record(&[EntryKind::Note.entry(&id, Some(actor), text)]).await?)
}
