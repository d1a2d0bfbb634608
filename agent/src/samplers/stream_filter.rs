//! Which of an application's timings become streams, and which of their tags tell streams apart.

use wildmatch::WildMatch;

use super::timings::StreamId;
use crate::config::AgentConfig;

/// With these, a hundred streams still fit a report and the memory budget.
const TAGS: usize = 16;
const TAG_BYTES: usize = 1024;

/// Tags that change with each deploy. Kept, they would start a new stream with no baseline.
const PASSING_TAGS: [&str; 8] = [
    "dd.internal.*",
    "version",
    "git.commit.sha",
    "runtime-id",
    "container_id",
    "pod",
    "pod_name",
    "kube_replica_set",
];

/// In each, `*` stands for any text.
type Patterns = Vec<WildMatch>;

#[derive(Clone)]
pub(super) struct StreamFilter {
    only_streams: Patterns,
    skip_streams: Patterns,
    keep_tags: Patterns,
    drop_tags: Patterns,
    about: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) enum LeftOut {
    /// As the user asked.
    Skipped,
    TooManyTags,
}

impl StreamFilter {
    pub(super) fn new(config: &AgentConfig) -> Self {
        Self {
            only_streams: patterns(&config.only_stream),
            skip_streams: patterns(&config.skip_stream),
            keep_tags: patterns(&config.keep_tag),
            drop_tags: [patterns(&config.drop_tag), patterns(&PASSING_TAGS)].concat(),
            about: config.about.clone(),
        }
    }

    pub(super) fn apply(&self, mut id: StreamId) -> Result<StreamId, LeftOut> {
        let is_chosen = self.only_streams.is_empty() || any_matches(&self.only_streams, &id.name);
        if !is_chosen || any_matches(&self.skip_streams, &id.name) {
            return Err(LeftOut::Skipped);
        }
        id.tags.retain(|tag, _| {
            any_matches(&self.keep_tags, tag) || !any_matches(&self.drop_tags, tag)
        });
        let bytes: usize = id.tags.iter().map(|(key, value)| key.len() + value.len()).sum();
        if id.tags.len() > TAGS || bytes > TAG_BYTES {
            return Err(LeftOut::TooManyTags);
        }
        Ok(StreamId { about: id.about.or_else(|| self.about.clone()), ..id })
    }
}

fn patterns(texts: &[impl AsRef<str>]) -> Patterns {
    texts.iter().map(|text| WildMatch::new(text.as_ref())).collect()
}

fn any_matches(patterns: &Patterns, text: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(text))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn kept(flags: &str, name: &str, tags: &[&str]) -> Result<Vec<String>, LeftOut> {
        let config = AgentConfig::parse_from(format!("agent {flags}").split_whitespace());
        let tags = tags.iter().map(|tag| (tag.to_string(), String::new())).collect();
        let id =
            StreamFilter::new(&config).apply(StreamId { name: name.into(), tags, about: None });
        id.map(|id| id.tags.into_keys().collect())
    }

    #[test]
    fn a_deploy_starts_no_new_stream_and_users_choose_names_and_tags() {
        let tags = ["dd.internal.entity_id", "op", "shard", "version"];
        assert_eq!(kept("", "db.get", &tags).unwrap(), ["op", "shard"]);
        assert_eq!(
            kept("--drop-tag * --keep-tag version,op", "db.get", &tags).unwrap(),
            ["op", "version"]
        );
        assert_eq!(kept("--skip-stream *.bytes", "payload.bytes", &[]), Err(LeftOut::Skipped));
        assert_eq!(kept("--only-stream db.*", "payload.bytes", &[]), Err(LeftOut::Skipped));
        let many = Vec::from_iter((0..17).map(|n| format!("t{n}")));
        let many = Vec::from_iter(many.iter().map(String::as_str));
        assert_eq!(kept("", "db.get", &many), Err(LeftOut::TooManyTags));
    }
}
