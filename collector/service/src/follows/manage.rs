//! Adding and removing follows.

use chrono::Utc;
use patchwatch_proto::{Source, Stream};
use patchwatch_store::{FollowRow, time_of};
use patchwatch_summary::{FIVE_MINUTES, StreamKey, floor};

use super::preview::try_out;
use super::settings::{NewFollow, Settings};
use super::status::{Follow, find, get};
use crate::error::require;
use crate::{Error, Result, Service};

const MOST_FOLLOWS: usize = 100;

#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[schema(as = FollowPreview)]
pub struct Preview {
    /// What was found, assumed and missed, in sentences.
    pub notes: Vec<String>,
}

/// What [`add`] would find. It stores nothing.
pub async fn preview(new: NewFollow) -> Result<Preview> {
    Ok(Preview { notes: try_out(&mut new.check()?).await? })
}

/// Tries it on its Prometheus first, so that a mistake is told at once.
pub async fn add(service: &Service, new: NewFollow) -> Result<Follow> {
    let mut settings = new.check()?;
    let (notes, name) = (try_out(&mut settings).await?, &settings.given.name);
    if !save(service, &settings, false).await? {
        return Err(Error::Conflict(format!(
            "there is a follow {name:?} already; remove it, or choose another name"
        )));
    }
    let mut follow = get(service, name).await?;
    follow.notes = notes;
    Ok(follow)
}

/// Makes these the follows that the collector's file declares, and removes any that it did before.
/// Their Prometheus need not be up.
pub async fn declare(service: &Service, declared: Vec<NewFollow>) -> Result<()> {
    let mut all = Vec::<Settings>::new();
    for (number, new) in (1..).zip(declared) {
        let in_place =
            |error| Error::invalid(format!("[[follow]] number {number} in --config: {error}"));
        let settings = new.check().map_err(in_place)?;
        let is_new = all.iter().all(|other| other.given.name != settings.given.name);
        require(is_new, "it has the name of an earlier one; rename it").map_err(in_place)?;
        all.push(settings);
    }
    for row in service.store.follows().await? {
        if row.declared && all.iter().all(|settings| settings.given.name != row.name) {
            service.store.remove_follow(&row.name).await?;
        }
    }
    for settings in &all {
        save(service, settings, true).await?;
    }
    Ok(())
}

/// What it stored stays.
pub async fn remove(service: &Service, name: &str) -> Result<()> {
    if find(&service.store, name).await?.declared {
        return Err(Error::Conflict(format!(
            "follow {name:?} is declared in --config; remove it there, and restart"
        )));
    }
    Ok(service.store.remove_follow(name).await?)
}

async fn save(service: &Service, settings: &Settings, declared: bool) -> Result<bool> {
    let (name, rows, now) = (&settings.given.name, service.store.follows().await?, Utc::now());
    let others = || rows.iter().filter(|row| row.name != *name);
    require(
        others().count() < MOST_FOLLOWS,
        format!("there are {MOST_FOLLOWS} follows already; remove one"),
    )?;
    // A tag keeps streams apart when a metric is followed twice, or when a follow is changed to measure something else.
    let key = |number: usize| {
        let tag = if number > 1 { format!("{name}-{number}") } else { name.clone() };
        let stream = Stream {
            name: settings.stream_name().into(),
            source: Source::Prometheus.as_str().into(),
            tags: (number > 0).then(|| ("follow".into(), tag)).into_iter().collect(),
            ..Stream::default()
        };
        StreamKey::of(&stream).as_stored().to_owned()
    };
    let (meaning, known) = (settings.meaning(), service.store.followed_meanings().await?);
    let fits = |stream: &String| {
        others().all(|row| row.stream != *stream)
            && known.get(stream).is_none_or(|was| *was == meaning)
    };
    let own = rows.iter().filter(|row| row.name == *name && known.contains_key(&row.stream));
    let stream =
        own.map(|row| row.stream.clone()).chain((0..).map(key)).find(fits).unwrap_or_default();
    let began = time_of(floor(now.timestamp_millis() - settings.history_ms, FIVE_MINUTES));
    let row = FollowRow {
        name: name.clone(),
        settings: serde_json::to_value(&settings.given)?,
        declared,
        stream,
        host_label: None,
        began,
        until: began,
        caught_up_at: None,
        problem: None,
        created_at: now,
    };
    Ok(service.store.save_follow(&row, &meaning).await?)
}
