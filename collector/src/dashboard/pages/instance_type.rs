//! One instance type: what its hosts measured together, and what they run.

use maud::{Markup, html};
use patchwatch_store::Store;

use super::{hosts, measured};
use crate::api::extract::Path;
use crate::api::measurements::Subject;
use crate::api::{Problem, State, instance_types};
use crate::dashboard::frame::{Answer, Page};
use crate::dashboard::session::Viewer;
use crate::dashboard::view::{View, rollout_url};
use crate::dashboard::widgets;
use crate::dashboard::words::{self, NONE};

/// Reading more would make the page's cost grow with the fleet.
const MOST_HOSTS: usize = 100;
const ROWS_SHOWN: i64 = 20;

pub(in crate::dashboard) async fn page(
    _: Viewer,
    api: State,
    name: Result<Path<String>, Problem>,
    view: View,
) -> Answer {
    let name = name?.0;
    let subject = instance_types::subject(&api, name.clone(), &view.label).await?;
    let (rows, history) = (subject.hosts().to_vec(), history(&api.context.store, &subject).await?);
    let kind = instance_types::view(name.clone(), &rows);
    let drawn = if rows.len() > MOST_HOSTS {
        let mut sample = rows.clone();
        sample.sort_by_cached_key(|host| (host.retired, crate::auth::hash(&host.name)));
        sample.truncate(MOST_HOSTS);
        Subject::Hosts(sample)
    } else {
        subject
    };
    let measured = measured::sections(&api, drawn, &view).await?;
    let body = html! {
        header.title {
            div {
                p.crumbs { a href="/" { "Fleet" } " / Instance type" }
                h1 { (name) (widgets::simulated(kind.simulated)) }
                p.quiet {
                    (words::count(kind.hosts, "host"))
                    @if kind.silent_hosts > 0 { ", " (words::grouped(kind.silent_hosts)) " silent" }
                    @if rows.len() > MOST_HOSTS {
                        " · charts and steps are of a fixed sample of " (MOST_HOSTS) "; filter by label to see others"
                    }
                }
            }
            form.controls {
                (widgets::kept(&view, &["stream", "label"])) (widgets::label_filter(&view)) (measured.controls)
            }
        }
        (measured.body)
        (history)
        section.card { h2 { "Hosts" } (hosts::table(&api, &view, &rows).await?) }
    };
    Ok(Page { title: name, body })
}

async fn history(store: &Store, subject: &Subject) -> Result<Markup, Problem> {
    let ids = subject.ids();
    let changes = store.level_changes(&ids, ROWS_SHOWN).await?;
    let serving: Vec<_> = subject.hosts().iter().filter(|h| !h.retired).map(|h| h.id).collect();
    let levels = store.levels(&serving, ROWS_SHOWN).await?;
    Ok(html! {
        div.pair {
            section.card {
                h2 { "Fingerprint history" }
                @if changes.is_empty() { (widgets::empty("None of its hosts has been patched.")) }
                ul.rows { @for (rollout, kind, hosts, first, last) in changes { li {
                    p { b { (words::count(hosts as usize, "host")) " " (kind.replace('_', " ")) } " · " a href=(rollout_url(&rollout)) { (rollout) } }
                    p.note { (words::stamp(first)) @if last != first { " to " (words::stamp(last)) } " UTC" }
                } } }
            }
            section.card {
                h2 { "Fingerprints now" }
                table {
                    thead { tr { th { "Kernel" } th { "Microcode" } th { "PTI" } th.number { "Hosts" } } }
                    @for (kernel, microcode, pti, hosts) in &levels { tr {
                        td { (kernel.as_deref().unwrap_or(NONE)) }
                        td { (microcode.as_deref().unwrap_or(NONE)) }
                        td { (widgets::switch(*pti)) }
                        td.number { (words::grouped(hosts)) }
                    } }
                }
            }
        }
    })
}
