//! Reading the next slice of time for one follow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::Utc;
use patchwatch_analysis::words::some_of;
use patchwatch_store::{FollowRow, FollowedHost, FollowedTarget, HostFilter, Span, time_of};
use patchwatch_summary::{HOUR, MINUTE, StreamKey};

use super::inventory::Inventory;
use super::latency::Timings;
use super::nodes::NodeSeries;
use super::queries::Window;
use super::reports::{Read, Reporter};
use super::settings::Settings;
use super::slice::{Slice, delay};
use super::subject::{self, Form, Found};
use crate::Result;
use crate::error::require;
use crate::promql::{Machines, Prometheus, QueryError};
use crate::service::Service;

/// The windows in a slice: normally, and for a large fleet or after a query for all hosts returned too much.
const SLICE_WINDOWS: [i64; 2] = [96, 24];
const LARGE_FLEET: usize = 5000;
/// How far back a host is read again while its stream lags.
const MISSED_WINDOWS: i64 = 120;
/// The hosts in a batch: when reading history, and in a live round, which has only a few windows.
const HOSTS_PER_BATCH: [usize; 2] = [25, 100];
/// The shortest and longest time to look back for a counter's previous sample. A longer gap is not bridged.
pub(super) const LOOKBACK: (i64, i64) = (10 * MINUTE, 2 * HOUR);
/// Reading history pauses while any host has more than this many reports waiting for a rollup.
const MAX_REPORTS_AWAITING_ROLLUP: i64 = 4 * SLICE_WINDOWS[0];

struct Round<'a> {
    service: &'a Service,
    row: &'a FollowRow,
    settings: &'a Settings,
    slice: Slice,
    found: &'a Found,
    inventory: &'a Inventory,
    machines: Machines<'a>,
    known: BTreeMap<&'a str, &'a FollowedTarget>,
    /// For each machine that is stored already, its host's name.
    names: BTreeMap<&'a str, &'a str>,
    /// The names of all hosts, if any target is new.
    hosts: BTreeSet<String>,
}

/// Returns how long it is until the next round.
pub(super) async fn advance(service: &Service, row: &mut FollowRow) -> Result<Duration> {
    let store = &service.store;
    let settings =
        Settings { last_host_label: row.host_label.clone(), ..Settings::stored(&row.settings)? };
    let (step, known) = (settings.step_ms, store.followed_targets(&row.stream).await?);
    let marks = known.iter().flat_map(|one| [Some(one.until), one.scraped_until]).flatten();
    let marks = Vec::from_iter(marks.map(|mark| mark.timestamp_millis()));
    let slice_of = |windows| {
        Slice::after(
            row.until.timestamp_millis(),
            &marks,
            (step, windows),
            Utc::now().timestamp_millis(),
        )
    };
    let mut slice = slice_of(SLICE_WINDOWS[usize::from(known.len() > LARGE_FLEET)]);
    if step < MINUTE {
        service.pace.observe(step as u32);
    }
    if !slice.is_last || row.caught_up_at.is_none() {
        service.pace.hurry();
    }
    if !slice.is_last && known.iter().any(|target| target.unrolled > MAX_REPORTS_AWAITING_ROLLUP) {
        store.hurry_followed(&row.stream, false).await?;
        return Ok(Duration::from_millis(200));
    }
    let mut server = settings.server()?;
    let mut surveyed = survey(&mut server, &settings, slice).await;
    if matches!(surveyed, Err(QueryError::MayBeTooMuch(_))) {
        slice = slice_of(SLICE_WINDOWS[1]);
        surveyed = survey(&mut server, &settings, slice).await;
    }
    let mut shared = Vec::new();
    if let Some((found, inventory)) = &surveyed? {
        let machines = inventory.machines(&found.host_label, &found.targets);
        let names = known
            .iter()
            .filter_map(|one| Some((machines.find(&one.target)?.id, &*one.name)))
            .collect();
        let known = known.iter().map(|target| (&*target.target, target)).collect();
        let (settings, hosts) = (&settings, BTreeSet::new());
        let round = Round {
            service,
            row,
            settings,
            slice,
            found,
            inventory,
            machines,
            known,
            names,
            hosts,
        };
        shared = round.run(&mut server).await?;
        row.host_label = Some(found.host_label.clone());
    }
    (row.until, row.problem) = (time_of(slice.final_until), None);
    let wait = if slice.is_last && row.caught_up_at.is_some() {
        let millis = slice.span.to + step + delay(step) - Utc::now().timestamp_millis();
        Duration::from_millis(millis.clamp(0, step).unsigned_abs())
    } else {
        let is_rolled_up = slice.is_last
            && store
                .followed_targets(&row.stream)
                .await?
                .iter()
                .all(|one| one.unrolled < SLICE_WINDOWS[0]);
        store.hurry_followed(&row.stream, is_rolled_up).await?;
        row.caught_up_at = row.caught_up_at.or(is_rolled_up.then(Utc::now));
        Duration::from_secs(slice.is_last.into())
    };
    if row.caught_up_at.is_some() && !shared.is_empty() {
        row.problem = Some(format!(
            "its counters for {} keep falling, so they are not read; if several processes answer for one series, give each its own labels",
            some_of(&shared)
        ));
    }
    Ok(wait)
}

/// What is asked once for all hosts. `None` if there is nothing to read.
async fn survey(
    server: &mut Prometheus,
    settings: &Settings,
    slice: Slice,
) -> Result<Option<(Found, Inventory)>, QueryError> {
    let steps = slice.steps(slice.span.from);
    // Look further back than the slice, so that a short gap in the metric does not make its hosts look silent.
    let around = Span { from: slice.span.from - LOOKBACK.1, ..slice.span };
    if steps.first > steps.last {
        return Ok(None);
    }
    let Some(found) = subject::find(server, settings, around, steps).await? else {
        return Ok(None);
    };
    let inventory =
        Inventory::read(server, (&settings.given, &found.host_label), around, steps).await?;
    Ok(Some((found, inventory)))
}

impl Round<'_> {
    /// Returns the targets whose latest window had unreliable figures.
    async fn run(mut self, server: &mut Prometheus) -> Result<Vec<String>> {
        let is_idle = |target: &&str| {
            !self.found.targets.contains(*target) && self.machines.find(target).is_some()
        };
        let idle = self.known.keys().copied().filter(is_idle);
        let mut targets = Vec::from_iter(self.found.targets.iter().map(String::as_str).chain(idle));
        // Put lagging targets in the same batches, so that the other batches read only a short time range.
        targets.sort_by_key(|target| self.until(target));
        if targets.iter().any(|target| !self.known.contains_key(target)) {
            let all = self.service.store.hosts(&HostFilter::default()).await?;
            self.hosts = all.into_iter().flat_map(|host| [host.name, host.claimed_name]).collect();
        }
        let is_live = self.row.caught_up_at.is_some() && self.slice.is_last;
        let (mut batches, mut shared) =
            (Vec::from_iter(targets.chunks(HOSTS_PER_BATCH[usize::from(is_live)])), Vec::new());
        while let Some(batch) = batches.pop() {
            match self.read(server, batch).await {
                Err(QueryError::MayBeTooMuch(_)) if batch.len() > 1 => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)))
                }
                read => {
                    let (window, mut timings, series) = read?;
                    self.save(batch, window, &timings, &series).await?;
                    timings.retain(|_, windows| {
                        windows.values().next_back().is_some_and(|last| last.is_shared)
                    });
                    shared.extend(timings.into_keys());
                }
            }
        }
        Ok(shared)
    }

    fn until(&self, target: &str) -> Option<i64> {
        Some(self.known.get(target)?.until.timestamp_millis())
    }

    /// The host name for a target. A new target on a known machine gets that machine's existing host.
    fn host_name(&self, target: &str) -> String {
        let of_machine = || self.names.get(self.machines.find(target)?.id).copied();
        let known = self.known.get(target).map(|one| &*one.name).or_else(of_machine);
        known.map_or_else(|| self.machines.host_name(target, &self.hosts), Into::into)
    }

    async fn read(
        &self,
        server: &mut Prometheus,
        batch: &[&str],
    ) -> Result<(Window, Timings, NodeSeries), QueryError> {
        let Slice { span, width_ms, .. } = self.slice;
        let earliest = batch
            .iter()
            .map(|target| self.until(target).unwrap_or(span.from))
            .min()
            .unwrap_or(span.from);
        // Old samples may have arrived since the last round, for example after an outage of remote write.
        let has_series = |target: &&str| {
            self.found.targets.contains(*target) && self.until(target) == Some(earliest)
        };
        let missed = if batch.iter().any(has_series) {
            LOOKBACK.1.min(MISSED_WINDOWS * width_ms)
        } else {
            0
        };
        // One window more, in which a host's own measurements may lag its stream.
        let steps = self.slice.steps((earliest - width_ms).max(span.from - missed));
        let window =
            Window { width_ms, lookback_ms: (span.to - earliest).clamp(LOOKBACK.0, LOOKBACK.1) };
        let timings = self.found.read(server, batch, (steps, window)).await?;
        Ok((window, timings, NodeSeries::read(server, &self.machines, batch, steps).await?))
    }

    async fn save(
        &self,
        batch: &[&str],
        mut window: Window,
        timings: &Timings,
        series: &NodeSeries,
    ) -> Result<()> {
        let (store, stream) =
            (&self.service.store, &StreamKey::from_stored(self.row.stream.clone()));
        let names = Vec::from_iter(batch.iter().map(|target| self.host_name(target)));
        let described =
            store.scraped_descriptions(&Vec::from_iter(names.iter().map(String::as_str))).await?;
        // A user's query gives values, not counters, so earlier samples do not matter.
        if matches!(self.found.form, Form::Values(_)) {
            window.lookback_ms = 0;
        }
        let reporter = Reporter {
            settings: self.settings,
            stream,
            window,
            final_until: self.slice.final_until,
        };
        let nodes = series.by_machine(&self.machines, &self.inventory.said);
        let (no_timings, no_node, mut read) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (target, name) in batch.iter().zip(names) {
            let own = Read {
                timings: timings.get(*target).unwrap_or(&no_timings),
                node: self
                    .machines
                    .find(target)
                    .map(|machine| nodes.get(machine.id).unwrap_or(&no_node)),
                until: self.until(target),
            };
            let description =
                described.get(&name).cloned().unwrap_or_else(|| reporter.first_description(&name));
            let windows = reporter.windows(&own, description);
            let can_be_stored = self.known.contains_key(target)
                || self.hosts.contains(&name)
                || windows.iter().any(|one| one.own.is_some());
            if can_be_stored && !windows.is_empty() {
                let node_name = self.machines.node_name(target).map(Into::into);
                read.push(FollowedHost { target: (*target).into(), name, node_name, windows });
            }
        }
        let most_hosts = self.service.settings.max_hosts;
        let terms = (self.settings.step_ms as i32, most_hosts);
        let left_out =
            store.store_followed(&self.row.stream, &read, terms, self.service.started_at).await?;
        require(
            left_out == 0,
            format!(
                "the collector holds {most_hosts} hosts already; raise --max-hosts, or select fewer"
            ),
        )
    }
}
