//! A host's streams, and which of them are one stream under changing names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use patchwatch_store::Span;
use patchwatch_summary::{StreamKey, StreamMetric};

use crate::panel::{Blocks, Column};

/// What one host reported, in each stretch of a view.
pub(super) struct Reporter {
    pub(super) name: String,
    pub(super) parts: Vec<(Arc<Blocks>, Span)>,
}

/// Tags such as a process id, whose values are all replaced at a restart or a deploy. They would
/// leave each stream with a past or a present, but never both. Each is a source, a name and a tag.
#[derive(Clone, Default, Hash)]
pub(super) struct ChangingTags(BTreeSet<[String; 3]>);

impl Reporter {
    /// One value for each block. NaN is a gap.
    pub(super) fn read(&self, column: Column) -> Vec<f32> {
        let mut values = Vec::new();
        for (blocks, span) in &self.parts {
            blocks.read(column, *span, &mut values);
        }
        values
    }

    /// One series for several streams. Rates add up, and all else is a mean weighted by requests.
    pub(super) fn read_as_one(&self, keys: &[&StreamKey], metric: StreamMetric) -> Vec<f32> {
        if let [only] = keys {
            return self.read(Column::Stream(only, metric));
        }
        let is_rate = matches!(metric, StreamMetric::Throughput | StreamMetric::Failures);
        let mut sums = Vec::new();
        for key in keys {
            let [values, rates] =
                [metric, StreamMetric::Throughput].map(|one| self.read(Column::Stream(key, one)));
            sums.resize(values.len(), (0.0, 0.0));
            for ((sum, total), (value, rate)) in sums.iter_mut().zip(values.into_iter().zip(rates))
            {
                match value.is_nan() {
                    true => {}
                    false if is_rate => (*sum, *total) = (*sum + value, 1.0),
                    false => (*sum, *total) = (*sum + rate * value, *total + rate),
                }
            }
        }
        sums.into_iter().map(|(sum, total)| sum / total).collect()
    }

    fn streams(&self) -> BTreeSet<&StreamKey> {
        self.parts.iter().flat_map(|(blocks, span)| blocks.streams(*span)).collect()
    }

    /// The first and the last block in which a stream was there.
    fn lifetime(&self, key: &StreamKey) -> Option<(usize, usize)> {
        let rates = self.read(Column::Stream(key, StreamMetric::Throughput));
        rates.iter().position(|one| !one.is_nan()).zip(rates.iter().rposition(|one| !one.is_nan()))
    }
}

impl ChangingTags {
    pub(super) fn learn<'r>(reporters: impl IntoIterator<Item = &'r Reporter>) -> Self {
        let mut changing = Self::default();
        for reporter in reporters {
            let streams = reporter.streams().into_iter().filter(|key| key.has_tags());
            changing.learn_from(streams.filter_map(|key| Some((key, reporter.lifetime(key)?))));
        }
        changing
    }

    /// Groups the host's streams that are the same once the changing tags are removed.
    pub(super) fn merge<'k>(
        &self,
        reporter: &'k Reporter,
    ) -> BTreeMap<StreamKey, Vec<&'k StreamKey>> {
        let mut merged = BTreeMap::<_, Vec<_>>::new();
        for key in reporter.streams() {
            merged.entry(self.lasting(key)).or_default().push(key);
        }
        merged
    }

    fn lasting(&self, key: &StreamKey) -> StreamKey {
        match self.0.is_empty() {
            true => key.clone(),
            false => key.without_tags(|tag| self.0.contains(&name_of(key, tag))),
        }
    }

    /// Takes one host's streams, each with its lifetime.
    fn learn_from<'k>(&mut self, streams: impl Iterator<Item = (&'k StreamKey, (usize, usize))>) {
        let mut tags = BTreeMap::<_, BTreeMap<_, (usize, usize)>>::new();
        for (key, life) in streams {
            for (tag, value) in key.tags() {
                let span = tags.entry(name_of(key, &tag)).or_default().entry(value).or_insert(life);
                *span = (span.0.min(life.0), span.1.max(life.1));
            }
        }
        for (tag, values) in tags {
            let (mut spans, mut latest) = (Vec::from_iter(values.into_values()), 0);
            spans.sort_unstable();
            let is_replaced = spans.windows(2).any(|pair| {
                latest = latest.max(pair[0].1);
                pair[1].0 >= latest && pair[1].0 > spans[0].0
            });
            if is_replaced {
                self.0.insert(tag);
            }
        }
    }
}

fn name_of(key: &StreamKey, tag: &str) -> [String; 3] {
    [key.source(), key.name(), tag].map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_whose_values_replace_each_other_is_dropped_and_others_stay() {
        let key =
            |tags: &str| StreamKey::from_stored(format!("statsd|get||{tags}").replace('|', "\x1f"));
        let streams = [
            (key("op|read|pid|1"), (0, 10)),
            (key("op|write|pid|1"), (0, 10)),
            (key("op|read|pid|2"), (10, 20)),
        ];
        let mut changing = ChangingTags::default();
        changing.learn_from(streams.iter().map(|(key, life)| (key, *life)));
        assert_eq!(changing.lasting(&streams[2].0), key("op|read"));
    }
}
