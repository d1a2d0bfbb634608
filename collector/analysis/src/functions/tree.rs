//! What call trees show: which functions run below which, and a flame graph's frames.

use std::collections::{BTreeMap, HashMap};

use patchwatch_proto::{Profile, SAMPLE_US};
use serde::{Deserialize, Serialize};

use super::OWN_CODE;

/// Which functions' time is spent below which others.
#[derive(Default)]
pub(super) struct Nesting {
    functions: HashMap<String, Nested>,
}

#[derive(Default)]
struct Nested {
    samples: f64,
    /// Its depth, added up over those samples.
    depths: f64,
    /// For each direct or indirect caller, how many of those samples were under it.
    callers: HashMap<String, f64>,
    /// Its share of all samples in the kernel.
    share: f64,
}

impl Nesting {
    pub(super) fn of(profile: &Profile) -> Self {
        let mut functions = HashMap::<_, Nested>::new();
        for (call, samples) in profile.call_totals().into_iter().enumerate() {
            let mut callers = profile.stack(call);
            let Some(name) = callers.pop().filter(|name| !callers.contains(name)) else { continue };
            let nested = functions.entry(name.to_owned()).or_default();
            nested.samples += samples as f64;
            nested.depths += (samples * callers.len() as u64) as f64;
            callers.sort_unstable();
            callers.dedup();
            for caller in callers {
                *nested.callers.entry(caller.into()).or_default() += samples as f64;
            }
        }
        for function in &profile.functions {
            let share = function.total as f64 / profile.kernel.max(1) as f64;
            functions.entry(function.name.clone()).or_default().share = share;
        }
        Self { functions }
    }

    /// The function's mean depth. One that is called from too many places to show in the tree counts as the deepest.
    pub(super) fn depth(&self, name: &str) -> f64 {
        self.in_tree(name).map_or(f64::MAX, |nested| nested.depths / nested.samples)
    }

    /// The share of `inner`'s time that is spent under `outer`. If `inner` is not in the tree, its time is assumed to
    /// be spread evenly over all kernel time.
    pub(super) fn share_below(&self, inner: &str, outer: &str) -> f64 {
        match self.in_tree(inner) {
            Some(nested) => nested.callers.get(outer).map_or(0.0, |below| below / nested.samples),
            None => self.functions.get(outer).map_or(0.0, |nested| nested.share),
        }
    }

    /// The callers under which this function spends at least a `share` of its time.
    pub(super) fn callers(&self, name: &str, share: f64) -> impl Iterator<Item = &str> {
        self.in_tree(name).into_iter().flat_map(move |nested| {
            let most =
                nested.callers.iter().filter(move |(_, below)| **below >= share * nested.samples);
            most.map(|(caller, _)| caller.as_str())
        })
    }

    fn in_tree(&self, name: &str) -> Option<&Nested> {
        self.functions.get(name).filter(|nested| nested.samples > 0.0)
    }
}

/// A node of a call tree that is listed callers first: its depth, its function, and its own time
/// without the patch and with it, in nanoseconds for each unit of work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlameFrame(usize, String, u64, u64);

/// Builds the frames from the profile without the patch and the profile with it, each with its amount of work.
pub(super) fn flame_frames(sides: [(Profile, f64); 2]) -> Vec<FlameFrame> {
    let mut stacks = BTreeMap::<Vec<&str>, [u64; 2]>::new();
    for (side, (profile, work)) in sides.iter().enumerate() {
        let calls =
            profile.calls.iter().enumerate().map(|(at, call)| (profile.stack(at), call.own));
        for (stack, samples) in calls.chain([(vec![OWN_CODE], profile.user)]) {
            stacks.entry(stack).or_default()[side] =
                (samples as f64 * SAMPLE_US * 1e3 / work).round() as u64;
        }
    }
    let frame = |(stack, [before, after]): (Vec<&str>, [u64; 2])| {
        Some(FlameFrame(stack.len() - 1, (*stack.last()?).into(), before, after))
    };
    stacks.into_iter().filter_map(frame).collect()
}

/// Lines of `root;caller;function BEFORE AFTER`, as `difffolded.pl` writes and flame graph tools read.
pub fn folded_stacks(root: &str, frames: &[FlameFrame]) -> Vec<String> {
    let plain = |name: &str| name.replace(|c: char| c == ';' || c.is_control(), "_");
    let (mut stack, mut lines) = (vec![plain(root)], Vec::new());
    for FlameFrame(depth, function, before, after) in frames {
        stack.truncate(depth + 1);
        stack.push(plain(function));
        lines.extend((before + after > 0).then(|| format!("{} {before} {after}", stack.join(";"))));
    }
    lines
}
