//! How far each follow has come, and whether its data can be trusted now.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use patchwatch_analysis::span_in_words;
use patchwatch_store::{FollowRow, FollowedTarget, Store};
use patchwatch_summary::{MINUTE, StreamKey};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::settings::NewFollow;
use super::slice::LATE_STEPS;
use crate::page::{Page, PageQuery};
use crate::{Error, Result, Service};

/// Data that end more steps ago than this are stale, as a host that misses as many reports is silent.
const STALE_STEPS: i64 = 6;
const HOSTS_NAMED: usize = 20;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Follow {
    pub name: String,
    /// Without any user, password or query.
    url: String,
    histogram: Option<String>,
    pub errors: Option<String>,
    selector: Option<String>,
    pub(crate) query: Option<String>,
    pub(crate) load_query: Option<String>,
    host_label: Option<String>,
    /// The stream that it gives each host.
    stream: String,
    /// It comes from the collector's file, and is changed there.
    declared: bool,
    pub state: FollowState,
    /// Why it holds the gate, if it does.
    pub problem: Option<String>,
    /// How much of the time from its beginning until now has been read.
    pub progress_pct: f64,
    /// When its latest stored point ends.
    newest: Option<DateTime<Utc>>,
    /// Those in service that it has reached.
    pub hosts: usize,
    /// The first few hosts whose stream has stopped while other hosts' streams continue.
    stopped_hosts: Vec<String>,
    /// What was found and assumed. They are given once, when it is added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    created_at: DateTime<Utc>,
    /// When it had taken all its history.
    pub caught_up_at: Option<DateTime<Utc>>,
    #[serde(skip)]
    pub(crate) targets: Vec<FollowedTarget>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FollowState {
    Following,
    /// It is reading its history, or what it missed in an outage.
    CatchingUp,
    /// Prometheus answers, but has no recent samples.
    Stale,
    /// Prometheus is away, refuses the queries, answers only in part, or has counters that cannot be believed.
    Failing,
}

/// By name.
pub async fn list(service: &Service, query: &PageQuery) -> Result<Page<Follow>> {
    Ok(query.paging()?.slice(all(&service.store).await?))
}

pub async fn get(service: &Service, name: &str) -> Result<Follow> {
    view(&service.store, find(&service.store, name).await?).await
}

pub(crate) async fn all(store: &Store) -> Result<Vec<Follow>> {
    let mut all = Vec::new();
    for row in store.follows().await? {
        all.push(view(store, row).await?);
    }
    Ok(all)
}

pub(super) async fn find(store: &Store, name: &str) -> Result<FollowRow> {
    let row = store.follows().await?.into_iter().find(|row| row.name == name);
    row.ok_or_else(|| {
        Error::NotFound(format!("there is no follow {name:?}; `patchwatch follow list` shows them"))
    })
}

async fn view(store: &Store, row: FollowRow) -> Result<Follow> {
    let (given, targets) = (
        NewFollow::deserialize(&row.settings).unwrap_or_default(),
        store.followed_targets(&row.stream).await?,
    );
    let (now, step) = (Utc::now(), given.step_ms().unwrap_or(MINUTE));
    let is_old = |time, steps: i64| now - time > TimeDelta::milliseconds(steps * step + 2000);
    let newest =
        targets.iter().map(|target| target.until).max().filter(|time| time.timestamp() > 0);
    let is_behind = row.caught_up_at.is_none() || is_old(row.until, LATE_STEPS + STALE_STEPS);
    let share = (row.until - row.began).as_seconds_f64() / (now - row.began).as_seconds_f64();
    let progress_pct = if is_behind { (100.0 * share).floor().clamp(0.0, 99.0) } else { 100.0 };
    let (state, problem) = match (row.problem, newest) {
        (Some(problem), _) => (FollowState::Failing, Some(problem)),
        _ if is_behind => (
            FollowState::CatchingUp,
            Some(format!("it is catching up, and has read {progress_pct}% of its history")),
        ),
        (_, Some(time)) if !is_old(time, STALE_STEPS) => (FollowState::Following, None),
        _ => {
            let since = newest
                .map(|time| format!(" for {}", span_in_words((now - time).num_milliseconds())))
                .unwrap_or_default();
            (
                FollowState::Stale,
                Some(format!(
                    "Prometheus has had no usable sample of it{since}; check its targets and that no series is NaN, or remove the follow"
                )),
            )
        }
    };
    // A host has several targets once its address has changed.
    let mut hosts = BTreeMap::new();
    for target in targets.iter().filter(|target| !target.retired) {
        let until = hosts.entry(&target.name).or_insert(target.until);
        *until = target.until.max(*until);
    }
    let stopped = hosts
        .iter()
        .filter(|(_, until)| state == FollowState::Following && is_old(**until, STALE_STEPS));
    Ok(Follow {
        name: row.name,
        url: Url::parse(&given.url)
            .map(|url| url.origin().ascii_serialization() + url.path())
            .unwrap_or_default(),
        histogram: given.histogram,
        errors: given.errors,
        selector: given.selector,
        query: given.query,
        load_query: given.load_query,
        host_label: given.host_label,
        stream: StreamKey::from_stored(row.stream).to_string(),
        declared: row.declared,
        state,
        problem,
        progress_pct,
        newest,
        hosts: hosts.len(),
        stopped_hosts: stopped.map(|(name, _)| (*name).clone()).take(HOSTS_NAMED).collect(),
        notes: Vec::new(),
        created_at: row.created_at,
        caught_up_at: row.caught_up_at,
        targets,
    })
}
