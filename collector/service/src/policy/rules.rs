//! Setting, listing and removing the rules of the policy.

use chrono::{DateTime, Utc};
use patchwatch_store::{AllowanceRow, Labels, NewAllowance};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::require;
use crate::labels::{check_selector, narrowing};
use crate::page::{Page, PageQuery};
use crate::{Error, Result, Service};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRule {
    /// Only hosts with all of these labels. It replaces any rule that has the same.
    #[serde(default, rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    /// The cost allowed, in percent.
    pub max_change_pct: f64,
    /// A latency may always grow by this many microseconds, whatever share of it they are.
    pub floor_us: Option<f64>,
}

/// A rule of the policy, or a cost that was accepted for one rollout.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Allowance {
    pub id: i64,
    #[serde(rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    pub max_change_pct: f64,
    pub floor_us: Option<f64>,
    pub reason: Option<String>,
    /// The name of the token that set it.
    pub by: String,
    pub set_at: DateTime<Utc>,
}

/// Each host is held against every rule at each answer of the gate.
const MOST_RULES: usize = 200;
const TEXT_BYTES: usize = 2000;

/// Oldest first.
pub async fn list(service: &Service, query: &PageQuery) -> Result<Page<Allowance>> {
    Ok(query.paging()?.slice(rules(service).await?.iter().map(Allowance::from)))
}

pub async fn set(
    service: &Service,
    actor: &str,
    NewRule { selector, max_change_pct, floor_us }: NewRule,
) -> Result<Allowance> {
    check_selector(&selector)?;
    check_limit("max_change_pct", max_change_pct)?;
    require(
        floor_us.is_none_or(|floor| (0.0..1e9).contains(&floor)),
        "give floor_us as microseconds from 0 up",
    )?;
    let others =
        rules(service).await?.iter().filter(|row| row.allowance.selector != selector).count();
    require(
        others < MOST_RULES,
        format!("the policy holds at most {MOST_RULES} rules; give hosts a label that they share"),
    )?;
    let new = NewAllowance {
        rollout_id: None,
        selector,
        max_change_pct,
        floor_us,
        reason: None,
        actor: actor.into(),
    };
    let rule = Allowance::from(&service.store.allow(&new, &[]).await?);
    tracing::info!("token {actor:?} set the allowed cost to {}", rule.in_words());
    Ok(rule)
}

pub async fn remove(service: &Service, actor: &str, id: i64) -> Result<()> {
    let unknown =
        || Error::NotFound(format!("there is no rule {id}; `patchwatch policy list` shows them"));
    let row = rules(service).await?.into_iter().find(|row| row.id == id).ok_or_else(unknown)?;
    service.store.disallow(&row, &[]).await?;
    tracing::info!(
        "token {actor:?} removed the allowed cost of {}",
        Allowance::from(&row).in_words()
    );
    Ok(())
}

pub(crate) fn check_limit(name: &str, pct: f64) -> Result<()> {
    require((0.0..1e6).contains(&pct), format!("give {name} as a percentage from 0 up"))
}

/// A reason or a note, which may have several lines.
pub(crate) fn check_text(name: &str, text: &str) -> Result<String> {
    let text = text.trim().replace("\r\n", "\n");
    require(!text.is_empty(), format!("{name} is empty; say why, for whoever reads the timeline"))?;
    require(
        text.len() <= TEXT_BYTES,
        format!("{name} is over {TEXT_BYTES} bytes; shorten it, or link to the rest"),
    )?;
    let is_plain = !text.contains(|letter: char| letter.is_control() && !letter.is_whitespace());
    require(is_plain, format!("{name} has a control character; remove it"))?;
    Ok(text)
}

async fn rules(service: &Service) -> Result<Vec<AllowanceRow>> {
    let mut all = service.store.allowances().await?;
    all.retain(|row| row.allowance.rollout_id.is_none());
    Ok(all)
}

impl Allowance {
    /// "8% or 20 us where role=replica".
    pub fn in_words(&self) -> String {
        let floor = self.floor_us.map(|floor| format!(" or {floor} us")).unwrap_or_default();
        format!("{}%{floor}{}", self.max_change_pct, narrowing(&self.selector))
    }
}

impl From<&AllowanceRow> for Allowance {
    fn from(row: &AllowanceRow) -> Self {
        let NewAllowance { selector, max_change_pct, floor_us, reason, actor, .. } =
            row.allowance.clone();
        Self {
            id: row.id,
            selector,
            max_change_pct,
            floor_us,
            reason,
            by: actor,
            set_at: row.set_at,
        }
    }
}
