//! Where a started rollout stands, cluster by cluster.

use std::collections::BTreeMap;

use maud::{Markup, html};
use patchwatch_service::overview::RolloutHosts;
use patchwatch_service::rollouts::steer::Started;

use crate::render::html::view::{View, host_url};
use crate::render::html::widgets;
use crate::render::plan_words;

const CLUSTERS_SHOWN: usize = 50;
const MEMBERS_SHOWN: usize = 40;

/// In the order in which they need a person's eye.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum State {
    Lost,
    Leased,
    Held,
    Next,
    Waiting,
    Done,
}

struct Member<'a> {
    state: State,
    name: &'a str,
    why: Option<&'a str>,
}

pub(super) fn section(view: Option<&View>, started: &Started, hosts: &RolloutHosts) -> Markup {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for member in members(started, hosts) {
        clusters.entry(hosts.clusters.get(member.name)).or_default().push(member);
    }
    let mut clusters = Vec::from_iter(clusters);
    clusters.iter_mut().for_each(|(_, members)| members.sort_by_key(|member| member.state));
    clusters.sort_by_key(|(_, members)| members[0].state);
    html! {
        section #progress .card {
            h2 { @if started.back.is_some() { "Rolling back: " } @else { "Permits: " } (plan_words::next_title(started.step())) }
            ul { @for line in plan_words::outline(started) { li { (line) } } }
            table.lines {
                thead { tr { th { "Cluster" } th { "Members" } } }
                @for (cluster, members) in clusters.iter().take(CLUSTERS_SHOWN) { tr {
                    th scope="row" { (cluster.map_or("In no cluster", String::as_str)) }
                    td.line { (row(view, members)) }
                } }
            }
            (widgets::more(clusters.len(), CLUSTERS_SHOWN))
        }
    }
}

fn row(view: Option<&View>, members: &[Member<'_>]) -> Markup {
    let mut reasons = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        member.why.iter().for_each(|why| reasons.entry(*why).or_default().push(member.name.into()));
    }
    html! {
        @for Member { state, name, .. } in members.iter().take(MEMBERS_SHOWN) {
            span.member.fail[*state == State::Lost].unknown[[State::Leased, State::Held].contains(state)].pass[*state == State::Done] {
                (widgets::link(view, &host_url(name), name)) " " span.tag { (state) }
            }
        }
        (widgets::more(members.len(), MEMBERS_SHOWN))
        @for (why, names) in reasons.iter().take(MEMBERS_SHOWN) { p.note { (plan_words::names(names)) ": " (why) } }
    }
}

/// A host that is in several of these lists takes its state from the last.
fn members<'a>(started: &'a Started, hosts: &'a RolloutHosts) -> impl Iterator<Item = Member<'a>> {
    let mut all = BTreeMap::new();
    let mut add = |state, name: &'a String, why: Option<&'a String>| {
        all.insert(name, Member { state, name, why: why.map(String::as_str) });
    };
    let done = if started.back.is_some() { &hosts.rolled_back } else { &hosts.patched };
    done.iter().for_each(|name| add(State::Done, name, None));
    started.waiting.iter().for_each(|name| add(State::Waiting, name, None));
    started.held.iter().for_each(|(name, why)| add(State::Held, name, Some(why)));
    started.step().hosts.iter().for_each(|name| add(State::Next, name, None));
    for lease in &started.leases {
        add(
            if lease.is_lost { State::Lost } else { State::Leased },
            &lease.host,
            Some(&lease.state),
        );
    }
    all.into_values()
}
