//! Advice that follows from how hosts are loaded.

use patchwatch_analysis::words::count;
use patchwatch_proto::CpuShares;
use patchwatch_summary::{HostMetric, StreamMetric};

use super::{AdviceInput, devices};
use crate::rollouts::explain::study::{Patched, usual, usual_in};
use crate::rollouts::explain::words::figure;
use crate::rollouts::explain::{Advice, AdviceKind, CPU_LIMIT_PCT};

/// Packets a second at which handling them takes a good part of a core.
const HIGH_PACKET_RATE: f64 = 100_000.0;
/// Syscalls per request that count as many. A simple request takes two to five.
const MANY_SYSCALLS: f64 = 20.0;
/// Lock contention is taken to be the problem once this share of syscalls are waits for locks.
const CONTENDED: f64 = 0.4;

pub(super) fn spread_interrupts(input: &AdviceInput) -> Option<Advice> {
    let text = "Spread network interrupts over more cores (irqbalance, IRQ affinity or RPS) before the next wave.";
    input.on_hosts(AdviceKind::SpreadInterrupts, text, |host| {
        let busy = host.cores.iter().filter_map(|core| Some((core, core.shares()?)));
        let (core, shares) = busy.max_by(|a, b| a.1.busy_pct.total_cmp(&b.1.busy_pct))?;
        let all: f64 = host.cores.iter().filter_map(|core| core.network_softirqs).map(|count| count as f64).sum();
        let (share, average) = (core.network_softirqs? as f64 / all, CpuShares::of(&host.cores)?.busy_pct);
        let is_overloaded = share >= 0.5 && shares.irq_pct + shares.softirq_pct >= 15.0 && shares.busy_pct >= average + 15.0;
        // `cores` may be of the whole hour around the peak, which averages lower.
        let (_, peak) = host.peak(HostMetric::CpuHottestCore)?;
        is_overloaded.then(|| {
            format!(
                "core {} peaks at {peak:.0}% with {:.0}% of the network interrupts, while the host averages {average:.0}%",
                core.cpu, 100.0 * share
            )
        })
    })
}

pub(super) fn scale_out(input: &AdviceInput) -> Option<Advice> {
    let text = "Add hosts or move load away before patching more: near saturation, a little more CPU is a lot more latency.";
    let measured = input.on_hosts(AdviceKind::ScaleOut, text, |host| {
        let (_, busy) = host.peak(HostMetric::CpuBusy)?;
        (busy > CPU_LIMIT_PCT).then(|| format!("CPU peaks at {busy:.0}% since the patch"))
    });
    measured.or_else(|| {
        let kind = &input.study.impact.instance_type;
        let mut short: Vec<_> = input.forecast.hosts.iter().filter(|host| host.instance_type == *kind).collect();
        short.retain(|host| host.cpu.forecast_pct > CPU_LIMIT_PCT);
        let worst = short.iter().max_by(|a, b| a.cpu.forecast_pct.total_cmp(&b.cpu.forecast_pct))?;
        let measurement = format!(
            "{} would go from {:.0}% to {:.0}% CPU at its daily peak; {} would pass {CPU_LIMIT_PCT}%.",
            worst.host, worst.cpu.now_pct, worst.cpu.forecast_pct, count(short.len(), "host")
        );
        let hosts = short.iter().rev().take(30).map(|host| host.host.clone()).collect();
        Some(Advice { hosts, ..input.on_cohort(AdviceKind::ScaleOut, text, measurement) })
    })
}

pub(super) fn add_nic_queues(input: &AdviceInput) -> Option<Advice> {
    let text = "Give the network card more queues (ethtool -L), or use one that has them, so that several cores take packets.";
    input.on_hurt_hosts(AdviceKind::AddNicQueues, text, |host| {
        let (card, _) = best_card(host, "queues").filter(|(_, queues)| *queues == 1)?;
        Some(format!("{card} has one queue for {:.0} packets a second", high_packet_rate(host)?))
    })
}

pub(super) fn raise_mtu(input: &AdviceInput) -> Option<Advice> {
    let text = "If messages span several packets and the whole path allows it, raise the MTU to send fewer.";
    input.on_hurt_hosts(AdviceKind::RaiseMtu, text, |host| {
        let (card, mtu) = best_card(host, "mtu").filter(|(_, mtu)| *mtu <= 1500)?;
        Some(format!(
            "{card} has an MTU of {mtu} at {:.0} packets a second",
            high_packet_rate(host)?
        ))
    })
}

pub(super) fn reduce_lock_contention(input: &AdviceInput) -> Option<Advice> {
    let text = "Contended locks enter the kernel, and now pay for it. Try fewer threads, or an engine with finer locks.";
    input.on_hurt_hosts(AdviceKind::ReduceLockContention, text, |host| {
        let (count, locks) =
            (many_syscalls(input, host)?, lock_share(host).filter(|share| *share >= CONTENDED)?);
        Some(format!(
            "a request takes {} syscalls, {:.0}% of them for locks",
            figure(count),
            100.0 * locks
        ))
    })
}

pub(super) fn batch_requests(input: &AdviceInput) -> Option<Advice> {
    let text = "Make fewer syscalls for the same work: pipeline or batch requests, and read and write in larger blocks.";
    input.on_hurt_hosts(AdviceKind::BatchRequests, text, |host| {
        let count = many_syscalls(input, host)
            .filter(|_| lock_share(host).is_none_or(|share| share < CONTENDED))?;
        Some(format!("a request takes {} syscalls", figure(count)))
    })
}

/// Syscalls per request, if there are many and they explain a good part of the time that the patch added.
fn many_syscalls(input: &AdviceInput, host: &Patched) -> Option<f64> {
    let cost = input.why.syscall_cost.as_ref()?;
    let count = usual_in(
        &host.after,
        input.study.impact.stream.as_deref()?,
        StreamMetric::SyscallsPerRequest,
    )?;
    let added_us = cost.explained_us + cost.unexplained_us;
    (count >= MANY_SYSCALLS && count * cost.added_us_per_syscall >= added_us / 3.0).then_some(count)
}

fn lock_share(host: &Patched) -> Option<f64> {
    Some(usual(&host.after, HostMetric::SyscallsLock)? / usual(&host.after, HostMetric::Syscalls)?)
}

fn high_packet_rate(host: &Patched) -> Option<f64> {
    host.peak(HostMetric::Packets).map(|(_, rate)| rate).filter(|rate| *rate >= HIGH_PACKET_RATE)
}

/// The network card with the highest value of `fact`. Packets are counted for the whole host, so
/// advice is safe only if it holds even for this card.
fn best_card<'h>(host: &'h Patched, fact: &'h str) -> Option<(&'h str, u32)> {
    devices(host, "nic", fact)
        .filter_map(|(card, value)| Some((card, value.parse().ok()?)))
        .max_by_key(|card| card.1)
}
