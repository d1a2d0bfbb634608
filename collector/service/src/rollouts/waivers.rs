//! Setting one check of a rollout's gate aside for a time.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use patchwatch_analysis::{CheckName, Decision, Fact, Finding, clock_time, label};
use patchwatch_store::{HostRow, Labels, WaiverRow};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::judge::find;
use crate::error::require;
use crate::journal::EntryKind;
use crate::labels::{check_in_use, check_selector, matches, narrowing};
use crate::policy::check_text;
use crate::{Result, Service};

const LONGEST_DAYS: u32 = 30;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWaiver {
    pub check: CheckName,
    /// Only for findings whose hosts all have these labels. It replaces any waiver that has the same.
    #[serde(default, rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    /// How long it lasts from now. 0 ends the one that it replaces.
    pub seconds: u32,
    pub reason: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Waiver {
    check: String,
    #[serde(rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    selector: Labels,
    until: DateTime<Utc>,
    reason: String,
    by: String,
}

pub async fn waive(service: &Service, actor: &str, id: &str, new: NewWaiver) -> Result<Waiver> {
    let NewWaiver { check, selector, seconds, reason } = new;
    check_selector(&selector)?;
    require(
        seconds <= LONGEST_DAYS * 86_400,
        format!("a waiver lasts at most {LONGEST_DAYS} days; give a shorter time, and renew it"),
    )?;
    let (reason, rollout_id) = (check_text("reason", &reason)?, find(service, id).await?.id);
    check_in_use(&service.store, &selector).await?;
    let (until, hosts) = (Utc::now() + TimeDelta::seconds(seconds.into()), narrowing(&selector));
    let text = match seconds {
        0 => format!("Ended the waiver of the {check} check{hosts}: {reason}"),
        _ => {
            let until = clock_time(until.timestamp_millis());
            format!("Waived the {check} check{hosts} until {until}: {reason}")
        }
    };
    let (check_name, actor) = (check.to_string(), actor.to_owned());
    let row = WaiverRow { rollout_id, check_name, selector, until, reason, actor };
    let entry = EntryKind::Waived.entry(&row.rollout_id, Some(&row.actor), text);
    service.store.waive(&row, entry).await?;
    Ok(row.into())
}

/// Those in force, oldest first.
pub async fn list(service: &Service, id: &str) -> Result<Vec<Waiver>> {
    let (id, all) = (find(service, id).await?.id, service.store.waivers().await?);
    Ok(all.into_iter().filter(|row| row.rollout_id == id).map(Waiver::from).collect())
}

/// Turns each of a rollout's findings that a waiver covers into a pass that says so. A finding that
/// names no host is about all `hosts` of its cohort.
pub(crate) fn apply(
    waivers: &[WaiverRow],
    (rollout, hosts): (&str, &[HostRow]),
    findings: &mut [Finding],
) {
    let own = Vec::from_iter(waivers.iter().filter(|row| row.rollout_id == rollout));
    if own.is_empty() {
        return;
    }
    let by_name = BTreeMap::from_iter(hosts.iter().map(|host| (&host.name, &host.labels)));
    // A finding that data has not been judged yet cannot be waived.
    let is_found = |one: &&mut Finding| {
        let is_unjudged = matches!(one.fact, Fact::Unexamined | Fact::Lacking { .. });
        one.decision != Decision::Pass && !is_unjudged
    };
    for finding in findings.iter_mut().filter(is_found) {
        let mut about = Vec::from_iter(finding.hosts.iter().filter_map(|name| by_name.get(name)));
        if finding.hosts.is_empty() {
            let role = finding.role.iter().map(|role| (label::ROLE.to_owned(), role.clone()));
            let cohort = finding.cohort.iter().flatten().map(|(a, b)| (a.clone(), b.clone()));
            let cohort = cohort.chain(role).collect();
            about.extend(by_name.values().filter(|labels| matches(labels, &cohort)));
        }
        let of_check = || own.iter().filter(|row| row.check_name == finding.check.to_string());
        let covering = |labels: &Labels| of_check().find(|row| matches(labels, &row.selector));
        let each: Option<Vec<_>> = about.iter().map(|labels| covering(labels)).collect();
        let first_to_end = each.and_then(|all| all.into_iter().min_by_key(|row| row.until));
        if let Some(row) = first_to_end.or(covering(&Labels::new())) {
            let (by, reason, found) = (row.actor.clone(), row.reason.clone(), finding.sentence());
            finding.fact = Fact::Waived { by, reason, until: row.until.timestamp_millis(), found };
            finding.decision = Decision::Pass;
        }
    }
}

impl From<WaiverRow> for Waiver {
    fn from(WaiverRow { check_name, selector, until, reason, actor, .. }: WaiverRow) -> Self {
        Self { check: check_name, selector, until, reason, by: actor }
    }
}
