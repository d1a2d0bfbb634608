//! Server CPU per request while the agent acts, against the moments just before and after.
//!
//! A shared machine's speed wanders by a tenth from one second to the next, which drowns a cost
//! of 1%. So time is cut into slices of 4 ms, and each stretch in which the agent ran or had a
//! hook attached is one round, paired with the slices around it in which it did neither.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::load::Load;
use crate::statistics::trimmed_mean;
use crate::support::agent::{Agent, reporting};
use crate::support::collector::MockCollector;
use crate::usage;

const SLICE: Duration = Duration::from_millis(4);
/// Slices that count as the agent's after it has stopped, for the caches that it left cold.
const AFTERMATH: usize = 1;
/// The unit of evidence: one interval, which holds each kind of the agent's work.
const BLOCK_SECONDS: u64 = 10;

#[derive(Clone, Copy)]
struct Slice {
    block: usize,
    cpu: f64,
    requests: f64,
    hooked: bool,
    agent_acted: bool,
}

pub(crate) fn run(load: &Load, seconds: u64, flags: &str) {
    let (collector, state) = (MockCollector::start(None), tempfile::tempdir().unwrap());
    let flags = format!("--statsd 127.0.0.1:0 {} {} {flags}", load.watch(), load.probe);
    let agent = Agent::start(&mut reporting(&collector.url, state.path(), &flags));
    sleep(Duration::from_secs(1));
    let servers = usage::with_children(load.server.process.0.id());
    let slices = record(&servers, agent.process.0.id(), seconds / BLOCK_SECONDS * BLOCK_SECONDS);

    let acted =
        Vec::from_iter((0..slices.len()).map(|at| {
            slices[at.saturating_sub(AFTERMATH)..=at].iter().any(|slice| slice.agent_acted)
        }));
    let rounds = stretches(&acted);
    let share = |count: usize| 100.0 * count as f64 / slices.len() as f64;
    let hooked = share(slices.iter().filter(|slice| slice.hooked).count());
    println!(
        "{} rounds; {:.2} us of server CPU per request",
        rounds.len(),
        1e6 * cost(slices.iter())
    );
    println!(
        "slices with a hook attached: {hooked:.1}%; with any act of the agent: {:.1}%",
        share(rounds.iter().map(Range::len).sum())
    );
    report("added server CPU per request", &slices, &acted, &rounds);

    // The same sums over stretches in which the agent did nothing must come to nothing.
    let mut taken = acted.clone();
    let idle_rounds = rounds.iter().map(|round| round.end + 8..round.end + 8 + round.len());
    let idle_rounds = Vec::from_iter(
        idle_rounds.filter(|fake| acted.get(fake.clone()).is_some_and(|a| !a.contains(&true))),
    );
    idle_rounds.iter().for_each(|fake| taken[fake.clone()].fill(true));
    report("A/A test", &slices, &taken, &idle_rounds);
}

fn record(servers: &[u32], agent: u32, seconds: u64) -> Vec<Slice> {
    let read = || {
        let cpu: f64 = servers.iter().map(|&pid| usage::cpu(pid)).sum();
        (cpu, usage::round_trips(), usage::cpu(agent), usage::has_hook_attached(agent))
    };
    let (began, mut before, mut slices) = (Instant::now(), read(), Vec::new());
    loop {
        sleep(SLICE);
        let (now, second) = (read(), began.elapsed().as_secs());
        if second >= seconds {
            return slices;
        }
        let hooked = before.3 || now.3;
        slices.push(Slice {
            block: (second / BLOCK_SECONDS) as usize,
            cpu: now.0 - before.0,
            requests: now.1 - before.1,
            hooked,
            agent_acted: hooked || now.2 > before.2,
        });
        before = now;
    }
}

fn stretches(marked: &[bool]) -> Vec<Range<usize>> {
    let (mut found, mut at) = (Vec::new(), 0);
    for run in marked.chunk_by(|a, b| a == b) {
        found.extend(run[0].then_some(at..at + run.len()));
        at += run.len();
    }
    found
}

fn cost<'a>(slices: impl Iterator<Item = &'a Slice>) -> f64 {
    let (cpu, requests) =
        slices.fold((0.0, 0.0), |sum, slice| (sum.0 + slice.cpu, sum.1 + slice.requests));
    cpu / requests
}

/// Prints the CPU that the rounds took beyond their neighbours' rate, as a share of all other CPU.
fn report(what: &str, slices: &[Slice], taken: &[bool], rounds: &[Range<usize>]) {
    let mut blocks = vec![(0.0, 0.0); slices.last().unwrap().block + 1];
    slices.iter().for_each(|slice| blocks[slice.block].1 += slice.cpu);
    for round in rounds {
        let (free, each_side) = (|at: &usize| !taken[*at], round.len().max(3));
        let before = (0..round.start).rev().filter(free).take(each_side);
        let after = (round.end..slices.len()).filter(free).take(each_side);
        let undisturbed = cost(before.chain(after).map(|at| &slices[at]));
        assert!(undisturbed.is_finite(), "the agent never rested; use the restarts benchmark");
        for slice in &slices[round.clone()] {
            blocks[slice.block].0 += slice.cpu - slice.requests * undisturbed;
        }
    }
    let percents = Vec::from_iter(blocks.iter().map(|(added, all)| 100.0 * added / (all - added)));
    let (middle, margin) = trimmed_mean(&percents, 0.0);
    println!(
        "{what}: {middle:+.2}% (95% interval {:+.2} to {:+.2})",
        middle - margin,
        middle + margin
    );
}
