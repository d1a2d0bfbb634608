//! The fleet: rollouts and their verdicts, alerts, coverage and instance types.

use std::collections::BTreeMap;

use maud::{Markup, html};
use patchwatch_analysis::Impact;
use patchwatch_store::{HostFilter, HostRow, RolloutRow};

use super::{alerts, coverage, verdicts};
use crate::api::hosts::HostState;
use crate::api::{Api, Problem, State, instance_types};
use crate::dashboard::frame::{Answer, Page};
use crate::dashboard::session::Viewer;
use crate::dashboard::view::{View, encoded, instance_type_url, rollout_url};
use crate::dashboard::widgets;
use crate::dashboard::words::{self, NONE};
use crate::fleet;
use crate::patches;
use crate::verdicts::{Judgement, current};

const MOST_ROLLOUTS: i64 = 2000;
const CARDS: usize = 6;
const COHORTS_A_CARD: usize = 10;
const ROLLOUTS_A_PAGE: usize = 10;
const TYPES_SHOWN: usize = 40;

pub(in crate::dashboard) async fn page(_: Viewer, api: State, view: View) -> Answer {
    let store = &api.context.store;
    patches::examine(store).await?;
    let mut rollouts = Vec::new();
    for row in store.rollouts(None, MOST_ROLLOUTS).await?.into_iter().rev() {
        let mut row = if row.judged_at.is_none() { current(&api.context, row).await? } else { row };
        let judgement = Judgement::of(&row)?;
        if !judgement.is_in_progress(&row) {
            row.judgement = None;
        }
        rollouts.push((row, judgement));
    }
    let is_open = |(row, judgement): &(RolloutRow, Judgement)| judgement.is_in_progress(row);
    rollouts.sort_by_key(|one| {
        (!is_open(one), one.1.simulated, std::cmp::Reverse(one.1.progress.total))
    });
    let open = rollouts.iter().filter(|one| is_open(one)).count();
    let simulated_open =
        rollouts[..open].iter().filter(|(_, judgement)| judgement.simulated).count();
    let mut others = rollouts.split_off(open.min(CARDS));
    others.sort_by_key(|(row, _)| std::cmp::Reverse(row.started_at));
    let mut cards = Vec::new();
    for (row, _) in rollouts {
        cards.push(card(&api, row).await?);
    }

    let hosts = store.hosts(&HostFilter::default()).await?;
    let count = |wanted: &[HostState]| {
        let counted = hosts.iter().filter(|host| wanted.contains(&HostState::of(host)));
        let (simulated, real): (Vec<_>, Vec<_>) =
            counted.partition(|h| fleet::is_simulated(&h.labels));
        [real.len(), simulated.len()]
    };
    let in_service = count(&[HostState::Reporting, HostState::Silent]);
    let alerts = alerts::firing(store, &view).await?;
    let coverage = coverage::section(store, in_service[1] > 0).await?;
    let body = html! {
        header.title { div { h1 { "Fleet" } } }
        div.tiles {
            (tile("Rollouts in progress", "#rollouts", [open - simulated_open, simulated_open]))
            (tile("Alerts firing", "#alerts", [alerts.real, alerts.simulated]))
            (tile("Hosts in service", "/hosts", in_service))
            (tile("Silent hosts", "/hosts?state=silent", count(&[HostState::Silent])))
        }
        div #rollouts .stack {
            @if cards.is_empty() { (nothing_in_progress(hosts.is_empty())) }
            @for card in cards { (card) }
        }
        div.pair { div.stack { (alerts.section) (coverage) } (types(hosts)) }
        @if !others.is_empty() { (other_rollouts(&view, &others)) }
    };
    Ok(Page { title: "Fleet".into(), body })
}

fn tile(name: &str, url: &str, [real, simulated]: [usize; 2]) -> Markup {
    html! {
        a.tile href=(url) {
            span.quiet { (name) }
            span { b { (words::grouped(real)) } @if simulated > 0 { small { " + " (words::grouped(simulated)) " simulated" } } }
        }
    }
}

async fn card(api: &Api, row: RolloutRow) -> Result<Markup, Problem> {
    let row = current(&api.context, row).await?;
    let (judgement, url) = (Judgement::of(&row)?, rollout_url(&row.id));
    let (class, word) =
        verdicts::decision(verdicts::gate(api, &row, &judgement.impacts).await?.decision);
    let impacts = verdicts::worst_first(&judgement.impacts);
    let cohort_url =
        |i: &Impact| Some(format!("{url}?cohort={}", encoded(&words::cohort(&i.cohort))));
    Ok(html! {
        section.card {
            header {
                div {
                    h2 { span.decision.(class) { (word) } " " a href=(url) { (row.name) } (widgets::simulated(judgement.simulated)) }
                    p.quiet { (verdicts::summary(&impacts)) " Began " (words::ago(row.started_at)) "." }
                }
                (widgets::progress(judgement.progress))
            }
            @if !impacts.is_empty() { (verdicts::table(&impacts[..impacts.len().min(COHORTS_A_CARD)], judgement.simulated, None, cohort_url)) }
            (widgets::more(impacts.len(), COHORTS_A_CARD))
        }
    })
}

fn nothing_in_progress(has_no_hosts: bool) -> Markup {
    html! {
        section.card { div.empty {
            @if has_no_hosts {
                h2 { "No host has reported yet" }
                p { "Make a token with " code { "patchwatch token create fleet --scope ingest" } ", and on each host run" }
                p { code { "PATCHWATCH_TOKEN=... patchwatch-agent --collector URL" } }
            } @else {
                h2 { "No rollout is in progress" }
                p { "One starts by itself when a host's kernel, microcode or mitigations change." }
                p { "Declare a patch that hosts cannot see with " code { "patchwatch mark NAME --at WHEN" } "." }
            }
        } }
    }
}

fn other_rollouts(view: &View, all: &[(RolloutRow, Judgement)]) -> Markup {
    let (listed, pager) = widgets::paged(view, all, ROLLOUTS_A_PAGE);
    html! {
        section.card {
            h2 { "Other rollouts" }
            table {
                thead { tr { th { "Rollout" } th.wide { "Began, UTC" } th.number.wide { "Hosts" } th { "Outcome" } } }
                @for (row, judgement) in listed { tr {
                    th scope="row" {
                        a href=(rollout_url(&row.id)) { (row.name) } (widgets::simulated(judgement.simulated))
                        @if judgement.is_in_progress(row) { " " span.tag { "in progress" } }
                    }
                    td.time.wide { (words::stamp(row.started_at)) }
                    td.number.wide { (words::grouped(judgement.progress.patched)) }
                    td { (verdicts::summary(&verdicts::worst_first(&judgement.impacts))) }
                } }
            }
            (pager)
        }
    }
}

fn types(hosts: Vec<HostRow>) -> Markup {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for host in hosts.into_iter().filter(|host| !host.retired) {
        kinds
            .entry((fleet::is_simulated(&host.labels), host.instance_type.clone()))
            .or_default()
            .push(host);
    }
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_key(|((is_simulated, _), hosts)| (*is_simulated, std::cmp::Reverse(hosts.len())));
    html! {
        @if !kinds.is_empty() { section.card {
            h2 { "Instance types" }
            table {
                thead { tr { th { "Type" } th.number { "Hosts" } th.number { "Silent" } } }
                @for ((is_simulated, name), hosts) in kinds.iter().take(TYPES_SHOWN) {
                    @let kind = instance_types::view(name.clone().unwrap_or_default(), hosts);
                    tr {
                        th scope="row" {
                            @if name.is_some() { a href=(instance_type_url(&kind.name, *is_simulated)) { (kind.name) } }
                            @else { a href="/hosts" { "unknown" } }
                            (widgets::simulated(*is_simulated))
                        }
                        td.number { (words::grouped(kind.hosts)) }
                        td.number { @if kind.silent_hosts > 0 { (words::grouped(kind.silent_hosts)) } @else { (NONE) } }
                    }
                }
            }
            (widgets::more(kinds.len(), TYPES_SHOWN))
        } }
    }
}
