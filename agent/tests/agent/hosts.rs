//! What the agent reads from captured hosts, and from this one.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::agent::{Agent, command, once, reporting};
use crate::support::collector::MockCollector;
use crate::support::{Process, eventually, program, run};
use crate::{captured, machine, number};

#[test]
fn every_captured_host_reads_right() {
    let expected = [
        ("6.1-amd-epyc", false, "not_affected", 2, ""),
        ("6.1-amd-epyc-pti-on", true, "not_affected", 2, "pti=on"),
        ("6.1-default", true, "mitigated", 2, ""),
        ("6.1-ec2-i3en-xlarge", true, "mitigated", 4, ""),
        ("6.1-hotplug-back", true, "mitigated", 2, ""),
        ("6.1-hotplug-before", true, "mitigated", 2, ""),
        ("6.1-hotplug-offline", true, "mitigated", 1, ""),
        ("6.1-mitigations-off", false, "vulnerable", 2, "mitigations=off"),
        ("6.1-nopti", false, "vulnerable", 2, "nopti"),
        ("6.1-off-but-pti-on", true, "mitigated", 2, "mitigations=off pti=on"),
        ("6.1-pti-on-spectre-v2-off", true, "mitigated", 2, "pti=on spectre_v2=off"),
        ("6.1-retpoline-nopti", false, "vulnerable", 2, "nopti spectre_v2=retpoline"),
        ("6.12-default", true, "mitigated", 2, ""),
        ("6.12-mitigations-off", false, "vulnerable", 2, "mitigations=off"),
    ];
    let hosts = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/hosts");
    assert_eq!(std::fs::read_dir(hosts).unwrap().count(), expected.len());
    for (name, pti, meltdown, cores, options) in expected {
        let report = once(&format!("--interval 100ms {}", captured(name)));
        let host = &report["host"];
        let kernel = if name.starts_with("6.12") { "6.12.107+deb12" } else { "6.1.0-50" };
        assert_eq!(host["kernel"], format!("{kernel}-cloud-amd64"), "{name}");
        assert_eq!(
            (&host["pti"], &host["mitigations"]["meltdown"]["state"]),
            (&json!(pti), &json!(meltdown)),
            "{name}"
        );
        assert_eq!(
            host["boot_options"],
            json!(Vec::from_iter(options.split_terminator(' '))),
            "{name}"
        );
        assert_eq!(
            host["instance_type"],
            json!(name.contains("ec2").then_some("i3en.xlarge")),
            "{name}"
        );
        assert_eq!(report["cpus"].as_array().unwrap().len(), cores, "{name}");
        for flaw in
            std::fs::read_dir(format!("{hosts}/{name}/sys/devices/system/cpu/vulnerabilities"))
                .unwrap()
        {
            let (flaw, path) = flaw.map(|flaw| (flaw.file_name(), flaw.path())).unwrap();
            let text = &host["mitigations"][flaw.to_str().unwrap()]["text"];
            assert_eq!(text, std::fs::read_to_string(path).unwrap().trim(), "{name}");
        }
        assert_eq!(report["syscalls"], Value::Null);
        assert!(host["unavailable"]["syscalls"]["reason"].as_str().unwrap().contains("--root"));
    }
}

#[test]
fn an_edit_to_the_tree_changes_the_fingerprint_of_a_running_agent() {
    let (dir, collector) = (tempfile::tempdir().unwrap(), MockCollector::start(None));
    let tree = dir.path().join("tree");
    run(Command::new("cp")
        .arg("-r")
        .arg(captured("6.1-nopti").trim_start_matches("--root "))
        .arg(&tree));
    let flags = format!("--interval 100ms --root {}", tree.display());
    let _agent = Agent::start(&mut reporting(&collector.url, &dir.path().join("state"), &flags));
    let pti = |on| {
        collector
            .next("the fingerprint", |r| r.host.clone()?.fingerprint.filter(|f| f.pti == Some(on)))
    };
    assert_eq!(pti(false).mitigations["meltdown"], "Vulnerable");
    std::fs::write(
        tree.join("sys/devices/system/cpu/vulnerabilities/meltdown"),
        "Mitigation: PTI\n",
    )
    .unwrap();
    assert_eq!(pti(true).mitigations["meltdown"], "Mitigation: PTI");
}

#[test]
fn each_core_agrees_with_mpstat_within_two_points() {
    let Some(mpstat) = program("mpstat") else { return };
    let _machine = machine();
    let _load = Process::quiet(Command::new("dd").args([
        "if=/dev/zero",
        "of=/dev/null",
        "bs=512",
        "count=500M",
    ]));
    let gap = || {
        let mut theirs = Value::Null;
        let ours = Agent::once_around(&mut command("--no-discovery --syscall-counter off"), |_| {
            let json = run(Command::new(&mpstat)
                .args(["-P", "ALL", "-o", "JSON", "3", "1"])
                .env("LC_ALL", "C"));
            theirs = serde_json::from_str(&json).unwrap();
        });
        let theirs = theirs["sysstat"]["hosts"][0]["statistics"][0]["cpu-load"].as_array().unwrap();
        let cores = ours["cpus"].as_array().unwrap();
        assert_eq!(cores.len(), theirs.len() - 1);
        let modes = [
            ("user", "usr"),
            ("nice", "nice"),
            ("system", "sys"),
            ("softirq", "soft"),
            ("irq", "irq"),
            ("idle", "idle"),
        ];
        let gaps = cores.iter().zip(&theirs[1..]).flat_map(|(ours, theirs)| {
            modes.map(|(own, their)| {
                (number(&ours[format!("{own}_pct")]) - number(&theirs[their])).abs()
            })
        });
        gaps.fold(0.0, f64::max)
    };
    // The two windows differ by the time that mpstat takes to start, which a busy machine stretches.
    eventually("two windows that agree", || {
        let gap = gap();
        println!("largest gap to mpstat: {gap:.2} points");
        (gap <= 2.0).then_some(())
    });
}

#[test]
fn this_host_gives_canaries_and_rates() {
    let report = once("--interval 200ms --no-discovery");
    let canary = |name: &str| number(&report["canaries"][name]);
    assert!(
        canary("syscall_ns") > 0.0
            && canary("context_switch_ns") > 0.0
            && canary("arithmetic_ns") > 0.0
    );
    assert_eq!(report["canaries"]["vm_exit_ns"].is_number(), cfg!(target_arch = "x86_64"));
    assert!(number(&report["context_switches"]["per_second"]) > 0.0);
    assert_eq!(report["host"]["kernel"], run(Command::new("uname").arg("-r")).trim());
}
