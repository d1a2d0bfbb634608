//! Reading the next slice of time for the follow whose turn it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chrono::Utc;
use patchwatch_store::{FollowRow, FollowedHost, FollowedTarget, HostFilter, Span, time_of};
use patchwatch_summary::{FIVE_MINUTES, HOUR, MINUTE, StreamKey, floor};

use super::latency::{self, Form, Found, Timings};
use super::naming::Machines;
use super::nodes::{NodeSeries, UNAME};
use super::queries::Window;
use super::reports::{Read, Reporter};
use super::settings::Settings;
use crate::error::require;
use crate::promql::{Prometheus, QueryError, Steps};
use crate::service::{Backlog, Service};
use crate::{Error, Result};

/// How long a collector that died in a round holds the follow up. It is renewed while the round runs.
const LEASE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
const SLICE_WINDOWS: i64 = 96;
/// How far back a host is read again while its stream lags.
const MISSED_WINDOWS: i64 = 120;
/// For a whole slice of history, and for the few windows of a live round.
const HOSTS_A_BATCH: [usize; 2] = [25, 100];
const MOST_TARGETS: usize = 20_000;
/// Samples may arrive this many steps late, as by remote write.
pub(super) const LATE_STEPS: i64 = 10;
/// VictoriaMetrics repeats older values for the last half minute.
const LONGEST_DELAY: i64 = 30_000;
/// A counter is carried across a gap of up to the longer of these.
const LOOKBACK: (i64, i64) = (10 * MINUTE, 2 * HOUR);
/// Past each age, points are as wide as the finest that the collector would still judge.
const COARSER: [(i64, i64); 2] = [(25 * HOUR, FIVE_MINUTES), (3 * HOUR, MINUTE)];
/// With more of its reports awaiting a rollup, a host gets no more history.
const MOST_UNROLLED: i64 = 4 * SLICE_WINDOWS;

/// A stretch of time, cut into windows.
#[derive(Clone, Copy)]
struct Slice {
    span: Span,
    width_ms: i64,
    /// Nothing before this will be asked for again.
    final_until: i64,
    /// It reaches the present.
    is_last: bool,
}

struct Round<'a> {
    service: &'a Service,
    row: &'a FollowRow,
    settings: &'a Settings,
    server: Prometheus,
    slice: Slice,
    known: BTreeMap<&'a str, &'a FollowedTarget>,
}

pub(crate) async fn follow_next(service: &Service) -> Result<Backlog> {
    let Some(mut row) = service.store.claim_follow(LEASE).await? else { return Ok(Backlog::Empty) };
    let (began, claimed) = (Instant::now(), row.clone());
    let outcome = tokio::select! {
        outcome = advance(service, &mut row) => outcome,
        failure = keep_lease(service, &claimed) => failure,
    };
    let wait = match outcome {
        Ok(wait) => {
            row.problem = None;
            wait
        }
        Err(Error::Invalid(problem)) => {
            if row.problem.is_none() {
                tracing::warn!("follow {:?} failed, and will keep trying: {problem}", row.name);
            }
            row.problem = Some(problem);
            // A server that is slow to fail is probably overloaded.
            RETRY.max(2 * began.elapsed())
        }
        Err(other) => return Err(other),
    };
    service.store.advance_follow(&row, wait).await?;
    Ok(Backlog::More)
}

/// Ends only with an error.
async fn keep_lease(service: &Service, row: &FollowRow) -> Result<Duration> {
    loop {
        tokio::time::sleep(LEASE / 3).await;
        service.store.advance_follow(row, LEASE).await?;
    }
}

/// Returns how long it is until the next round.
async fn advance(service: &Service, row: &mut FollowRow) -> Result<Duration> {
    let store = &service.store;
    let settings =
        Settings { last_host_label: row.host_label.clone(), ..Settings::stored(&row.settings)? };
    let (step, known) = (settings.step_ms, store.followed_targets(&row.stream).await?);
    let slice = Slice::after(row.until.timestamp_millis(), step, Utc::now().timestamp_millis());
    if step < MINUTE {
        service.pace.observe(step as u32);
    }
    if !slice.is_last || row.caught_up_at.is_none() {
        service.pace.hurry();
    }
    let unrolled = known.iter().map(|target| target.unrolled).max().unwrap_or(0);
    if !slice.is_last && unrolled > MOST_UNROLLED {
        store.hurry_followed(&row.stream, false).await?;
        return Ok(Duration::from_millis(200));
    }
    let known = known.iter().map(|target| (&*target.target, target)).collect();
    let round =
        Round { service, row, settings: &settings, server: settings.server()?, slice, known };
    row.host_label = round.run().await?.or(settings.last_host_label.clone());
    row.until = time_of(slice.final_until);
    if slice.is_last && row.caught_up_at.is_some() {
        let now = Utc::now().timestamp_millis();
        return Ok(Duration::from_millis(
            (slice.span.to + step + delay(step) - now).clamp(0, step).unsigned_abs(),
        ));
    }
    let is_rolled_up = slice.is_last
        && store
            .followed_targets(&row.stream)
            .await?
            .iter()
            .all(|one| one.unrolled < SLICE_WINDOWS);
    store.hurry_followed(&row.stream, is_rolled_up).await?;
    row.caught_up_at = row.caught_up_at.or(is_rolled_up.then(Utc::now));
    Ok(Duration::from_secs(slice.is_last.into()))
}

fn delay(step: i64) -> i64 {
    step.min(LONGEST_DELAY)
}

impl Slice {
    fn after(until: i64, step: i64, now: i64) -> Self {
        let edge = floor(now - delay(step), step);
        let wanted = COARSER
            .iter()
            .find(|(age, _)| now - until > *age)
            .map_or(step, |(_, width)| step.max(*width));
        let age = COARSER
            .iter()
            .find(|(_, width)| *width == wanted && wanted > step)
            .map_or(0, |(age, _)| *age);
        // Wider windows begin only on their own grid.
        let (width_ms, to) = match until % wanted {
            0 => (
                wanted,
                (until + SLICE_WINDOWS * wanted).min(floor(now - age, wanted) + wanted).min(edge),
            ),
            _ => (step, (floor(until, wanted) + wanted).min(edge)),
        };
        let final_until = to.min(edge - LATE_STEPS * step).max(until);
        Self {
            span: Span { from: floor(until, width_ms), to },
            width_ms,
            final_until,
            is_last: to == edge,
        }
    }

    fn steps(self, from: i64) -> Steps {
        Steps {
            first: floor(from, self.width_ms) + self.width_ms,
            last: self.span.to,
            step: self.width_ms,
        }
    }
}

impl Round<'_> {
    /// Returns the label that named the hosts, if there were any.
    async fn run(mut self) -> Result<Option<String>> {
        let Slice { span, .. } = self.slice;
        let (steps, store) = (self.slice.steps(span.from), &self.service.store);
        // A metric that is gone for a while must not make its hosts silent too.
        let around = Span { from: span.from - LOOKBACK.1, ..span };
        if steps.first > steps.last {
            return Ok(None);
        }
        let Some(found) = latency::find(&mut self.server, self.settings, around, steps).await?
        else {
            return Ok(None);
        };
        let label = &found.host_label;
        require(
            found.targets.len() <= MOST_TARGETS,
            format!(
                "the label {label} has over {MOST_TARGETS} values; give the one that names the database host as --host-label"
            ),
        )?;
        let series = self.server.series(UNAME, around).await?;
        let machines = Machines::new(&series, label, &found.targets);
        let idle =
            self.known.keys().copied().filter(|target| {
                !found.targets.contains(*target) && machines.find(target).is_some()
            });
        let mut targets = Vec::from_iter(found.targets.iter().map(String::as_str).chain(idle));
        // Those that lag share their batches, so that the others' stay short.
        targets.sort_by_key(|target| self.until(target));
        let mut hosts = BTreeSet::new();
        if targets.iter().any(|target| !self.known.contains_key(target)) {
            hosts.extend(
                store.hosts(&HostFilter::default()).await?.into_iter().map(|host| host.name),
            );
        }
        let mut batches = Vec::from_iter(targets.chunks(
            HOSTS_A_BATCH[usize::from(self.row.caught_up_at.is_some() && self.slice.is_last)],
        ));
        while let Some(batch) = batches.pop() {
            match self.read(&found, &machines, batch).await {
                Err(QueryError::MayBeTooMuch(_)) if batch.len() > 1 => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)))
                }
                read => self.save(&found, (&machines, &hosts), batch, read?).await?,
            }
        }
        Ok(Some(label.clone()))
    }

    fn until(&self, target: &str) -> Option<i64> {
        Some(self.known.get(target)?.until.timestamp_millis())
    }

    async fn read(
        &mut self,
        found: &Found,
        machines: &Machines<'_>,
        batch: &[&str],
    ) -> Result<(Window, Timings, NodeSeries), QueryError> {
        let Slice { span, width_ms, .. } = self.slice;
        let earliest = batch
            .iter()
            .map(|target| self.until(target).unwrap_or(span.from))
            .min()
            .unwrap_or(span.from);
        // A backlog may have been written since, as after an outage of remote write.
        let has_series =
            |target: &&str| found.targets.contains(*target) && self.until(target) == Some(earliest);
        let missed = if batch.iter().any(has_series) {
            LOOKBACK.1.min(MISSED_WINDOWS * width_ms)
        } else {
            0
        };
        // One window more, in which a host's own measurements may lag its stream.
        let steps = self.slice.steps((earliest - width_ms).max(span.from - missed));
        let window =
            Window { width_ms, lookback_ms: (span.to - earliest).clamp(LOOKBACK.0, LOOKBACK.1) };
        let ids = Vec::from_iter(batch.iter().filter_map(|target| Some(machines.find(target)?.id)));
        let timings = found.read(&mut self.server, self.settings, batch, (steps, window)).await?;
        Ok((
            window,
            timings,
            NodeSeries::read(&mut self.server, machines.label, &ids, steps).await?,
        ))
    }

    async fn save(
        &self,
        found: &Found,
        (machines, hosts): (&Machines<'_>, &BTreeSet<String>),
        batch: &[&str],
        (window, timings, series): (Window, Timings, NodeSeries),
    ) -> Result<()> {
        let (store, stream) =
            (&self.service.store, &StreamKey::from_stored(self.row.stream.clone()));
        let name = |target: &&str| {
            self.known
                .get(target)
                .map_or_else(|| machines.host_name(target, hosts), |one| one.name.clone())
        };
        let names = Vec::from_iter(batch.iter().map(name));
        let described =
            store.scraped_descriptions(&Vec::from_iter(names.iter().map(String::as_str))).await?;
        let has_buckets = matches!(found.form, Form::Native | Form::Classic { has_buckets: true });
        // A query's values are each of their own moment, whatever came before.
        let window = if matches!(found.form, Form::Values(_)) {
            Window { lookback_ms: 0, ..window }
        } else {
            window
        };
        let reporter = Reporter {
            settings: self.settings,
            stream,
            window,
            final_until: self.slice.final_until,
            has_buckets,
        };
        let (nodes, no_timings, no_node) =
            (series.by_machine(machines.label), BTreeMap::new(), BTreeMap::new());
        let mut read = Vec::new();
        for (target, name) in batch.iter().zip(names) {
            let own = Read {
                timings: timings.get(*target).unwrap_or(&no_timings),
                node: machines
                    .find(target)
                    .map(|machine| nodes.get(machine.id).unwrap_or(&no_node)),
                until: self.until(target),
            };
            let windows = reporter.windows(
                &own,
                described.get(&name).cloned().unwrap_or_else(|| reporter.first_description(&name)),
            );
            let can_be_stored = self.known.contains_key(target)
                || hosts.contains(&name)
                || windows.iter().any(|one| one.own.is_some());
            if can_be_stored && !windows.is_empty() {
                read.push(FollowedHost {
                    target: (*target).into(),
                    name,
                    node_name: machines.node_name(target).map(Into::into),
                    windows,
                });
            }
        }
        let most_hosts = self.service.settings.max_hosts;
        let left_out = store
            .store_followed(
                &self.row.stream,
                &read,
                (self.settings.step_ms as i32, most_hosts),
                Utc::now(),
            )
            .await?;
        require(
            left_out == 0,
            format!(
                "the collector holds {most_hosts} hosts already; raise --max-hosts, or select fewer"
            ),
        )
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_summary::DAY;

    use super::*;

    #[test]
    fn slices_leave_no_gap_and_reach_the_present_from_any_start() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (step, now) = (
                rng.choice([1000, 15_000, MINUTE, FIVE_MINUTES]).unwrap(),
                20_000 * DAY + rng.i64(0..DAY),
            );
            let mut until = floor(now - 11 * step - rng.i64(0..3 * DAY), step);
            let last = std::iter::repeat_with(|| {
                let slice = Slice::after(until, step, now);
                assert!(slice.span.from == until && slice.span.length() % slice.width_ms == 0);
                assert!(slice.width_ms == step || slice.final_until == slice.span.to);
                until = slice.final_until;
                slice
            });
            let last = last.take(400).find(|slice| slice.is_last).unwrap();
            assert!(last.width_ms == step && now - last.span.to <= 2 * step);
        }
    }
}
