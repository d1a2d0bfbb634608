//! Declaring the date of a patch that hosts cannot see.

use std::collections::BTreeMap;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, SecondsFormat};
use patchwatch_proto::check_name;
use patchwatch_store::{Mark, Time};
use patchwatch_summary::RolloutKind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::judge::find;
use super::view::{Rollout, rollout};
use crate::journal::EntryKind;
use crate::labels::{check_in_use, check_selector, narrowing};
use crate::{Error, Result, Service, patches};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMark {
    /// Marking a name again adds a wave to its rollout.
    pub name: String,
    /// An RFC 3339 time, or a date, whose whole day is then left out.
    pub at: String,
    /// Only hosts with all of these labels. `host` and `instance_type` are labels too.
    #[serde(default, rename = "where")]
    pub selector: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DeclaredDate {
    pub id: i64,
    /// An RFC 3339 time, or a date.
    pub at: String,
    #[serde(rename = "where")]
    pub selector: BTreeMap<String, String>,
}

impl DeclaredDate {
    fn of(mark: &Mark) -> Self {
        let at = match mark.whole_day {
            true => mark.time.date_naive().to_string(),
            false => mark.time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        };
        Self { id: mark.id, at, selector: mark.selector.clone() }
    }

    pub fn in_words(&self) -> String {
        format!("{}{}", self.at, narrowing(&self.selector))
    }
}

pub async fn mark(service: &Service, actor: &str, new: NewMark) -> Result<Rollout> {
    check_name("name", &new.name)?;
    check_selector(&new.selector)?;
    let (time, whole_day) = parse_date("at", &new.at)?;
    if !service.store.has_imports(&new.selector).await? {
        check_in_use(&service.store, &new.selector).await?;
    }
    let named = patches::rollout_named(new.name, RolloutKind::Declared);
    let mark = Mark {
        id: 0,
        rollout_id: named.id.clone(),
        time,
        whole_day,
        selector: new.selector,
        made_at: chrono::Utc::now(),
    };
    let entry = EntryKind::Marked.entry(
        &named.id,
        Some(actor),
        format!("Marked {}.", DeclaredDate::of(&mark).in_words()),
    );
    service.store.mark(&named, &mark, &[entry]).await?;
    rollout(service, &named.id, Vec::new()).await
}

/// Earliest first.
pub async fn marks(service: &Service, id: &str) -> Result<Vec<DeclaredDate>> {
    let (id, all) = (find(service, id).await?.id, service.store.marks().await?);
    Ok(all.iter().filter(|mark| mark.rollout_id == id).map(DeclaredDate::of).collect())
}

/// Takes back one declared date, or all. A rollout that was only declared goes with its last.
pub async fn unmark(service: &Service, actor: &str, id: &str, only: Option<i64>) -> Result<()> {
    let (rollout, mut marks) = (find(service, id).await?.id, marks(service, id).await?);
    marks.retain(|mark| only.is_none_or(|only| mark.id == only));
    if marks.is_empty() {
        return Err(Error::NotFound(match only {
            None => format!("no date was declared for {id:?}; only a mark can be taken back"),
            Some(only) => {
                format!("{id:?} has no mark {only}; /api/v1/rollouts/{rollout}/marks lists them")
            }
        }));
    }
    let entry = |mark: &DeclaredDate| {
        EntryKind::Unmarked.entry(
            &rollout,
            Some(actor),
            format!("Took back the mark of {}.", mark.in_words()),
        )
    };
    let (ids, entries): (Vec<_>, Vec<_>) = marks.iter().map(|mark| (mark.id, entry(mark))).unzip();
    Ok(service.store.unmark(&rollout, &ids, &entries).await?)
}

/// Also returns whether it was a date with no time.
pub(super) fn parse_date(name: &str, text: &str) -> Result<(Time, bool)> {
    let day = text.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN).and_utc());
    let time = day.or(DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc()));
    let unclear =
        || Error::invalid(format!("{name} is {text:?}; write 2018-01-03 or 2018-01-03T14:00:00Z"));
    Ok((
        time.filter(|time| (1970..3000).contains(&time.year())).ok_or_else(unclear)?,
        day.is_some(),
    ))
}
