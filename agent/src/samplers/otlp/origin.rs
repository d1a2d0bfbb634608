//! Which process and library a metric comes from, however its attributes are ordered or encoded.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use patchwatch_proto::limits;

use super::encoding::{Encoding, Field};
use super::messages::{KeyValue, NAME, RESOURCE, RESOURCE_ATTRIBUTES, SCOPE, SCOPE_ATTRIBUTES};
use crate::samplers::stream_filter::StreamFilter;
use crate::text;

const INSTANCE_ID: &str = "service.instance.id";
/// With an instance id, these name a process. A collector may add other attributes to it at any time.
const OF_PROCESS: [&str; 4] = [INSTANCE_ID, "service.name", "service.namespace", "process.pid"];

#[derive(Default)]
pub(super) struct Resource {
    identity: u64,
    /// Its attributes that the user asked to keep.
    pub(super) tags: BTreeMap<String, String>,
}

impl Resource {
    /// `message` holds a resource and its metrics.
    pub(super) fn read(encoding: Encoding, message: &[u8], filter: &StreamFilter) -> Result<Self> {
        let (mut resource, mut of_process, mut has_id) = (Self::default(), 0_u64, false);
        attributes(encoding, message, [RESOURCE, RESOURCE_ATTRIBUTES], |key, value| {
            // A sum does not depend on the order.
            resource.identity = resource.identity.wrapping_add(digest((key, value)));
            if OF_PROCESS.contains(&key) {
                of_process = of_process.wrapping_add(digest((key, value)));
                has_id |= key == INSTANCE_ID;
            }
            if filter.keeps(key) && !key.trim().is_empty() && resource.tags.len() < limits::LABELS {
                resource.tags.insert(text::name(key), text::name(value));
            }
        })?;
        if has_id {
            resource.identity = of_process;
        }
        Ok(resource)
    }

    /// Tells the library that measured from any other. `message` holds a scope and its metrics.
    pub(super) fn scope(&self, encoding: Encoding, message: &[u8]) -> Result<u64> {
        let mut sum = 0_u64;
        attributes(encoding, message, [SCOPE, SCOPE_ATTRIBUTES], |key, value| {
            sum = sum.wrapping_add(digest((key, value)));
        })?;
        let scope = encoding.parts(message, SCOPE).next().transpose()?.unwrap_or_default();
        Ok(digest((self.identity, encoding.text(scope, NAME)?, sum)))
    }
}

pub(super) fn digest(what: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    hasher.finish()
}

/// Visits each attribute. An attribute that cannot be decoded, such as a huge command line, is skipped.
fn attributes(
    encoding: Encoding,
    message: &[u8],
    [owner, list]: [Field; 2],
    mut visit: impl FnMut(&str, &str),
) -> Result<()> {
    for owner in encoding.parts(message, owner) {
        for attribute in encoding.parts(owner?, list) {
            if let Ok((key, value)) = encoding.decode(attribute?).map(KeyValue::pair) {
                visit(&key, &value);
            }
        }
    }
    Ok(())
}
