//! A kernel's call tree, in which only the functions that clearly cost more are coloured.

use std::collections::BTreeMap;

use maud::{Markup, html};

const ROW_PX: usize = 19;
/// A narrower frame could not be pointed at.
const LEAST_SHARE: f64 = 0.003;

/// A function's time with all that it calls, without the patch and with it.
#[derive(Default)]
struct Frame<'a> {
    times: [f64; 2],
    calls: BTreeMap<&'a str, Frame<'a>>,
}

/// `stacks` are folded, each with its two times. `risen` names the functions to colour.
pub(in crate::render::html) fn flames(stacks: &[String], risen: &[&str]) -> Option<Markup> {
    let mut root = Frame::default();
    for line in stacks {
        let mut parts = line.rsplitn(3, ' ');
        let [after, before] =
            [parts.next()?, parts.next()?].map(|time| time.parse().unwrap_or(0.0));
        let mut frame = &mut root;
        for function in parts.next()?.split(';') {
            frame = frame.calls.entry(function).or_default();
            frame.times = [frame.times[0] + before, frame.times[1] + after];
        }
    }
    let whole: f64 = root.calls.values().map(|frame| frame.times[1]).sum();
    let (mut boxes, mut callers) = (Vec::new(), vec![(&root, 0, 0.0)]);
    while let Some((caller, depth, mut left)) = callers.pop() {
        for (function, frame) in &caller.calls {
            let share = frame.times[1] / whole;
            if share >= LEAST_SHARE {
                boxes.push((*function, frame.times, depth, left, share));
                callers.push((frame, depth + 1, left));
            }
            left += share;
        }
    }
    let rows = boxes.iter().map(|(_, _, depth, ..)| depth + 1).max()?;
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    Some(html! {
        svg.flames height=(rows * ROW_PX) role="img" aria-label="The kernel's call tree" {
            @for (function, [before, _], depth, left, share) in boxes {
                svg.bad[risen.contains(&function)] x=(percent(left)) y=(depth * ROW_PX) width=(percent(share)) height=(ROW_PX) {
                    title { (function) ": " (percent(share)) " of CPU time with the patch, and " (percent(before / whole)) " without it" }
                    rect width="100%" height="100%" {}
                    text x="4" y="13" { (function) }
                }
            }
        }
    })
}
