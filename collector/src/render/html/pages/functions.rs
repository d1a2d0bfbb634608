//! The kernel functions that a patch slowed: a ranked table, and a flame graph.

use maud::{Markup, html};
use patchwatch_analysis::FunctionCosts;

use crate::render::function_words::{HEADER, rows, title};
use crate::render::html::charts::flames::flames;

/// `url` is that of the folded stacks, if the page may link to them.
pub(super) fn section(costs: &FunctionCosts, stacks: &[String], url: Option<&str>) -> Markup {
    let risen = Vec::from_iter(
        costs.functions.iter().chain(&costs.own_code).map(|one| one.function.as_str()),
    );
    html! {
        div.functions {
            h3 { "Kernel functions" }
            p.quiet.sentence { (title(costs)) "." }
            div.scroll { table {
                thead { tr { @for (at, name) in HEADER.iter().enumerate() { th.number[(1..5).contains(&at)] { (name) } } } }
                tbody { @for [function, figures @ .., job] in rows(costs) { tr {
                    th scope="row" { (function) }
                    @for figure in figures { td.number { (figure) } }
                    td.quiet { (job) }
                } } }
            } }
            @if let Some(graph) = flames(stacks, &risen) {
                details open[!costs.functions.is_empty()] {
                    summary { "Flame graph" }
                    div.scroll { (graph) }
                    p.note {
                        "A function is as wide as its time with the patch, and hangs below its caller. Red ones clearly cost more. Point at one for its figures. "
                        @if let Some(url) = url { a href=(url) { "Download folded stacks" } }
                    }
                }
            }
        }
    }
}
