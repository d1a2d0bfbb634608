//! Advice that follows from what hosts run on.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::words::some_of;
use patchwatch_analysis::{Impact, Verdict, median};
use patchwatch_proto::Host;
use patchwatch_summary::HostMetric;
use patchwatch_summary::releases::compare_releases;

use super::{AdviceInput, devices};
use crate::rollouts::explain::study::{Patched, Study};
use crate::rollouts::explain::words::figure;
use crate::rollouts::explain::{Advice, AdviceKind};

pub(super) fn leave_xen_pv(input: &AdviceInput) -> Option<Advice> {
    let text = "Move to HVM instances: under Xen PV every syscall passes through the hypervisor, and pays for its mitigations.";
    input.on_hurt_hosts(AdviceKind::LeaveXenPv, text, |host| {
        (host.fact("virtualization") == Some("xen-pv")).then(|| "the guest runs as Xen PV".into())
    })
}

pub(super) fn enable_pcid(input: &AdviceInput) -> Option<Advice> {
    let text = "Use a CPU with PCID and INVPCID, or have the hypervisor pass them on: without them PTI discards the TLB far more often.";
    input.on_hurt_hosts(AdviceKind::EnablePcid, text, |host| {
        let lacks = ["pcid", "invpcid"].into_iter().find(|flag| host.fact(flag) == Some("no"))?;
        got_pti(host).then(|| format!("PTI came on and the CPU shows no {}", lacks.to_uppercase()))
    })
}

pub(super) fn upgrade_kernel(input: &AdviceInput) -> Option<Advice> {
    let text = "Try a kernel from 4.14 on, which makes full use of PCID to soften PTI; older ones do so only as far as their vendor backported it.";
    input.on_hurt_hosts(AdviceKind::UpgradeKernel, text, |host| {
        let kernel = host.is.fingerprint.as_ref()?.kernel.as_ref()?;
        (got_pti(host) && compare_releases(kernel, "4.14").is_lt())
            .then(|| format!("PTI came on under kernel {kernel}"))
    })
}

pub(super) fn change_instance_type(input: &AdviceInput) -> Option<Advice> {
    let own = Some(&input.study.impact).filter(|_| input.study.hurt_by_pct.is_some())?;
    let [least, _] = own.interval_pct.filter(|_| !own.higher_is_better)?;
    let (family, generation) = lineage(own.instance_type.as_deref()?)?;
    let memory = |study: &Study| study.typical(|host| host.fact("memory_gib")?.parse().ok());
    let better = |other: &Study| {
        let Impact { instance_type, metric, change_pct, interval_pct, .. } = &other.impact;
        let (other_family, other_generation) = lineage(instance_type.as_deref()?)?;
        let is_larger =
            memory(other).zip(memory(input.study)).is_some_and(|(other, own)| other > own);
        let how = match other_generation.cmp(&generation) {
            std::cmp::Ordering::Greater => "newer",
            std::cmp::Ordering::Equal if is_larger => "larger",
            _ => return None,
        };
        let pays_less =
            other_family == family && *metric == own.metric && (*interval_pct)?[1] < least;
        pays_less.then_some(((*change_pct)?, how, instance_type.clone()?))
    };
    let (change_pct, how, name) =
        input.studies.iter().filter_map(better).min_by(|a, b| a.0.total_cmp(&b.0))?;
    let measurement = format!(
        "The {how} {name} pays {change_pct:+.1}% where this type pays {:+.1}%.",
        own.change_pct?
    );
    let text = format!("Try this workload on {name}, if the two types do like work.");
    Some(input.on_cohort(AdviceKind::ChangeInstanceType, &text, measurement))
}

pub(super) fn check_disk_driver(input: &AdviceInput) -> Option<Advice> {
    // Disk latency is the whole host's, so only hosts with one driver say anything of it.
    let driver = |host: &Patched| {
        let mut drivers: BTreeSet<_> =
            devices(host, "disk", "driver").map(|(_, name)| name.to_owned()).collect();
        drivers.pop_first().filter(|_| drivers.is_empty())
    };
    let mut drivers = BTreeMap::<_, Vec<_>>::new();
    for study in input.studies {
        let disks = study.impact_on(HostMetric::DiskLatency);
        for (name, part) in
            study.patched.iter().filter_map(|host| driver(host).zip(host.part_in(disks?)))
        {
            drivers.entry(name).or_default().push(part);
        }
    }
    let (slower, others): (Vec<_>, Vec<_>) = drivers.iter().partition(|(_, parts)| {
        2 * parts.iter().filter(|part| part.verdict == Verdict::Regression).count() > parts.len()
    });
    let ([(name, parts)], false) = (&slower[..], others.is_empty()) else { return None };
    let rise = median(parts.iter().filter_map(|part| part.change_pct))?;
    let rest = others
        .iter()
        .filter_map(|(_, parts)| median(parts.iter().filter_map(|part| part.change_pct)));
    let most = rest.reduce(f64::max).filter(|most| *most < rise / 3.0)?;
    let others = some_of(&others.iter().map(|(name, _)| name).collect::<Vec<_>>());
    let text = "Look for a newer driver or firmware for these disks, or try polled I/O.";
    input.on_hosts(AdviceKind::CheckDiskDriver, text, |host| {
        (driver(host).as_ref() == Some(name)).then(|| {
            format!("the disk driver is {name}, whose latency rose {rise:.0}% against {most:+.0}% at most with {others}")
        })
    })
}

pub(super) fn huge_pages(input: &AdviceInput) -> Option<Advice> {
    let rest = input.why.syscall_cost.as_ref().filter(|cost| cost.share() < 0.5)?.unexplained_us;
    let text = "Try huge pages on one host, since they make PTI's TLB misses rarer. Read your database's manual first: \
                some, such as Redis and Aerospike, forbid transparent huge pages.";
    input.on_hurt_hosts(AdviceKind::HugePages, text, |host| {
        let has_none = host.fact("transparent_huge_pages") == Some("never")
            && host.fact("huge_pages") == Some("0");
        (has_none && got_pti(host)).then(|| {
            format!(
                "PTI came on with no huge pages, and syscalls leave {} us unexplained",
                figure(rest)
            )
        })
    })
}

pub(super) fn diagnose_with_nopti(input: &AdviceInput) -> Option<Advice> {
    let other = &input.why.context_changes.first()?.name;
    let text = "To learn whether PTI is the cause, boot one isolated test host with nopti. That is a diagnostic and no fix: \
                it reopens Meltdown, by which any process can read all memory.";
    input.on_hurt_hosts(AdviceKind::DiagnoseWithNopti, text, |host| {
        got_pti(host).then(|| format!("PTI came on, but {other} changed with it"))
    })
}

fn got_pti(host: &Patched) -> bool {
    let has_pti =
        |host: &Host| host.fingerprint.as_ref().is_some_and(|print| print.pti == Some(true));
    has_pti(&host.is) && !host.was.as_ref().is_some_and(has_pti)
}

/// The family and generation in a name such as `m5.large`, `n2-standard-4` or `Standard_D4s_v3`.
fn lineage(name: &str) -> Option<(&str, u32)> {
    let (family, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    let generation = match name.rsplit_once("_v") {
        Some((_, version)) => version,
        None if name.starts_with("Standard_") => "1",
        None => rest,
    };
    let digits = generation.split(|c: char| !c.is_ascii_digit()).next()?;
    Some((family, digits.parse().ok()?)).filter(|_| !family.is_empty())
}

#[cfg(test)]
mod tests {
    use super::lineage;

    #[test]
    fn each_clouds_names_give_a_family_and_a_generation() {
        assert_eq!(lineage("m5d.2xlarge"), Some(("m", 5)));
        assert_eq!(lineage("n2-standard-16"), Some(("n", 2)));
        assert_eq!(lineage("Standard_D16s_v3"), Some(("Standard_D", 3)));
        assert_eq!(lineage("Standard_D16"), Some(("Standard_D", 1)));
        assert_eq!(lineage("bare metal"), None);
    }
}
