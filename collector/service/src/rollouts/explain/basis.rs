//! What an explanation starts from: a verdict, and some hosts on each side of it to look at closely.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_analysis::{Impact, PatchEvent, label};
use patchwatch_store::{HostId, HostRow, Labels, Span, Time, time_of};

use crate::rollouts::exposure::{Exposure, LiveCohort, WATCHED_FOR};
use crate::rollouts::views::Views;
use crate::{Result, Service, digest, patches};

const HOSTS_PER_SIDE: usize = 30;

pub(super) struct Basis<'a> {
    pub(super) impact: Impact,
    /// Every host of the cohort, with the time at which it got the patch if it has it now.
    pub(super) hosts: Vec<(&'a HostRow, Option<Time>)>,
    /// Those that are looked at closely.
    pub(super) chosen: Vec<(&'a HostRow, Option<Time>)>,
    /// All that happened to those, and each one's role over time.
    pub(super) events: Vec<PatchEvent>,
    pub(super) roles: BTreeMap<HostId, Vec<(i64, Labels)>>,
    pub(super) span: Span,
}

impl<'a> Basis<'a> {
    pub(super) async fn of(
        service: &Service,
        exposure: &Exposure,
        cohort: LiveCohort<'a>,
        impact: &Impact,
    ) -> Result<Self> {
        let views = Views::of(&service.settings.retention, exposure, &cohort.hosts);
        let hosts =
            Vec::from_iter(cohort.hosts.iter().map(|host| (*host, exposure.patched_since(host))));
        let chosen = [true, false].map(|patched| {
            choose(hosts.iter().copied().filter(|(_, since)| since.is_some() == patched).collect())
        });
        let chosen = chosen.concat();
        let last = chosen.iter().filter_map(|(_, since)| Some((*since)? + WATCHED_FOR)).max();
        let to = last.unwrap_or(Utc::now()).min(Utc::now()).timestamp_millis();
        let span = Span { from: views.long.span().from.min(to), to };

        let rows = Vec::from_iter(chosen.iter().map(|(host, _)| *host));
        let events = patches::events_of(&service.store, &rows, time_of(span.from)).await?;
        let role = |host: &&HostRow| {
            (host.id, exposure.labels.stretches(host, |name| name == label::ROLE))
        };
        Ok(Self {
            impact: impact.clone(),
            events: events.into_iter().map(|(event, _)| event).collect(),
            roles: rows.iter().map(role).collect(),
            hosts,
            chosen,
            span,
        })
    }

    /// The chosen hosts that have the patch, or else those that lack it.
    pub(super) fn side(&self, patched: bool) -> impl Iterator<Item = (&'a HostRow, Option<Time>)> {
        self.chosen.iter().copied().filter(move |(_, since)| since.is_some() == patched)
    }
}

/// Chooses the hosts to look at closely. It prefers those with data from before and after their patch, and
/// takes from every role in turn. A hash of the name breaks ties, so the choice does not depend on the waves.
fn choose(mut hosts: Vec<(&HostRow, Option<Time>)>) -> Vec<(&HostRow, Option<Time>)> {
    hosts.sort_by_cached_key(|(host, since)| {
        let has_both_sides =
            since.is_none_or(|patch| host.first_seen < patch && patch < host.newest);
        (Reverse(has_both_sides), host.retired, digest::hash(&host.name))
    });
    let mut counts = BTreeMap::<_, usize>::new();
    let place = |(host, since)| {
        let count = counts.entry(role_of(host)).or_default();
        *count += 1;
        (*count, (host, since))
    };
    let mut placed = Vec::from_iter(hosts.into_iter().map(place));
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().take(HOSTS_PER_SIDE).map(|(_, host)| host).collect()
}

fn role_of(host: &HostRow) -> Option<&String> {
    host.labels.get(label::ROLE)
}
