//! One instance type: what its hosts measured together, and what they run.

use maud::{Markup, html};
use patchwatch_service::overview::TypeOverview;

use super::{hosts, measured};
use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, instance_type_url, rollout_url};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

pub(crate) fn page(found: &TypeOverview, view: &View) -> HtmlPage {
    let TypeOverview { kind, sample, activity, hosts, .. } = found;
    let body = html! {
        header.title {
            div {
                p.crumbs { a href="/" { "Fleet" } " / Instance type" }
                h1 { (kind.name) (widgets::simulated(kind.simulated)) }
                p.quiet {
                    (words::count(kind.hosts, "host"))
                    @if kind.silent_hosts > 0 { ", " (words::grouped(kind.silent_hosts)) " silent" }
                    @if let Some(size) = sample {
                        " · charts are of a sample of " (size) " that favours patched ones; tables are of all"
                    }
                }
            }
            form.controls {
                (widgets::kept(view, &["stream", "label"])) (widgets::label_filter(view, &hosts.offered.labels)) (measured::controls(activity, view))
            }
        }
        (measured::sections(activity, view, &instance_type_url(&kind.name, false)))
        (history(found))
        section.card { h2 { "Hosts" } (hosts::table(hosts, view)) }
    };
    HtmlPage { title: kind.name.clone(), body }
}

fn history(TypeOverview { changes, levels, .. }: &TypeOverview) -> Markup {
    html! {
        div.pair {
            section.card {
                h2 { "Fingerprint history" }
                @if changes.is_empty() { (widgets::empty("None of its hosts has been patched.")) }
                ul.rows { @for one in changes { li {
                    p { b { (words::count(one.hosts as usize, "host")) " " (one.kind.as_str().replace('_', " ")) } " · " a href=(rollout_url(&one.rollout_id)) { (one.rollout_id) } }
                    p.note { (words::stamp(one.first)) @if one.last != one.first { " to " (words::stamp(one.last)) } " UTC" }
                } } }
            }
            section.card {
                h2 { "Fingerprints now" }
                table {
                    thead { tr { th { "Kernel" } th { "Microcode" } th { "PTI" } th.number { "Hosts" } } }
                    @for level in levels { tr {
                        td { (level.kernel.as_deref().unwrap_or(NONE)) }
                        td { (level.microcode.as_deref().unwrap_or(NONE)) }
                        td { (widgets::switch(level.pti)) }
                        td.number { (words::grouped(level.hosts)) }
                    } }
                }
            }
        }
    }
}
