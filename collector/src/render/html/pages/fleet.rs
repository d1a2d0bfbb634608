//! The fleet: rollouts and their verdicts, alerts, coverage and instance types.

use maud::{Markup, html};
use patchwatch_analysis::{Decision, Impact, worst_first};
use patchwatch_service::fleet::InstanceType;
use patchwatch_service::labels;
use patchwatch_service::overview::{FleetOverview, RolloutSummary};

use super::{alerts, coverage, verdicts};
use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, encoded, instance_type_url, rollout_url};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

const COHORTS_A_CARD: usize = 10;
const ROLLOUTS_A_PAGE: usize = 10;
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
            @if fleet.leading.is_empty() { (nothing_in_progress(!fleet.has_hosts)) }
            @for (rollout, decision) in &fleet.leading { (card(rollout, *decision)) }
        }
        div.pair {
            div.stack {
                (alerts::firing(&fleet.alerts, view))
                (coverage::section(&fleet.coverage, fleet.simulated_coverage.as_ref()))
            }
            (types(&fleet.instance_types))
        }
        @if !fleet.others.is_empty() { (other_rollouts(view, &fleet.others)) }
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

fn card(rollout: &RolloutSummary, decision: Decision) -> Markup {
    let (url, (class, word)) = (rollout_url(&rollout.id), verdicts::decision(decision));
    let impacts = worst_first(&rollout.impacts);
    let cohort_url =
        |i: &Impact| Some(format!("{url}?cohort={}", encoded(&words::cohort(&i.cohort))));
    html! {
        section.card {
            header {
                div {
                    h2 { span.decision.(class) { (word) } " " a href=(url) { (rollout.name) } (widgets::simulated(rollout.simulated)) }
                    p.quiet { (verdicts::summary(&impacts)) " Began " (words::ago(rollout.started_at)) "." }
                }
                (widgets::progress(rollout.hosts))
            }
            @if !impacts.is_empty() { (verdicts::table(&impacts[..impacts.len().min(COHORTS_A_CARD)], rollout.simulated, None, cohort_url)) }
            (widgets::more(impacts.len(), COHORTS_A_CARD))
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

fn other_rollouts(view: &View, all: &[RolloutSummary]) -> Markup {
    let (listed, pager) = widgets::paged(view, all, ROLLOUTS_A_PAGE);
    html! {
        section.card {
            h2 { "Other rollouts" }
            table {
                thead { tr { th { "Rollout" } th.wide { "Began, UTC" } th.number.wide { "Hosts" } th { "Outcome" } } }
                @for rollout in listed { tr {
                    th scope="row" {
                        a href=(rollout_url(&rollout.id)) { (rollout.name) } (widgets::simulated(rollout.simulated))
                        @if rollout.in_progress { " " span.tag { "in progress" } }
                    }
                    td.time.wide { (words::stamp(rollout.started_at)) }
                    td.number.wide { (words::grouped(rollout.hosts.patched)) }
                    td { (verdicts::summary(&worst_first(&rollout.impacts))) }
                } }
            }
            (pager)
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
