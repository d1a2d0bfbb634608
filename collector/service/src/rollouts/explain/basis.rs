//! What an explanation starts from.

use std::collections::BTreeMap;

use patchwatch_analysis::{Impact, PatchEvent};
use patchwatch_store::{HostId, HostRow, Labels, Span, Time};

/// What a cohort's verdict rests on.
pub(crate) struct Basis<'a> {
    pub(crate) impact: Impact,
    /// Every host of the cohort, with the time at which it got the patch if it has it now.
    pub(crate) hosts: Vec<(&'a HostRow, Option<Time>)>,
    /// The hosts that were judged, in an order unrelated to the waves.
    pub(crate) sample: Vec<HostId>,
    /// All that happened to those.
    pub(crate) events: Vec<PatchEvent>,
    pub(crate) span: Span,
    /// Each sampled host's role over time.
    pub(crate) roles: BTreeMap<HostId, Vec<(i64, Labels)>>,
}

impl<'a> Basis<'a> {
    /// The judged hosts that have the patch, or else those that lack it.
    pub(super) fn side(&self, patched: bool) -> impl Iterator<Item = (&'a HostRow, Option<Time>)> {
        let known: BTreeMap<_, _> = self.hosts.iter().map(|host| (host.0.id, *host)).collect();
        let hosts = self.sample.iter().filter_map(move |id| known.get(id).copied());
        hosts.filter(move |(_, since)| since.is_some() == patched)
    }
}
