//! The kernel functions that a patch made dearer: a ranked table, and a differential flame graph.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use inferno::flamegraph::color::{BackgroundColor, Color};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use maud::{Markup, html};
use patchwatch_analysis::FunctionCosts;

use crate::render::function_words::{HEADER, rows, title};

const WIDTH: usize = 1200;

/// `url` is that of the folded stacks, if the page may link to them.
pub(super) fn section(costs: &FunctionCosts, stacks: &[String], url: Option<&str>) -> Markup {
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
            @if let Some(image) = flame_graph(stacks) {
                details open[!costs.functions.is_empty()] {
                    summary { "Flame graph" }
                    div.scroll { img src=(image) width=(WIDTH) alt="The kernel's call tree, with what got dearer in red"; }
                    p.note {
                        "A function is as wide as its time with the patch, and stands on its caller. Red got dearer, and blue cheaper. "
                        @if let Some(url) = url { a href=(url) { "Download folded stacks" } }
                    }
                }
            }
        }
    }
}

/// As a `data:` URL. In an image, no name from a host can become markup or script of the page.
fn flame_graph(stacks: &[String]) -> Option<String> {
    let mut options = Options::default();
    options.title = String::new();
    options.image_width = Some(WIDTH);
    options.min_width = 0.2;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 238, g: 240, b: 243 }));
    let mut svg = Vec::new();
    from_lines(&mut options, stacks.iter().map(String::as_str), &mut svg).ok()?;
    Some(format!("data:image/svg+xml;base64,{}", STANDARD.encode(svg)))
}
