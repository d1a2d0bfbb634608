//! Runs the samplers on schedule, and makes a report of each interval.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use patchwatch_proto::{Host, Measurements, Report, UNREAD_TIMINGS, Unavailable, limits};
use prost::Message;

use crate::config::AgentConfig;
use crate::metrics::AgentMetrics;
use crate::root::Root;
use crate::samplers::{self, HostSample, Sampler, unavailable};
use crate::sys::clock;
use crate::sys::signals::Signals;
use crate::throttled_log::ThrottledLog;
use crate::unread::UnreadTimings;

const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct Reporter {
    samplers: Vec<Box<dyn Sampler>>,
    root: Root,
    /// The part of `Host` that the settings decide.
    host: Host,
    interval: Duration,
    sequence: u64,
    /// When the current interval was scheduled to begin. Counting from this keeps delays from
    /// accumulating.
    due: Instant,
    began: ClockReading,
    metrics: AgentMetrics,
    missing: BTreeMap<String, Unavailable>,
    invalid: ThrottledLog,
    unread: UnreadTimings,
}

struct ClockReading {
    instant: Instant,
    unix_ms: i64,
    uptime_ms: u64,
}

impl ClockReading {
    fn now() -> Self {
        Self { instant: Instant::now(), unix_ms: clock::unix_ms(), uptime_ms: clock::uptime_ms() }
    }
}

impl Reporter {
    /// Starts the samplers, and with them the first interval.
    pub(crate) fn start(config: &AgentConfig, metrics: &AgentMetrics) -> anyhow::Result<Self> {
        let host = Host {
            name: config.host_name()?,
            interval_ms: config.interval.as_millis() as u32,
            agent_version: env!("CARGO_PKG_VERSION").into(),
            ..Host::default()
        };
        let samplers = samplers::start(config, metrics)?;
        tracing::debug!("the first interval begins");
        let mut reporter = Self::with(samplers, config.root(), host, metrics)?;
        reporter.take_labels(config);
        Ok(reporter)
    }

    /// Takes the host's labels from `config`, and returns whether they changed.
    pub(crate) fn take_labels(&mut self, config: &AgentConfig) -> bool {
        let mut labels: BTreeMap<_, _> = config.label.iter().cloned().collect();
        let new =
            Host { instance_type: labels.remove("instance_type"), labels, ..self.host.clone() };
        std::mem::replace(&mut self.host, new) != self.host
    }

    fn with(
        samplers: Vec<Box<dyn Sampler>>,
        root: Root,
        host: Host,
        metrics: &AgentMetrics,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            samplers,
            root,
            interval: Duration::from_millis(host.interval_ms.into()),
            host,
            sequence: getrandom::u64()? >> 12,
            due: Instant::now(),
            began: ClockReading::now(),
            metrics: metrics.clone(),
            missing: BTreeMap::new(),
            invalid: ThrottledLog::default(),
            unread: UnreadTimings::default(),
        })
    }

    pub(crate) fn sampler_names(&self) -> impl Iterator<Item = &str> {
        self.samplers.iter().map(|sampler| sampler.name())
    }

    /// Sleeps to the end of the interval. Returns false if a signal cut it short.
    pub(crate) fn wait(&mut self, signals: &Signals) -> bool {
        let end = self.due + self.interval;
        loop {
            let tick = Instant::now() + SECOND;
            let last = tick + SECOND / 2 > end;
            if signals.arrives_by(if last { end } else { tick }) {
                return false;
            }
            if last {
                // After a stall, start afresh rather than catch up with short intervals.
                self.due = if end.elapsed() > self.interval / 2 { Instant::now() } else { end };
                return true;
            }
            for sampler in &mut self.samplers {
                // A panic is ignored here. A failing sampler reports its problem at the end of the interval.
                let _ = catch_unwind(AssertUnwindSafe(|| sampler.each_second()));
            }
        }
    }

    /// Ends the interval and begins the next.
    pub(crate) fn report(&mut self) -> Report {
        let began = std::mem::replace(&mut self.began, ClockReading::now());
        let millis = ((self.began.instant - began.instant).as_secs_f64() * 1e3).round() as u64;
        let measurements = Measurements { millis: millis.max(1), ..Default::default() };
        let host = Host { boot_id: self.root.boot_id(), ..self.host.clone() };
        let mut sample = HostSample { host, measurements, ..HostSample::default() };
        self.run_samplers(&mut sample);
        self.drop_invalid_streams(&mut sample);
        fit_limits(&mut sample);
        if let Some(why) = self.unread.after(millis, &sample.measurements.dropped) {
            sample.missing(UNREAD_TIMINGS, why);
        }
        self.log_changes(&sample.host.unavailable);
        for (reason, count) in &sample.measurements.dropped {
            self.metrics.dropped.with_label_values(&[reason]).inc_by(*count);
        }
        self.metrics.sampled.inc();
        self.sequence += 1;
        let report = Report {
            sequence: self.sequence,
            time: began.unix_ms,
            uptime_ms: Some(began.uptime_ms),
            host: Some(sample.host),
            measurements: Some(sample.measurements),
            profile: sample.profile,
        };
        if let Err(error) = report.validate() {
            self.invalid.warn(format!("the collector will refuse this report: {error}"));
        }
        report
    }

    fn run_samplers(&mut self, sample: &mut HostSample) {
        for sampler in &mut self.samplers {
            let started = Instant::now();
            let outcome = catch_unwind(AssertUnwindSafe(|| sampler.sample(sample)));
            let crashed = |_| Err(unavailable("it crashed", "report this bug, with the log"));
            let outcome = outcome.unwrap_or_else(crashed);
            let name = [sampler.name()];
            self.metrics.sampler_up.with_label_values(&name).set(outcome.is_ok().into());
            let seconds = self.metrics.sampler_seconds.with_label_values(&name);
            seconds.inc_by(started.elapsed().as_secs_f64());
            if let Err(why) = outcome {
                sample.missing(sampler.name(), why);
            }
        }
    }

    /// Drops invalid streams, because a single one would make the collector refuse the whole report.
    fn drop_invalid_streams(&mut self, sample: &mut HostSample) {
        let Measurements { millis, streams, .. } = &mut sample.measurements;
        let before = streams.len();
        streams.retain(|stream| {
            let checked = stream.validate(*millis);
            checked
                .map_err(|error| self.invalid.warn(format!("a stream is left out: {error}")))
                .is_ok()
        });
        let lost = before - streams.len();
        sample.dropped("streams_invalid", lost as u64);
    }

    fn log_changes(&mut self, missing: &BTreeMap<String, Unavailable>) {
        if *missing == self.missing {
            return;
        }
        for (name, why) in missing.iter().filter(|(name, why)| self.missing.get(*name) != Some(why))
        {
            tracing::warn!("{name} is unavailable: {}; {}", why.reason, why.remedy);
        }
        for name in self.missing.keys().filter(|name| !missing.contains_key(*name)) {
            tracing::info!("{name} is no longer unavailable");
        }
        self.missing = missing.clone();
    }
}

/// Drops streams from the end of the list, where the client streams are, until the report fits the size limit.
fn fit_limits(sample: &mut HostSample) {
    let rest = sample.host.encoded_len() + sample.profile.as_ref().map_or(0, Message::encoded_len);
    let room = limits::REPORT_BYTES - rest.min(limits::REPORT_BYTES / 2) - 4096;
    let measurements = &mut sample.measurements;
    let streams = measurements.streams.len();
    measurements.streams.truncate(limits::STREAMS);
    while measurements.encoded_len() > room && measurements.streams.pop().is_some() {}
    let lost = streams - measurements.streams.len();
    sample.dropped("streams_over_report_limit", lost as u64);
}

#[cfg(test)]
mod tests {
    use patchwatch_proto::Stream;

    use super::*;

    struct Fake(&'static str, fn(&mut HostSample));

    impl Sampler for Fake {
        fn name(&self) -> &str {
            self.0
        }

        fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
            self.1(sample);
            Ok(())
        }
    }

    fn report(samplers: Vec<Box<dyn Sampler>>) -> Report {
        let host = Host { name: "db-1".into(), interval_ms: 1000, ..Host::default() };
        Reporter::with(samplers, Root::live(), host, &AgentMetrics::new().unwrap())
            .unwrap()
            .report()
    }

    #[test]
    fn a_crashing_sampler_does_not_stop_the_next() {
        let report = report(vec![
            Box::new(Fake("bad", |_| panic!("a bug"))),
            Box::new(Fake("good", |sample| sample.measurements.counter_resets = 1)),
        ]);
        assert_eq!(report.host.unwrap().unavailable["bad"].reason, "it crashed");
        assert_eq!(report.measurements.unwrap().counter_resets, 1);
    }

    #[test]
    fn streams_beyond_the_limit_are_counted_and_the_report_stays_valid() {
        let report = report(vec![Box::new(Fake("many", |sample| {
            let stream =
                |n| Stream { name: format!("s{n}"), source: "statsd".into(), ..Stream::default() };
            sample.measurements.streams = (0..300).map(stream).collect();
        }))]);
        assert_eq!(report.validate(), Ok(()));
        assert_eq!(report.measurements.unwrap().dropped["streams_over_report_limit"], 44);
    }

    #[test]
    fn an_impossible_stream_costs_only_itself() {
        let report = report(vec![Box::new(Fake("some", |sample| {
            let stream = |name: &str, errors| Stream {
                name: name.into(),
                source: "statsd".into(),
                errors,
                ..Stream::default()
            };
            sample.measurements.streams = vec![stream("bad", 1 << 60), stream("good", 1)];
        }))]);
        assert_eq!(report.validate(), Ok(()));
        let Measurements { streams, dropped, .. } = report.measurements.unwrap();
        assert_eq!((&*streams[0].name, dropped["streams_invalid"]), ("good", 1));
    }
}
