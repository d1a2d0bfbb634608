//! Client latency from a growing HdrHistogram interval log, one stream for each tag.

mod tail;

use anyhow::{Context, bail};
use patchwatch_proto::{Source, Unavailable, hdr_log, microseconds_in};
use tail::Tail;

use super::timings::{StreamId, Streams};
use super::{HostSample, Sampler, unavailable};
use crate::config::AgentConfig;
use crate::text;

pub(super) struct HdrLog {
    name: String,
    id: StreamId,
    /// Microseconds in the unit that the user gave.
    unit_us: Option<f64>,
    tail: Tail,
    streams: Streams,
}

impl HdrLog {
    pub(super) fn new(setting: &str, config: &AgentConfig) -> anyhow::Result<Self> {
        let pair = setting.split_once('=').map(|(name, file)| (text::name(name), file));
        let (name, file) = pair
            .filter(|(name, file)| !name.is_empty() && !name.contains('?') && !file.is_empty())
            .context("write --hdr-log NAME=FILE, such as reads=/var/log/READ.hdr?unit=us")?;
        let (path, options) = file.split_once('?').unwrap_or((file, ""));
        let (mut unit_us, mut about) = (None, config.about.clone());
        for (key, value) in url::form_urlencoded::parse(options.as_bytes()) {
            match (&*key, &*value) {
                ("unit", unit @ ("ns" | "us" | "ms")) => unit_us = microseconds_in(unit),
                ("about", host) if !text::name(host).is_empty() => about = Some(text::name(host)),
                _ => bail!(
                    "--hdr-log {name}: `{key}={value}` is unknown; use unit=ns|us|ms or about=HOST"
                ),
            }
        }
        Ok(Self {
            name: format!("hdr_log.{name}"),
            id: StreamId { name, about, ..StreamId::default() },
            unit_us,
            tail: Tail::new(path.into()),
            streams: Streams::new(config.max_streams),
        })
    }
}

impl Sampler for HdrLog {
    fn name(&self) -> &str {
        &self.name
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let read = self.tail.read(|line, header| {
            if hdr_log::is_comment(line) {
                return;
            }
            let Some(row) = hdr_log::parse(line) else {
                return sample.dropped("hdr_log_malformed", 1);
            };
            let tags = row.tag.map(|tag| ("tag".into(), text::name(tag))).into_iter().collect();
            let Some(timings) = self.streams.get(StreamId { tags, ..self.id.clone() }) else {
                return sample.dropped("hdr_log_too_many_streams", 1);
            };
            timings.millis += (row.seconds * 1e3).round() as u64;
            let unit_ns = (1e3 * unit_us(header, self.unit_us)).round() as u64;
            for bucket in row.buckets {
                timings.record(bucket.middle().saturating_mul(unit_ns), bucket.count as f64);
            }
        });
        sample.measurements.streams.extend(self.streams.take(Source::HdrLog));
        let remedy = "check the path in --hdr-log, and that the agent may read it";
        read.map_err(|error| {
            unavailable(format!("cannot read {}: {error}", self.tail.path.display()), remedy)
        })
    }
}

/// Microseconds per unit of the log, chosen as in `patchwatch analyze`. The last resort is
/// nanoseconds, which most programs write if they state no unit.
fn unit_us(header: &str, given: Option<f64>) -> f64 {
    let usual = || Some(header.lines().find_map(hdr_log::usual_unit)?.0);
    header.lines().find_map(hdr_log::stated_unit).or(given).or_else(usual).unwrap_or(1e-3)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use clap::Parser;
    use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};
    use patchwatch_proto::Histogram;

    use super::*;
    use crate::samplers::sampled;

    #[test]
    fn a_log_that_appears_later_gives_a_stream_for_each_tag_in_its_writers_unit() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let setting = format!("ycsb={}?about=db-1", path.display());
        let mut log = HdrLog::new(&setting, &AgentConfig::parse_from([""])).unwrap();
        assert!(log.sample(&mut HostSample::default()).unwrap_err().reason.contains("cannot read"));

        let (mut written, mut bytes) = (hdrhistogram::Histogram::<u64>::new(3).unwrap(), vec![]);
        [250, 250, 900].into_iter().for_each(|value| written.record(value).unwrap());
        V2DeflateSerializer::new().serialize(&written, &mut bytes).unwrap();
        let row = format!("0.127,1.500,2.769,{}", BASE64_STANDARD.encode(bytes));
        std::fs::write(
            path,
            format!("#[Logging for: READ]\n{row}\n{row}\nTag=A,{row}\nnonsense\n"),
        )
        .unwrap();
        let measured = sampled(&mut log).measurements;
        let [plain, tagged] = &measured.streams[..] else { panic!("{measured:?}") };
        let histogram = Histogram::decode(&plain.histogram).unwrap();
        assert_eq!(
            (histogram.count(), plain.millis, plain.about.as_deref()),
            (6, 3000, Some("db-1"))
        );
        assert!((histogram.quantile_us(0.5).unwrap() / 250.0 - 1.0).abs() < 0.01);
        assert_eq!((&*tagged.tags["tag"], measured.dropped["hdr_log_malformed"]), ("A", 1));
    }
}
