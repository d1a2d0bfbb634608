//! Which of an application's timings become streams, and which of their tags tell streams apart.

use patchwatch_proto::{is_local, without_port};
use wildmatch::WildMatch;

use super::timings::StreamId;
use crate::config::AgentConfig;

/// Limits on a stream's tags, chosen so that a hundred streams still fit in a report and in the memory budget.
const TAGS: usize = 16;
const TAG_BYTES: usize = 1024;

/// Tags that name a pod, a process, a connection or a version. Kept, they would start a new stream
/// with no baseline at each deploy.
const SHORT_LIVED_TAGS: &str = "dd.internal.* version *.version git.commit.sha runtime-id container_id pod pod_name \
    kube_replica_set instance pid k8s.* container.* process.* thread.* host.* telemetry.* service.instance.id \
    network.* net.sock.* net.peer.port server.port client.* db.query.text db.statement db.response.status_code";

/// In each, `*` stands for any text.
type Patterns = Vec<WildMatch>;

#[derive(Clone)]
pub(super) struct StreamFilter {
    only_streams: Patterns,
    skip_streams: Patterns,
    keep_tags: Patterns,
    drop_tags: Patterns,
    about: Option<String>,
    renames: Vec<(String, String)>,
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
            drop_tags: [
                patterns(&config.drop_tag),
                patterns(&Vec::from_iter(SHORT_LIVED_TAGS.split_whitespace())),
            ]
            .concat(),
            about: config.about.clone(),
            renames: config.rename_host.clone(),
        }
    }

    pub(super) fn takes(&self, name: &str) -> bool {
        (self.only_streams.is_empty() || any_matches(&self.only_streams, name))
            && !any_matches(&self.skip_streams, name)
    }

    /// Whether the user asked for a stream by name, and so vouches that it is a database's latency.
    pub(super) fn is_asked_for(&self, name: &str) -> bool {
        any_matches(&self.only_streams, name)
    }

    /// Whether the user asked for a tag by name.
    pub(super) fn keeps(&self, tag: &str) -> bool {
        any_matches(&self.keep_tags, tag)
    }

    pub(super) fn apply(&self, mut id: StreamId) -> Result<StreamId, LeftOut> {
        if !self.takes(&id.name) {
            return Err(LeftOut::Skipped);
        }
        id.tags.retain(|tag, _| self.keeps(tag) || !any_matches(&self.drop_tags, tag));
        let bytes: usize = id.tags.iter().map(|(key, value)| key.len() + value.len()).sum();
        if id.tags.len() > TAGS || bytes > TAG_BYTES {
            return Err(LeftOut::TooManyTags);
        }
        let about = id.about.as_deref().map(without_port).filter(|host| !is_local(host));
        let about = about.map(|host| self.renamed(host).unwrap_or_else(|| host.into()));
        Ok(StreamId { about: about.or_else(|| self.about.clone()), ..id })
    }

    /// Renames a host by the first rule that matches. The text that `*` matched replaces the `*` in the new name.
    fn renamed(&self, host: &str) -> Option<String> {
        let names = self.renames.iter().filter_map(|(from, to)| match from.split_once('*') {
            Some((start, end)) => {
                Some(to.replace('*', host.strip_prefix(start)?.strip_suffix(end)?))
            }
            None => (from == host).then(|| to.clone()),
        });
        names.map(|name| crate::text::name(&name)).find(|name| !name.is_empty())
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
