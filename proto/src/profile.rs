//! Adding up profiles: the agent adds samples, and the collector adds minutes and hosts.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::{Call, Count, KernelFunction, Profile, limits};

/// The CPU time that one sample stands for. 19 a second is prime, so it beats with no timer.
pub const SAMPLE_US: f64 = 1e6 / 19.0;

/// The caller of interrupt work that ran outside any database.
pub const INTERRUPTS: &str = "[interrupts]";

/// While adding. A path that finds no room counts for the longest start of it that is there.
const MOST_ENTRIES: usize = 4096;

/// A [`Profile`] that can be added to.
#[derive(Clone, Debug, Default)]
pub struct ProfileSums {
    sums: Profile,
    /// Places in `sums.functions`, by name.
    functions: HashMap<String, u32>,
    /// Places in `sums.calls` from 1, by caller and function.
    calls: HashMap<(u32, u32), u32>,
}

impl ProfileSums {
    pub fn add_time(&mut self, millis: u64, requests: Option<Count>) {
        self.sums.millis = self.sums.millis.saturating_add(millis);
        if let Some(more) = requests {
            let sum = self.sums.requests.get_or_insert_default();
            sum.count = sum.count.saturating_add(more.count);
            sum.millis = sum.millis.saturating_add(more.millis);
        }
    }

    pub fn add_user(&mut self, samples: u64) {
        self.sums.user += samples;
    }

    /// Adds samples in the kernel. The outermost function comes first.
    pub fn add_stack(&mut self, stack: &[&str], samples: u64) {
        self.sums.kernel += samples;
        let path = Vec::from_iter(stack.iter().filter_map(|name| self.function(name)));
        for (depth, &function) in path.iter().enumerate() {
            // A function that is twice on the stack has the sample once.
            if !path[..depth].contains(&function) {
                self.sums.functions[function as usize].total += samples;
            }
        }
        let Some(&innermost) = path.last() else { return };
        self.sums.functions[innermost as usize].own += samples;
        let calls = path.into_iter().scan(0, |caller, function| {
            *caller = self.call(*caller, function)?;
            Some(*caller)
        });
        if let Some(call) = calls.last() {
            self.sums.calls[call as usize - 1].own += samples;
        }
    }

    /// `other` must be valid.
    pub fn add(&mut self, other: &Profile) {
        self.add_time(other.millis, other.requests);
        self.sums.user += other.user;
        self.sums.kernel += other.kernel;
        let mut functions = Vec::new();
        for KernelFunction { name, own, total } in &other.functions {
            functions.push(self.function(name));
            if let Some(&Some(place)) = functions.last() {
                self.sums.functions[place as usize].own += own;
                self.sums.functions[place as usize].total += total;
            }
        }
        // Where each of its calls went, and whether that is the call itself or only a caller.
        let mut places = vec![(0, true)];
        for call in &other.calls {
            let (caller, is_exact) = places[call.caller as usize];
            let function = functions[call.function as usize].filter(|_| is_exact);
            let own_place = function.and_then(|function| self.call(caller, function));
            places.push((own_place.unwrap_or(caller), own_place.is_some()));
            if let Some(at) = own_place.unwrap_or(caller).checked_sub(1) {
                self.sums.calls[at as usize].own += call.own;
            }
        }
    }

    /// All that was added, which may be more than the wire allows.
    pub fn whole(&self) -> &Profile {
        &self.sums
    }

    /// Keeps the busiest functions and calls. A call that is left out counts for its caller.
    pub fn finish(self) -> Profile {
        let totals = self.sums.call_totals();
        let Profile { functions, calls, .. } = &self.sums;
        let mut kept = Vec::from_iter(0..functions.len());
        kept.sort_by_key(|&at| Reverse(functions[at].total));
        kept.truncate(limits::PROFILE_ENTRIES);
        let renumbered: HashMap<_, _> =
            kept.iter().zip(0..).map(|(&old, new)| (old, new)).collect();

        // A caller has at least its callee's samples, and the sort is stable, so it comes first.
        let mut order = Vec::from_iter(0..calls.len());
        order.sort_by_key(|&at| Reverse(totals[at]));
        let (mut tree, mut places) = (Vec::<Call>::new(), HashMap::from([(0, 0_u32)]));
        for at in order {
            let caller = places.get(&calls[at].caller).copied();
            let function = renumbered.get(&(calls[at].function as usize)).copied();
            let has_room = tree.len() < limits::PROFILE_ENTRIES;
            let Some((caller, function)) = caller.zip(function).filter(|_| has_room) else {
                continue;
            };
            if let Some(above) = caller.checked_sub(1) {
                tree[above as usize].own -= totals[at];
            }
            tree.push(Call { caller, function, own: totals[at] });
            places.insert(at as u32 + 1, tree.len() as u32);
        }
        let functions = kept.into_iter().map(|at| functions[at].clone()).collect();
        Profile { functions, calls: tree, ..self.sums }
    }

    fn function(&mut self, name: &str) -> Option<u32> {
        if !self.functions.contains_key(name) && self.functions.len() < MOST_ENTRIES {
            self.functions.insert(name.into(), self.functions.len() as u32);
            self.sums.functions.push(KernelFunction { name: name.into(), own: 0, total: 0 });
        }
        self.functions.get(name).copied()
    }

    fn call(&mut self, caller: u32, function: u32) -> Option<u32> {
        if !self.calls.contains_key(&(caller, function)) && self.calls.len() < MOST_ENTRIES {
            self.sums.calls.push(Call { caller, function, own: 0 });
            self.calls.insert((caller, function), self.sums.calls.len() as u32);
        }
        self.calls.get(&(caller, function)).copied()
    }
}

impl Profile {
    pub fn samples(&self) -> u64 {
        self.user + self.kernel
    }

    /// The requests in its whole time, if there were any.
    pub fn request_count(&self) -> Option<f64> {
        Some(self.requests?.per_second()? * self.millis as f64 / 1e3).filter(|count| *count > 0.0)
    }

    /// The samples in each of `calls` and below it.
    pub fn call_totals(&self) -> Vec<u64> {
        let mut totals = Vec::from_iter(self.calls.iter().map(|call| call.own));
        for (at, call) in self.calls.iter().enumerate().rev() {
            if let Some(caller) = (call.caller as usize).checked_sub(1) {
                totals[caller] += totals[at];
            }
        }
        totals
    }

    /// The functions that lead to one of `calls`, the outermost first.
    pub fn stack(&self, call: usize) -> Vec<&str> {
        let callers = std::iter::successors(Some(call), |&at| {
            (self.calls[at].caller as usize).checked_sub(1)
        });
        let name = |at: usize| self.functions[self.calls[at].function as usize].name.as_str();
        let mut stack = Vec::from_iter(callers.map(name));
        stack.reverse();
        stack
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn summed(stacks: &[Vec<String>]) -> ProfileSums {
        let mut sums = ProfileSums::default();
        sums.add_time(1, None);
        for stack in stacks {
            sums.add_stack(&Vec::from_iter(stack.iter().map(String::as_str)), 1);
        }
        sums
    }

    fn folded(profile: &Profile) -> BTreeMap<String, u64> {
        let own = profile.calls.iter().enumerate();
        own.map(|(at, call)| (profile.stack(at).join(";"), call.own)).collect()
    }

    #[test]
    fn a_recursive_function_has_each_sample_once() {
        let profile = summed(&[["a", "b", "a"].map(String::from).into()]).finish();
        assert_eq!((profile.functions[0].own, profile.functions[0].total), (1, 1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

        #[test]
        fn adding_halves_is_adding_the_whole(
            stacks in prop::collection::vec(prop::collection::vec("[a-d]", 1..4), 2..60),
        ) {
            let (first, second) = stacks.split_at(stacks.len() / 2);
            let mut sums = summed(first);
            sums.add(&summed(second).finish());
            prop_assert_eq!(folded(&sums.finish()), folded(&summed(&stacks).finish()));
        }

        #[test]
        fn cutting_a_tree_to_size_loses_no_sample(
            stacks in prop::collection::vec(prop::collection::vec("[a-z]{1,2}", 1..9), 300..400),
        ) {
            let under_one = |stack: &Vec<String>| [vec!["top".into()], stack.clone()].concat();
            let profile = summed(&Vec::from_iter(stacks.iter().map(under_one))).finish();
            prop_assert_eq!(profile.validate(), Ok(()));
            prop_assert_eq!(folded(&profile).values().sum::<u64>(), stacks.len() as u64);
        }
    }
}
