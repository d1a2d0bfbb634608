//! Declaring the date of a patch that hosts cannot see.

use std::collections::BTreeMap;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use patchwatch_proto::check_name;
use patchwatch_store::Mark;
use patchwatch_summary::RolloutKind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::judge::find;
use super::view::{Rollout, rollout};
use crate::labels::check_selector;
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

pub async fn mark(service: &Service, new: NewMark) -> Result<Rollout> {
    check_name("name", &new.name)?;
    check_selector(&new.selector)?;
    let day = new.at.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN).and_utc());
    let time = day.or(DateTime::parse_from_rfc3339(&new.at).ok().map(|time| time.to_utc()));
    let unclear =
        || Error::invalid(format!("at is {:?}; write 2018-01-03 or 2018-01-03T14:00:00Z", new.at));
    let time = time.filter(|time| (1970..3000).contains(&time.year())).ok_or_else(unclear)?;
    let named = patches::rollout_named(new.name, RolloutKind::Declared);
    let mark = Mark {
        rollout_id: named.id.clone(),
        time,
        whole_day: day.is_some(),
        selector: new.selector,
        made_at: chrono::Utc::now(),
    };
    service.store.mark(&named, &mark).await?;
    rollout(service, &named.id, Vec::new()).await
}

/// Takes back a rollout's declared dates. A rollout that was only declared goes with them.
pub async fn unmark(service: &Service, id: &str) -> Result<()> {
    let removed = service.store.unmark(&find(service, id).await?.id).await?;
    removed.then_some(()).ok_or_else(|| {
        Error::NotFound(format!("no date was declared for {id:?}; only a mark can be taken back"))
    })
}
