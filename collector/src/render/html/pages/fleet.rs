//! The fleet: rollouts and their verdicts, alerts, coverage and instance types.

use maud::{Markup, html};
use patchwatch_analysis::Impact;
use patchwatch_service::fleet::InstanceType;
use patchwatch_service::labels;
use patchwatch_service::overview::FleetOverview;
use patchwatch_service::rollouts::RolloutLine;

use super::{alerts, coverage, history, verdicts};
use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, cohort_url, instance_type_url, rollout_url};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

const COHORTS_PER_CARD: usize = 10;
/// With more rollouts in progress than this, only the worst get their verdicts drawn.
const CARDS: usize = 3;
const OTHERS_SHOWN: usize = 10;
const TYPES_SHOWN: usize = 40;

pub(crate) fn page(fleet: &FleetOverview, view: &View) -> HtmlPage {
    let real = fleet.alerts.partition_point(|alert| !labels::is_simulated(&alert.finding.labels));
    let body = html! {
        header.title { div { h1 { "Fleet" } } }
        @for follow in &fleet.follows {
            @if let Some(problem) = &follow.problem { p.notice { "Follow " b { (follow.name) } " holds the gate: " (problem) "." } }
        }
        div.tiles {
            (tile("Rollouts in progress", "#rollouts", fleet.in_progress))
            (tile("Alerts firing", "#alerts", [real, fleet.alerts.len() - real]))
            (tile("Hosts in service", "/hosts", fleet.in_service))
            (tile("Silent hosts", "/hosts?state=silent", fleet.silent))
        }
        div #rollouts .stack {
            @if fleet.rollouts.is_empty() { (nothing_in_progress(!fleet.has_hosts)) } @else { (decisions(&fleet.rollouts)) }
            @for rollout in fleet.rollouts.iter().filter(|one| !one.impacts.is_empty()).take(CARDS) { (card(rollout)) }
        }
        div.pair {
            div.stack {
                (alerts::firing(&fleet.alerts, Some(view), true))
                (alerts::silences(&fleet.silences, view))
                (coverage::section(&fleet.coverage, fleet.simulated_coverage.as_ref()))
            }
            (types(&fleet.instance_types))
        }
        @if !fleet.others.is_empty() { (other_rollouts(&fleet.others)) }
    };
    HtmlPage { title: "Fleet".into(), body }
}

fn tile(name: &str, url: &str, [real, simulated]: [usize; 2]) -> Markup {
    html! {
        a.tile href=(url) {
            span.quiet { (name) }
            span { b { (words::grouped(real)) } @if simulated > 0 { small { " + " (words::grouped(simulated)) " simulated" } } }
        }
    }
}

/// One line each, so that thirty fit on a screen or two.
fn decisions(rollouts: &[RolloutLine]) -> Markup {
    html! {
        section.card {
            table.lines.compact {
                thead { tr { th { "Gate" } th { "Rollout in progress" } th.number.wide { "Patched" } th { "Judged" } th { "Reason" } } }
                @for (rollout, gate) in rollouts.iter().filter_map(|one| Some((one, one.gate.as_ref()?))) {
                    tr {
                        td { (verdicts::badge(gate.decision)) }
                        th scope="row" {
                            a href=(rollout_url(&rollout.id)) { (rollout.name) } (widgets::simulated(rollout.simulated))
                            @if !rollout.accepted.is_empty() { " " span.tag { "accepted" } }
                        }
                        td.number.wide { (words::grouped(rollout.hosts.patched)) " / " (words::grouped(rollout.hosts.total)) }
                        td.time.quiet { (rollout.judged_at.map_or(NONE.into(), words::ago)) }
                        td.line title=(gate.reason) { div.clamped { (gate.reason) } }
                    }
                }
            }
        }
    }
}

fn card(rollout: &RolloutLine) -> Markup {
    let impacts = Vec::from_iter(&rollout.impacts);
    let url = |impact: &Impact| Some(cohort_url(&rollout.id, &impact.cohort));
    html! {
        section.card {
            header {
                div {
                    h2 { a href=(rollout_url(&rollout.id)) { (rollout.name) } (widgets::simulated(rollout.simulated)) }
                    p.quiet { (words::summary(&impacts)) " Began " (words::ago(rollout.started_at)) "." }
                }
                (widgets::progress(rollout.hosts))
            }
            (verdicts::table(&impacts[..impacts.len().min(COHORTS_PER_CARD)], rollout.simulated, &Default::default(), None, url))
            (widgets::more(impacts.len(), COHORTS_PER_CARD))
        }
    }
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

fn other_rollouts(all: &[RolloutLine]) -> Markup {
    html! {
        section.card {
            header { h2 { "Other recent rollouts" } a href="/rollouts" { "All, and what they have cost" } }
            (history::table(&Vec::from_iter(all.iter().take(OTHERS_SHOWN))))
        }
    }
}

fn types(kinds: &[InstanceType]) -> Markup {
    html! {
        @if !kinds.is_empty() { section.card {
            h2 { "Instance types" }
            table {
                thead { tr { th { "Type" } th.number { "Hosts" } th.number { "Silent" } } }
                @for kind in kinds.iter().take(TYPES_SHOWN) {
                    tr {
                        th scope="row" {
                            @if !kind.name.is_empty() { a href=(instance_type_url(&kind.name, kind.simulated)) { (kind.name) } }
                            @else { a href="/hosts" { "unknown" } }
                            (widgets::simulated(kind.simulated))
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
