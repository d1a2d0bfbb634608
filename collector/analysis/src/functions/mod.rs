//! Which kernel functions a patch made more expensive.
//!
//! When a function gets more expensive, so do all of its callers. So functions are taken from the innermost outwards,
//! and a caller is reported only for the part that its reported callees leave unexplained.

mod change;
mod families;
mod tree;

use std::collections::{BTreeMap, HashMap};

use patchwatch_proto::{Profile, ProfileSums, SAMPLE_US};
use serde::{Deserialize, Serialize};

pub use self::change::HostBlocks;
use self::change::rise;
pub use self::families::Family;
pub use self::tree::{FlameFrame, folded_stacks};
use self::tree::{Nesting, flame_frames};

/// Where the CPU time that a patch added went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct FunctionCosts {
    /// Whether times are microseconds per request. If requests are not counted, they are microseconds per second.
    pub per_request: bool,
    /// All CPU time of the databases and of interrupt work.
    pub total: FunctionCost,
    /// The kernel functions that clearly got more expensive, the largest increase first. No time is counted twice.
    pub functions: Vec<FunctionCost>,
    /// The databases' own code, if it clearly got more expensive.
    pub own_code: Option<FunctionCost>,
    pub patched_hosts: usize,
    pub control_hosts: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct FunctionCost {
    pub function: String,
    pub family: Option<Family>,
    /// `after_us` minus `added_us`: the estimate for the same hours without the patch.
    pub before_us: f64,
    pub after_us: f64,
    pub added_us: f64,
    /// The 95% interval of `added_us`, widened for the number of functions looked at.
    pub interval_us: [f64; 2],
}

/// The name under which time outside the kernel shows.
const OWN_CODE: &str = "[own code]";
const MOST_NAMED: usize = 8;
/// A rise below this share of all CPU time is not worth naming.
const SMALLEST_SHARE: f64 = 0.01;
/// A function belongs to a caller if at least this share of its time is spent under that caller.
const MOSTLY: f64 = 0.8;
/// In a new kernel, a caller whose share of the samples grew by this factor may only be newly visible.
const NEW_FRAME_GROWTH: f64 = 4.0;

/// A profile, ready for looking functions up.
struct Block<'a> {
    profile: &'a Profile,
    /// The number of requests, or of seconds if requests are not counted.
    work: f64,
    /// For each function, its samples without its callees (self time) and with them.
    functions: HashMap<&'a str, [f64; 2]>,
}

/// A linear combination of sample counts: for each function, the coefficients of its own samples and of its total.
type Terms<'a> = BTreeMap<&'a str, [f64; 2]>;

/// `None` without enough profiles. With `is_new_kernel`, functions may have been renamed or inlined.
/// The frames are for a differential flame graph.
pub fn slower_functions(
    hosts: &[HostBlocks<Profile>],
    is_new_kernel: bool,
) -> Option<(FunctionCosts, Vec<FlameFrame>)> {
    let mut patched = hosts.iter().filter(|host| host.is_patched).flat_map(|host| &host.after);
    let per_request = patched.any(|profile| profile.request_count().is_some());
    let hosts = Vec::from_iter(hosts.iter().map(|host| HostBlocks {
        is_patched: host.is_patched,
        before: Block::all_of(&host.before, per_request),
        after: Block::all_of(&host.after, per_request),
    }));
    let (before, after) = sides(&hosts);
    let mut search =
        Search { hosts: &hosts, tail: crate::distributions::TAIL, smallest_us: f64::MIN };
    let total = search.cost("", |block| block.samples())?;

    let nesting = Nesting::of(after.0.whole());
    let candidates = candidates(before.0.whole(), after.0.whole(), &nesting, is_new_kernel);
    search.tail /= candidates.len() as f64 + 1.0;
    search.smallest_us = SMALLEST_SHARE * total.after_us;
    let count =
        |patched| hosts.iter().filter(|h| h.is_patched == patched && !h.after.is_empty()).count();
    let costs = FunctionCosts {
        per_request,
        total,
        functions: search.name(candidates, &nesting),
        own_code: search.significant_cost(OWN_CODE, |block| block.profile.user as f64),
        patched_hosts: count(true),
        control_hosts: count(false),
    };
    Some((costs, flame_frames([(before.0.finish(), before.1), (after.0.finish(), after.1)])))
}

impl<'a> Block<'a> {
    fn all_of(profiles: &'a [Profile], per_request: bool) -> Vec<Self> {
        let block = |profile: &'a Profile| {
            let work =
                if per_request { profile.request_count()? } else { profile.millis as f64 / 1e3 };
            let functions =
                profile.functions.iter().map(|f| (&*f.name, [f.own as f64, f.total as f64]));
            Some(Self { profile, work, functions: functions.collect() })
        };
        profiles.iter().filter_map(block).collect()
    }

    fn samples(&self) -> f64 {
        self.profile.samples() as f64
    }

    fn count(&self, terms: &Terms) -> f64 {
        let term = |(name, shares): (&&str, &[f64; 2])| {
            self.functions
                .get(*name)
                .map_or(0.0, |[own, total]| shares[0] * own + shares[1] * total)
        };
        terms.iter().map(term).sum()
    }
}

/// The summed profiles without the patch and with it, each with its work. Controls are used only if no patched host has
/// a profile from before the patch.
fn sides(hosts: &[HostBlocks<Block>]) -> ((ProfileSums, f64), (ProfileSums, f64)) {
    let has_past = hosts.iter().any(|host| host.is_patched && !host.before.is_empty());
    let (mut before, mut after) = <((ProfileSums, f64), (ProfileSums, f64))>::default();
    let add = |side: &mut (ProfileSums, f64), blocks: &[Block]| {
        for block in blocks {
            side.0.add(block.profile);
            side.1 += block.work;
        }
    };
    for host in hosts.iter().filter(|host| host.is_patched || !has_past) {
        add(&mut before, &host.before);
        add(if host.is_patched { &mut after } else { &mut before }, &host.after);
    }
    (before, after)
}

/// The functions that might be reported, the innermost first.
fn candidates<'a>(
    before: &'a Profile,
    after: &'a Profile,
    nesting: &Nesting,
    is_new_kernel: bool,
) -> Vec<(&'a str, Terms<'a>)> {
    // A function that ended in a tail call, or was inlined on its busiest path, was on few stacks.
    // When a new kernel gives it a frame, it gains the time of callees that were always there.
    let was_there = |name: &str| {
        let [old, new] =
            [before, after].map(|side| side.functions.iter().find(|one| one.name == name));
        old.zip(new).is_some_and(|(old, new)| {
            let growth = (new.total as f64 / after.samples() as f64)
                / (old.total as f64 / before.samples() as f64);
            growth < NEW_FRAME_GROWTH || 2 * new.own >= new.total
        })
    };
    // A new name may be a renamed function, which would look like a new cost. Skip it: a caller that
    // both kernels have shows the true change.
    let may_be_renamed = |name: &str| match Family::of(name) {
        _ if !is_new_kernel || was_there(name) => false,
        None => true,
        family => nesting
            .callers(name, MOSTLY)
            .any(|above| Family::of(above) == family && was_there(above)),
    };
    let (mut pools, mut single) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for function in &after.functions {
        match Family::of(&function.name).filter(|family| family.is_pooled()) {
            Some(family) => pools.entry(family).or_default().push(function),
            None if (function.total as f64) < SMALLEST_SHARE * after.samples() as f64 => {}
            None if may_be_renamed(&function.name) => {}
            None => single.push((&*function.name, Terms::from([(&*function.name, [0.0, 1.0])]))),
        }
    }
    single.sort_by(|a, b| nesting.depth(b.0).total_cmp(&nesting.depth(a.0)).then(a.0.cmp(b.0)));
    let pooled = pools.into_values().filter_map(|members| {
        let busiest = members.iter().max_by_key(|member| member.own)?;
        let family = Family::of(&busiest.name);
        let earlier = before.functions.iter().filter(|old| Family::of(&old.name) == family);
        let all = members.iter().copied().chain(earlier);
        Some((&*busiest.name, all.map(|member| (&*member.name, [1.0, 0.0])).collect()))
    });
    pooled.chain(single).collect()
}

struct Search<'a> {
    hosts: &'a [HostBlocks<Block<'a>>],
    /// The chance that one function is named wrongly.
    tail: f64,
    smallest_us: f64,
}

impl<'a> Search<'a> {
    fn name(
        &self,
        mut candidates: Vec<(&'a str, Terms<'a>)>,
        nesting: &Nesting,
    ) -> Vec<FunctionCost> {
        candidates.retain(|(name, terms)| {
            self.significant_cost(name, |block| block.count(terms)).is_some()
        });
        // Prefer a caller from a known family to its callees: report `__seccomp_filter`, not the
        // interpreter that it runs.
        let jobs = Vec::from_iter(
            candidates
                .iter()
                .map(|(name, _)| *name)
                .filter(|name| Family::of(name).is_some_and(|family| !family.is_pooled())),
        );
        candidates.retain(|(name, _)| {
            Family::of(name).is_some()
                || !nesting.callers(name, MOSTLY).any(|above| jobs.contains(&above))
        });

        let mut named = Vec::<(FunctionCost, Terms)>::new();
        for (name, mut terms) in candidates {
            let is_pool = Family::of(name).is_some_and(Family::is_pooled);
            for (inner, inner_terms) in named.iter().filter(|_| !is_pool) {
                let share = nesting.share_below(&inner.function, name);
                for (function, shares) in inner_terms.iter().filter(|_| share > 0.0) {
                    let term = terms.entry(function).or_default();
                    *term = [term[0] - share * shares[0], term[1] - share * shares[1]];
                }
            }
            named.extend(
                self.significant_cost(name, |block| block.count(&terms)).map(|cost| (cost, terms)),
            );
        }
        let mut costs = Vec::from_iter(named.into_iter().map(|(cost, _)| cost));
        costs.sort_by(|a, b| b.added_us.total_cmp(&a.added_us));
        costs.truncate(MOST_NAMED);
        costs
    }

    /// The function's cost, if it clearly rose. Its share of all CPU time must have risen too. On a machine that is
    /// slower as a whole, or less busy, every function costs more per request, and none is to blame.
    fn significant_cost(
        &self,
        name: &str,
        samples: impl Fn(&Block) -> f64,
    ) -> Option<FunctionCost> {
        let cost = self.cost(name, &samples).filter(|cost| cost.interval_us[0] > 0.0)?;
        let share =
            rise(self.hosts, |block| (samples(block), block.samples()), |block| block.samples())?;
        let is_clear = share.interval(self.tail)[0] > 0.0;
        (is_clear && cost.added_us >= self.smallest_us).then_some(cost)
    }

    fn cost(&self, name: &str, samples: impl Fn(&Block) -> f64) -> Option<FunctionCost> {
        let rise = rise(self.hosts, |block| (samples(block), block.work), |block| block.samples())?;
        Some(FunctionCost {
            function: name.into(),
            family: Family::of(name),
            before_us: (rise.level - rise.added()).max(0.0) * SAMPLE_US,
            after_us: rise.level * SAMPLE_US,
            added_us: rise.added() * SAMPLE_US,
            interval_us: rise.interval(self.tail).map(|end| end * SAMPLE_US),
        })
    }
}
