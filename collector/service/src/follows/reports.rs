//! One host's windows, as the measurements that an agent would have sent.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_proto::{Bucket, Buckets, Fingerprint, Histogram, Host, Measurements, Stream};
use patchwatch_store::{FollowedWindow, Span};
use patchwatch_summary::StreamKey;
use prost::Message;

use super::latency::Timed;
use super::nodes::Scraped;
use super::queries::Window;
use super::settings::Settings;

pub(super) struct Reporter<'a> {
    pub(super) settings: &'a Settings,
    pub(super) stream: &'a StreamKey,
    pub(super) window: Window,
    /// Windows that end by this time will not be asked for again.
    pub(super) final_until: i64,
}

/// What was read of one host, by the end of each window.
pub(super) struct Read<'a> {
    pub(super) timings: &'a BTreeMap<i64, Timed>,
    /// `None` if node_exporter does not know the host.
    pub(super) node: Option<&'a BTreeMap<i64, Scraped<'a>>>,
    /// How far its stream is stored.
    pub(super) until: Option<i64>,
}

impl Reporter<'_> {
    pub(super) fn first_description(&self, name: &str) -> Host {
        let fingerprint = Some(Fingerprint { scraped: true, ..Fingerprint::default() });
        Host {
            name: name.into(),
            interval_ms: self.settings.step_ms as u32,
            fingerprint,
            ..Host::default()
        }
    }

    /// Builds the windows to store. A host's latest window is held back until a later one appears,
    /// which shows that all of its samples have arrived.
    pub(super) fn windows(&self, read: &Read, mut description: Host) -> Vec<FollowedWindow> {
        let width = self.window.width_ms;
        let scraped =
            read.node.into_iter().flatten().filter(|(end, one)| one.is_after(**end - width));
        let scraped: BTreeMap<_, _> = scraped.map(|(end, one)| (*end, one)).collect();
        let is_whole =
            |end: i64, latest: Option<&i64>| end <= self.final_until || Some(&end) < latest;
        let (mut windows, mut until) = (Vec::new(), read.until);
        for &end in read.timings.keys().chain(scraped.keys()).collect::<BTreeSet<_>>() {
            let timed =
                read.timings.get(&end).filter(|_| is_whole(end, read.timings.keys().next_back()));
            let node = scraped.get(&end).filter(|_| is_whole(end, scraped.keys().next_back()));
            node.iter().for_each(|node| node.describe(&mut description, &self.settings.given));
            // Where node_exporter is silent, only answered requests show that a host is up.
            let is_serving = timed.is_some_and(|timed| timed.count > 0.0);
            let is_up =
                node.is_some() || is_serving && (read.node.is_none() || end <= self.final_until);
            let own = is_up.then(|| {
                let (millis, none) = (width as u64, Measurements::default());
                let measured = node.and_then(|node| node.measurements(millis));
                (
                    description.clone(),
                    measured.unwrap_or(Measurements { millis, ..none }).encode_to_vec(),
                )
            });
            // After a gap, a counter's rise is that of the whole gap.
            let since = until
                .map(|until| end - until)
                .filter(|gap| (width..=width + self.window.lookback_ms).contains(gap));
            let stream = timed.and_then(|timed| self.stream(timed, since.unwrap_or(width)));
            until = until.max(stream.as_ref().map(|_| end));
            // A window with unreliable figures is stored empty, so that it is not requested again.
            let is_shared = timed.is_some_and(|timed| timed.is_shared);
            let stream = stream.map(|one| match is_shared || one.validate(width as u64).is_err() {
                true => Vec::new(),
                false => {
                    Measurements { streams: vec![one], ..Measurements::default() }.encode_to_vec()
                }
            });
            if own.is_some() || stream.is_some() {
                windows.push(FollowedWindow {
                    span: Span { from: end - width, to: end },
                    stream,
                    own,
                });
            }
        }
        windows
    }

    /// `None` if it has requests but not their time.
    fn stream(&self, timed: &Timed, millis: i64) -> Option<Stream> {
        let (count, unit_us) = (timed.count.round() as u64, self.settings.unit_us);
        let sum_us = if count == 0 { 0.0 } else { timed.sum? * unit_us };
        let (mut histogram, shape) = (Histogram::default(), shared_out(timed, count, unit_us));
        let mut buckets = Buckets::record(&shape, &mut histogram);
        if shape.is_empty() && count > 0 {
            histogram.record((sum_us * 1e3 / count as f64) as u64, count);
            buckets = Buckets::NONE;
        }
        Some(Stream {
            name: self.stream.name().into(),
            source: self.stream.source().into(),
            tags: self.stream.tags(),
            histogram: histogram.encode(),
            buckets: Some(buckets),
            sum_us: Some(sum_us),
            errors: timed.errors.round() as u64,
            millis: millis as u64,
            ..Stream::default()
        })
    }
}

/// The window's buckets, with whole counts that add up to `count`. Empty if they hold nothing.
fn shared_out(timed: &Timed, count: u64, unit_us: f64) -> Vec<Bucket> {
    let mut all = timed.buckets.clone();
    all.sort_by(|a, b| a[1].total_cmp(&b[1]));
    let total: f64 = all.iter().map(|bucket| bucket[2]).sum();
    let (mut below, mut given) = (0.0, 0);
    let bucket = |[lower, upper, share]: [f64; 3]| {
        below += share;
        let upto = ((below / total * count as f64).round() as u64).min(count);
        Bucket {
            lower_us: lower * unit_us,
            upper_us: upper * unit_us,
            count: upto - std::mem::replace(&mut given, upto),
        }
    };
    all.into_iter().filter(|_| total > 0.0).map(bucket).collect()
}
