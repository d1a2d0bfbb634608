//! Adding and removing follows.

use chrono::Utc;
use patchwatch_analysis::words::{count, some_of};
use patchwatch_proto::{Source, Stream};
use patchwatch_store::{FollowRow, Span, time_of};
use patchwatch_summary::{DAY, FIVE_MINUTES, HOUR, StreamKey, floor};

use super::latency::{self, Form};
use super::naming::Machines;
use super::nodes::UNAME;
use super::queries::Window;
use super::settings::{NewFollow, Settings, Subject};
use super::status::{Follow, find, get};
use crate::error::require;
use crate::promql::Steps;
use crate::{Error, Result, Service};

const MOST_FOLLOWS: usize = 100;

/// Tries it on its Prometheus first, so that a mistake is told at once.
pub async fn add(service: &Service, new: NewFollow) -> Result<Follow> {
    let settings = new.check()?;
    let (notes, name) = (try_out(&settings).await?, &settings.given.name);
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
    // A second follow of one metric gets a tag, and so does one that was changed to mean something else.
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

/// Returns what it found and assumed, in sentences.
async fn try_out(settings: &Settings) -> Result<Vec<String>> {
    let (mut server, now) = (settings.server()?, Utc::now().timestamp_millis());
    let span = Span { from: now - settings.history_ms.clamp(HOUR, DAY), to: now };
    let steps = Steps { first: now - 2 * FIVE_MINUTES, last: now, step: FIVE_MINUTES };
    let found = latency::find(&mut server, settings, span, steps).await?.ok_or_else(|| {
        let what = if matches!(settings.subject, Subject::Query { .. }) {
            "the query gives no series now"
        } else {
            "there is no recent series of that histogram"
        };
        Error::invalid(format!(
            "{what} at {}; try it there, and check the name and the selector",
            server.name()
        ))
    })?;
    let (label, targets) =
        (&found.host_label, Vec::from_iter(found.targets.iter().map(String::as_str)));
    let mut notes = vec![format!(
        "The label {label} names {}: {}.",
        count(targets.len(), "host"),
        some_of(&targets)
    )];
    notes.extend((label == "instance" && settings.given.host_label.is_none()).then(|| {
        "If those are applications and not database hosts, remove this follow and give --host-label.".into()
    }));
    notes.push(format!(
        "Its values are taken as {}.",
        match settings.unit_us {
            1e6 => "seconds".into(),
            1e3 => "milliseconds".into(),
            micros => format!("units of {micros} microseconds"),
        }
    ));
    let window = Window { width_ms: FIVE_MINUTES, lookback_ms: FIVE_MINUTES };
    let timings = found
        .read(&mut server, settings, &targets[..targets.len().min(20)], (steps, window))
        .await?;
    notes.extend(timings.is_empty().then(|| {
        "It counted no request in the last 15 minutes. Is it a histogram or a summary?".into()
    }));
    if let Subject::Histogram { errors: Some(errors), .. } = &settings.subject {
        let labels = server.label_names(&errors.text(""), span).await?;
        require(
            labels.is_empty() || labels.contains(label),
            format!("the counter of errors lacks the label {label}; give one that has it"),
        )?;
        notes.extend(
            labels
                .is_empty()
                .then(|| format!("{} has no series yet; check its name.", errors.name)),
        );
    }
    notes.extend(
        matches!(found.form, Form::Values(_) | Form::Classic { has_buckets: false })
            .then(|| "It has no buckets, so only its mean is judged.".into()),
    );
    let series = server.series(UNAME, span).await?;
    let machines = Machines::new(&series, label, &found.targets);
    let unknown = Vec::from_iter(targets.iter().filter(|target| machines.find(target).is_none()));
    notes.extend((!unknown.is_empty()).then(|| {
        format!("{UNAME} does not know {}. Their patches show only through an agent or `patchwatch mark`.", some_of(&unknown))
    }));
    Ok(notes)
}
