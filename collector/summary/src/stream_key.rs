//! The identity of a latency stream.

use std::collections::BTreeMap;
use std::fmt;

use patchwatch_proto::{Source, Stream};

/// Source, name, subject host and tags in one text, as the database keeps them.
///
/// The separator is a control character, which no valid name holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamKey {
    text: String,
    /// Read from the text once, since every sample asks.
    source: Option<Source>,
    is_about_another: bool,
}

const SEPARATOR: char = '\x1f';

impl StreamKey {
    pub fn of(stream: &Stream) -> Self {
        let mut key = String::with_capacity(stream.name.len() + 16);
        let tags = stream.tags.iter().flat_map(|(tag, value)| [tag.as_str(), value]);
        key.push_str(&stream.source);
        for part in [&stream.name, stream.about.as_deref().unwrap_or("")].into_iter().chain(tags) {
            key.push(SEPARATOR);
            key.push_str(part);
        }
        Self::from_stored(key)
    }

    pub fn from_stored(text: String) -> Self {
        let mut parts = text.split(SEPARATOR);
        let source = parts.next().and_then(Source::parse);
        let is_about_another = parts.nth(1).is_some_and(|host| !host.is_empty());
        Self { text, source, is_about_another }
    }

    pub fn as_stored(&self) -> &str {
        &self.text
    }

    pub fn source(&self) -> &str {
        self.part(0)
    }

    pub fn name(&self) -> &str {
        self.part(1)
    }

    /// The database host that the stream times, when another host recorded it.
    pub fn about(&self) -> Option<&str> {
        self.is_about_another.then(|| self.part(2))
    }

    pub fn has_tags(&self) -> bool {
        self.text.split(SEPARATOR).nth(3).is_some()
    }

    pub fn tags(&self) -> BTreeMap<String, String> {
        let mut parts = self.text.split(SEPARATOR).skip(3).map(str::to_owned);
        std::iter::from_fn(|| parts.next().zip(parts.next())).collect()
    }

    /// The same stream without the tags that `drop` picks.
    pub fn without_tags(&self, drop: impl Fn(&str) -> bool) -> Self {
        let tags = self.tags().into_iter().filter(|(tag, _)| !drop(tag)).collect();
        let (source, name, about) =
            (self.source().into(), self.name().into(), self.about().map(Into::into));
        Self::of(&Stream { source, name, about, tags, ..Stream::default() })
    }

    /// Whether the stream is known to count the database's real requests.
    pub fn is_traffic(&self) -> bool {
        self.source.is_some_and(Source::is_traffic)
    }

    /// Whether those are requests to the host that recorded it, and not to one that it observes.
    pub fn is_own_traffic(&self) -> bool {
        self.is_traffic() && self.about().is_none()
    }

    pub fn is_server(&self) -> bool {
        self.source == Some(Source::Server)
    }

    /// Whether the collector reads it from a Prometheus, on a schedule that is not the agent's.
    pub fn is_followed(&self) -> bool {
        self.source == Some(Source::Prometheus)
    }

    /// `None` for a source that only a newer agent knows.
    pub fn known_source(&self) -> Option<Source> {
        self.source
    }

    /// A name that no other stream has, as in `query{op=get} (statsd, about db-1)`.
    pub fn full_name(&self) -> String {
        let about = self.about().map(|host| format!(", about {host}")).unwrap_or_default();
        format!("{self} ({}{about})", self.source())
    }

    fn part(&self, index: usize) -> &str {
        self.text.split(SEPARATOR).nth(index).unwrap_or("")
    }
}

/// The name and tags, as in `query{op=get}`.
impl fmt::Display for StreamKey {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tags: Vec<_> =
            self.tags().iter().map(|(tag, value)| format!("{tag}={value}")).collect();
        if tags.is_empty() {
            to.write_str(self.name())
        } else {
            write!(to, "{}{{{}}}", self.name(), tags.join(","))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_comes_back() {
        let tags = BTreeMap::from([("op".into(), "a,b=c".into()), ("x".into(), String::new())]);
        let (name, source, about) = ("q".into(), "statsd".into(), Some("db-1".into()));
        let key =
            StreamKey::of(&Stream { name, source, about, tags: tags.clone(), ..Stream::default() });
        assert_eq!((key.source(), key.name(), key.about()), ("statsd", "q", Some("db-1")));
        assert_eq!(key.tags(), tags);
    }
}
