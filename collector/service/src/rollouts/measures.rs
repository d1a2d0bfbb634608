//! A cohort's part of the kept panel, as the measures that the analysis takes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use patchwatch_analysis::{FAILURE_SHARE, Grid, Labels, Measure, Track, label, median};
use patchwatch_store::{HostId, HostRow, Span};
use patchwatch_summary::{Better, HostMetric, Metric, Purpose, StreamKey, StreamMetric};

use super::exposure::{Exposure, LiveCohort};
use super::streams::{ChangingTags, Reporter};
use super::views::View;
use crate::panel::Column;
use crate::patches::labels_during;
use crate::{Result, Service};

/// The percentiles' error is taken over all blocks and over this many of the latest, since a patch's
/// load may start the sampling.
const RECENT_BLOCKS: usize = 10;

/// All that a cohort's hosts, and the hosts that time them, measured in one view.
pub(super) struct CohortData {
    pub(super) grid: Arc<Grid>,
    /// Each host's labels over time, while it was in the cohort.
    subjects: BTreeMap<String, Vec<(i64, Option<Labels>)>>,
    reporters: Vec<Reporter>,
    changing: OnceLock<ChangingTags>,
}

/// A stream with its source, and a metric.
type Name<'d> = (Option<(String, &'d str)>, &'static str);

/// The tracks of each measure.
struct Gathered<'d> {
    data: &'d CohortData,
    all: BTreeMap<Name<'d>, Vec<Track<'d>>>,
    /// The load series of the current reporter's tracks. Most are equal, so the tracks share them.
    loads: Vec<Arc<[f32]>>,
}

impl CohortData {
    /// Cohorts are formed `by` these labels.
    pub(super) async fn read(
        service: &Service,
        exposure: &Exposure,
        (cohort, by): (&LiveCohort<'_>, &[String]),
        view: &View,
    ) -> Result<Self> {
        let was_there = |host: &&&HostRow| host.newest.timestamp_millis() > view.span().from;
        let members = Vec::from_iter(cohort.hosts.iter().filter(was_there).copied());
        let labels = |host: &&HostRow| (host.name.clone(), labels_of(exposure, host, cohort, by));
        let subjects = BTreeMap::from_iter(members.iter().map(labels));
        let is_member = |name: &String| subjects.contains_key(name);
        let is_observer =
            |host: &&HostRow| !is_member(&host.name) && host.observes.iter().any(is_member);
        let observers = exposure.hosts.iter().chain(&exposure.outside).filter(is_observer);
        let hosts = Vec::from_iter(members.into_iter().chain(observers));

        let ids: Vec<HostId> = hosts.iter().map(|host| host.id).collect();
        let mut read: Vec<HashMap<_, _>> = Vec::new();
        for stretch in &view.stretches {
            read.push(service.panel.read(&service.store, &ids, *stretch).await?);
        }
        let reporter = |host: &HostRow| {
            let parts = read.iter().zip(&view.stretches);
            let parts = parts.map(|(read, one)| Some((Arc::clone(read.get(&host.id)?), one.span)));
            Some(Reporter { name: host.name.clone(), parts: parts.collect::<Option<_>>()? })
        };
        let reporters = hosts.into_iter().filter_map(reporter).collect();
        Ok(Self { grid: Arc::new(view.grid()), subjects, reporters, changing: OnceLock::new() })
    }

    /// Makes the views name each stream alike, though only one of them may have seen its tags change.
    pub(super) fn agree_on_streams(views: &[&Self]) {
        let changing = ChangingTags::learn(views.iter().flat_map(|view| &view.reporters));
        for view in views {
            view.changing.get_or_init(|| changing.clone());
        }
    }

    /// One for each stream and `wanted` metric.
    pub(super) fn measures(&self, wanted: impl Fn(&str) -> bool) -> Vec<Measure<'_>> {
        let changing = self.changing.get_or_init(|| ChangingTags::learn(&self.reporters));
        let mut gathered = Gathered { data: self, all: BTreeMap::new(), loads: Vec::new() };
        for reporter in &self.reporters {
            gathered.loads.clear();
            let (load, reported) = (reporter.read(Column::Load), reporter.read(Column::Reported));
            for metric in HostMetric::with(Purpose::is_judged).filter(|one| wanted(one.name())) {
                let values = reporter.read(Column::Host(metric));
                gathered.add((&reporter.name, None), metric.name(), (&values, &load), 0.0);
            }
            for (key, parts) in changing.merge(reporter) {
                let subject = key.about().unwrap_or(&reporter.name);
                if self.subjects.contains_key(subject) {
                    gathered.add_stream(
                        (subject, &key),
                        (reporter, &parts),
                        (&load, &reported),
                        &wanted,
                    );
                }
            }
        }
        gathered.finish()
    }

    /// One for each signal that any host has.
    pub(super) fn signals(&self) -> Vec<Measure<'_>> {
        let mut gathered = Gathered { data: self, all: BTreeMap::new(), loads: Vec::new() };
        for reporter in &self.reporters {
            gathered.loads.clear();
            let load = reporter.read(Column::Load);
            for metric in HostMetric::SIGNALS {
                let values = reporter.read(Column::Host(metric));
                gathered.add((&reporter.name, None), metric.name(), (&values, &load), 0.0);
            }
        }
        gathered.finish()
    }

    /// For each host that ever ran a database, the last block in which it had one or served requests.
    pub(super) fn last_served(&self) -> impl Iterator<Item = (&String, Span)> {
        self.reporters.iter().filter_map(|reporter| {
            let last = |column| reporter.read(column).iter().rposition(|one| *one > 0.0);
            let at =
                last(Column::Host(HostMetric::Databases))?.max(last(Column::Load).unwrap_or(0));
            let from = self.grid.starts[at];
            Some((&reporter.name, Span { from, to: from + self.grid.width }))
        })
    }

    /// For each host, the end of the last block in which it reported.
    pub(super) fn ends(&self) -> BTreeMap<&str, i64> {
        let end = |reporter: &Reporter| {
            let last = reporter.read(Column::Reported).iter().rposition(|one| !one.is_nan())?;
            Some(self.grid.starts[last] + self.grid.width)
        };
        self.reporters.iter().filter_map(|one| Some((one.name.as_str(), end(one)?))).collect()
    }
}

impl Hash for CohortData {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.grid.starts, self.grid.since, &self.subjects, self.changing.get()).hash(hasher);
        for reporter in &self.reporters {
            reporter.name.hash(hasher);
            reporter.parts.iter().for_each(|(blocks, _)| blocks.digest.hash(hasher));
        }
    }
}

/// The host's labels over time, or `None` while it was outside the cohort. A new series begins only when the
/// instance type, role, cluster or a label in `by` changes. Other labels keep their current values throughout.
fn labels_of(
    exposure: &Exposure,
    host: &HostRow,
    cohort: &LiveCohort,
    by: &[String],
) -> Vec<(i64, Option<Labels>)> {
    let meaningful = [label::INSTANCE_TYPE, label::ROLE, label::CLUSTER, label::CLUSTER_NAME];
    let splits = |name: &str| meaningful.contains(&name) || by.iter().any(|one| one == name);
    let stretch = |(since, own): (i64, Labels)| {
        let is_member = by.iter().all(|name| own.get(name) == cohort.labels.get(name));
        (since, is_member.then(|| host.labels.clone().into_iter().chain(own).collect()))
    };
    exposure.labels.stretches(host, splits).into_iter().map(stretch).collect()
}

impl<'d> Gathered<'d> {
    /// `parts` are the reporter's streams that make up the one with this key.
    fn add_stream(
        &mut self,
        (subject, key): (&str, &StreamKey),
        (reporter, parts): (&Reporter, &[&'d StreamKey]),
        (hosts_load, reported): (&[f32], &[f32]),
        wanted: &impl Fn(&str) -> bool,
    ) {
        let (read, name) = (|metric| reporter.read_as_one(parts, metric), key.to_string());
        let whose = (subject, Some((&*name, parts[0].source())));
        let mut served = read(StreamMetric::Throughput);
        let load = if key.about().is_some() || key.is_followed() { &served } else { hosts_load };
        let mut error_pct = None;
        for metric in StreamMetric::with(Purpose::is_judged) {
            if metric == StreamMetric::Throughput || !wanted(metric.name()) {
                continue;
            }
            let values = read(metric);
            let error_pct = match metric {
                StreamMetric::LatencyP50 | StreamMetric::LatencyP99 => *error_pct
                    .get_or_insert_with(|| {
                        usual_error(&read(StreamMetric::PercentileError), &served)
                    }),
                _ => 0.0,
            };
            self.add(whose, metric.name(), (&values, load), error_pct);
        }

        if wanted(FAILURE_SHARE) {
            let failed = read(StreamMetric::Failures);
            let tried = Vec::from_iter(failed.iter().zip(&served).map(|(a, b)| a + b));
            let shares = Vec::from_iter(failed.iter().zip(&tried).map(|(a, b)| 100.0 * a / b));
            self.add(whose, FAILURE_SHARE, (&shares, &tried), 0.0);
        }
        // A probe's rate is its own setting.
        if key.is_traffic() && wanted(StreamMetric::Throughput.name()) {
            // An agent leaves out a stream that had no request. A followed stream has its zeros.
            let since_first = served.iter_mut().zip(reported).skip_while(|(rate, _)| rate.is_nan());
            for (rate, reported) in since_first {
                if rate.is_nan() && *reported > 0.0 && !key.is_followed() {
                    *rate = 0.0;
                }
            }
            self.add(whose, StreamMetric::Throughput.name(), (&served, &[]), 0.0);
        }
    }

    /// Adds one track for each set of labels that the subject had.
    fn add(
        &mut self,
        (subject, stream): (&str, Option<(&str, &'d str)>),
        metric: &'static str,
        (values, loads): (&[f32], &[f32]),
        error_pct: f64,
    ) {
        let (data, grid) = (self.data, &self.data.grid);
        let Some(stretches) = data.subjects.get(subject) else { return };
        for labels in
            BTreeSet::from_iter(stretches.iter().filter_map(|(_, labels)| labels.as_ref()))
        {
            let mut values = values.to_vec();
            for (value, start) in
                values.iter_mut().zip(&grid.starts).filter(|_| stretches.len() > 1)
            {
                if labels_during(stretches, *start, grid.width).and_then(Option::as_ref)
                    != Some(labels)
                {
                    *value = f32::NAN;
                }
            }
            let Some(first) = values.iter().position(|value| !value.is_nan()) else { continue };
            let last = values.iter().rposition(|value| !value.is_nan()).unwrap_or(first);
            values.truncate(last + 1);
            values.drain(..first);
            let loads = loads.get(first..=last).filter(|all| all.iter().any(|load| *load > 0.0));
            let (values, loads) = (values.into(), self.shared(loads.unwrap_or_default()));
            let track = Track { labels, first, values, loads, spans: Vec::new().into(), error_pct };
            let stream = stream.map(|(name, source)| (name.to_owned(), source));
            self.all.entry((stream, metric)).or_default().push(track);
        }
    }

    fn shared(&mut self, loads: &[f32]) -> Arc<[f32]> {
        let bits = |load: &f32| load.to_bits();
        let is_same = |known: &&Arc<[f32]>| known.iter().map(bits).eq(loads.iter().map(bits));
        self.loads.iter().rev().find(is_same).cloned().unwrap_or_else(|| {
            let new = Arc::from(loads);
            self.loads.push(Arc::clone(&new));
            new
        })
    }

    fn finish(self) -> Vec<Measure<'d>> {
        let measure = |((stream, metric), tracks): (Name, _)| {
            let (row, (stream, source)) = (Metric::named(metric), stream.unzip());
            Measure {
                metric: metric.into(),
                unit: Some(row.map_or("%", |row| row.unit).into()),
                higher_is_better: row.is_some_and(|row| row.better == Better::Higher),
                stream,
                source: source.map(Into::into),
                grid: Arc::clone(&self.data.grid),
                tracks,
            }
        };
        self.all.into_iter().map(measure).collect()
    }
}

/// The median percentile error of the blocks in which requests were `served`: of all of them or of
/// the latest, whichever is larger. A block with no recorded error is exact.
fn usual_error(errors: &[f32], served: &[f32]) -> f64 {
    if errors.iter().all(|error| error.is_nan()) {
        return 0.0;
    }
    let timed = errors.iter().zip(served).rev().filter(|(_, rate)| **rate > 0.0);
    let latest_first = timed.map(|(error, _)| f64::from(error.max(0.0)));
    let usual = [median(latest_first.clone()), median(latest_first.take(RECENT_BLOCKS))];
    usual.into_iter().flatten().fold(0.0, f64::max)
}
