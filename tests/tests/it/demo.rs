//! `up --demo`: its five scenarios get the verdicts that were simulated, apart from real hosts.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::process::Signal;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{eventually, until};
use serde_json::{Value, json};

use crate::assert_near;
use crate::explain::{Cohort, names};

#[test]
fn the_five_scenarios_get_their_verdicts_and_stay_apart_from_real_hosts() {
    let folder = tempfile::tempdir().unwrap();
    let plain = ["up", "--data-dir", folder.path().to_str().unwrap()];
    let mut collector = Collector::start_with(&plain);
    let receiver = Receiver::register(&collector, &[]);
    collector.process.stop(Signal::SIGTERM);

    let mut collector = Collector::start_with(&[&plain[..], &["--demo"]].concat());
    let main = collector.get("rollouts/4.14.12-simulated");
    databricks(&collector.get("rollouts/nightly-simulated"), &main);
    aerospike(&collector.get("rollouts/hypervisor-simulated"), &main);
    arangodb(&collector.get("rollouts/4.14.12-simulated?by=instance_type&by=engine"), &main);
    scalegrid(&collector.get("rollouts/4.15.1-simulated"));
    pc_perspective(&collector.get("rollouts/microcode-0xc2-simulated"));
    assert_eq!(Cohort::of(&main, "sim-m5.large").impact["verdict"], "insufficient_data");

    let clusters = collector.get("rollouts/4.17.3-simulated");
    assert_eq!(clusters["impacts"][0]["role"], "primary");
    assert_near(&clusters["impacts"][0]["change_pct"], 25.0, 5.0);
    assert!(
        clusters["forecast"]["text"].to_string().contains("as primary"),
        "{}",
        clusters["forecast"]
    );
    collector.cli(&["report", "4.17.3-simulated", "--full"]).ends(0, "As replica: no change");
    // Only the few patched primaries of its 18 hosts pay.
    let totals = collector.cli(&["rollouts", "--json"]).json()["instance_types"].take();
    let own =
        totals.as_array().unwrap().iter().find(|one| one["instance_type"] == "sim-r5.2xlarge");
    assert_near(&own.unwrap()["cost_pct"], 6.0, 2.5);

    let coverage = collector.get("coverage?label=simulated=true");
    assert_eq!(coverage["silent"]["names"], json!(["sim-waiting-02"]));
    assert_eq!(names(&coverage["flaws"], "name"), ["spectre_v2", "meltdown"]);
    assert_eq!(coverage["flaws"][1]["vulnerable"]["count"], 50);
    let report = collector.cli(&["report", "4.14.12-simulated", "--full"]);
    for words in [
        "all simulated",
        "why: sim-i3.xlarge",
        "who is next",
        "what to do",
        "silent: sim-waiting-02",
    ] {
        report.ends(0, words);
    }

    for rollout in collector.items("rollouts") {
        for (command, most) in [("gate", 20), ("report", 40)] {
            let text = collector.cli(&[command, rollout["id"].as_str().unwrap()]).out;
            let lines = Vec::from_iter(text.lines());
            assert!(
                lines.len() <= most && lines.iter().all(|line| line.chars().count() <= 120),
                "{text}"
            );
            assert!(["STOP ", "WAIT ", "GO "].iter().any(|word| text.starts_with(word)), "{text}");
            assert!(text.rsplit("\n\n").next().unwrap().starts_with("Next: "), "{text}");
        }
    }
    let status = collector.cli(&["status"]);
    for words in [
        "STOP 4.14.12-simulated 17 of 35 hosts patched, simulated",
        "Permits: ",
        "1 real host in service. None is silent.",
    ] {
        status.ends(0, words);
    }
    let silent =
        collector.cli(&["hosts", "sim-", "--state", "silent", "--where", "simulated=true"]);
    assert_eq!(silent.ok().lines().count(), 2, "{silent:?}");
    silent.ends(0, "sim-waiting-02 silent sim-r3.xlarge");
    collector.cli(&["host", "show", "sim-aero-01"]).ends(0, "Exposed to spectre_v2: Vulnerable");
    assert_eq!(collector.cli(&["alerts", "--where", "rollout=none", "--json"]).json(), json!([]));

    // The gate ignores simulated rollouts, and a real mark covers no simulated host.
    assert!(collector.items("rollouts").iter().all(|rollout| rollout["simulated"] == true));
    collector.cli(&["gate"]).ends(3, "No rollout");
    until("this machine reports", || collector.get("coverage")["hosts"] == 1);
    collector.cli(&["mark", "real", "--at", "now"]).ok();
    let real = collector.get("rollouts/real");
    assert!(real["simulated"] == false && !real["impacts"].to_string().contains("sim-"), "{real}");
    let alert = eventually("the demo alerts", || collector.items("alerts").pop());
    assert_eq!(alert["labels"]["simulated"], "true");
    assert!(collector.items("webhooks/1/deliveries").is_empty() && receiver.messages().is_empty());

    collector.process.stop(Signal::SIGTERM);
    let mut collector = Collector::start_with(&plain);
    assert_eq!((collector.items("hosts").len(), collector.items("alerts").len()), (1, 0));
    assert_eq!(names(&collector.get("rollouts")["items"], "id"), ["real"]);
    collector.process.stop(Signal::SIGTERM);
}

fn databricks(nightly: &Value, main: &Value) {
    Cohort::of(nightly, "sim-nightly-i3.xlarge").is("regression", 5.0, None, &[]);
    Cohort::of(nightly, "sim-nightly-r3.xlarge").is("regression", 3.0, None, &[]);
    assert_eq!(Cohort::of(nightly, "sim-nightly-azure").impact["verdict"], "insufficient_data");

    let live = Cohort::of(main, "sim-i3.xlarge");
    live.is("regression", 5.3, Some("constant"), &["scale_out", "batch_requests"]);
    let cost = &live.why["syscall_cost"];
    assert_near(&cost["syscalls_per_request"], 160.0, 2.0);
    assert_near(&cost["added_us_per_syscall"], 0.3, 0.01);
    assert_near(&cost["unexplained_us"], 0.0, 6.0);
    live.says("Page-table isolation (PTI) came on");
    assert_eq!(live.advice[0]["hosts"], json!(["sim-spark-08"]));
    let refused = names(&main["forecast"]["refused"], "instance_type");
    assert_eq!(refused, ["sim-m5.large", "sim-r3.xlarge"]);
}

fn aerospike(hypervisor: &Value, guest: &Value) {
    let cohort = Cohort::of(hypervisor, "sim-c3.4xlarge");
    cohort.is("regression", 30.7, Some("constant"), &["spread_interrupts", "add_nic_queues"]);
    cohort.says("no fingerprint changed");
    assert_near(&cohort.why["syscall_cost"]["unexplained_us"], 294.6, 15.0);
    assert!(cohort.advice[0]["measurement"].as_str().unwrap().contains("core 0 peaks at 9"));
    // Which of two near peaks is higher depends on the hour at which the demo starts.
    let mut order = names(&hypervisor["forecast"]["hosts"], "host");
    order[2..].sort();
    assert_eq!(order, ["sim-aero-07", "sim-aero-08", "sim-aero-09", "sim-aero-10"]);
    assert_near(&hypervisor["forecast"]["hosts"][3]["cpu"]["forecast_pct"], 72.0, 3.0);
    assert_eq!(hypervisor["forecast"]["hosts"][3]["out_of_headroom"], true);
    Cohort::of(guest, "sim-c3.4xlarge").is("no_change", 0.0, None, &["spread_interrupts"]);
}

fn arangodb(by_engine: &Value, main: &Value) {
    Cohort::of(by_engine, "mmfiles").is(
        "regression",
        15.0,
        Some("factor"),
        &["reduce_lock_contention"],
    );
    Cohort::of(by_engine, "rocksdb").is("no_change", 0.0, None, &[]);
    let mixed = Cohort::of(main, "sim-m4.2xlarge");
    assert_eq!(mixed.why["separator"]["label"], "engine");
    assert_eq!(names(&mixed.why["separator"]["groups"], "value"), ["mmfiles", "rocksdb"]);
    assert_near(&mixed.why["syscall_cost"]["explained_us"], 120.0, 3.0);
    assert_eq!(names(&json!(mixed.advice), "kind"), ["reduce_lock_contention"]);
    assert!(!mixed.advice[0]["hosts"].to_string().contains("rocksdb"));
}

fn scalegrid(rollout: &Value) {
    Cohort::of(rollout, "sim-m4.large").is("regression", 4.0, Some("factor"), &[]);
    Cohort::of(rollout, "sim-s-4vcpu-8gb").is("regression", 30.0, Some("factor"), &["huge_pages"]);
    let azure = Cohort::of(rollout, "sim-Standard_D4_v2");
    azure.is("regression", 20.0, Some("factor"), &["diagnose_with_nopti"]);
    azure.says("clocksource went from tsc to acpi_pm on 3 hosts");
    assert!(azure.advice[0]["text"].as_str().unwrap().contains("reopens Meltdown"));
    let pv = Cohort::of(rollout, "sim-m1.large");
    pv.is(
        "regression",
        50.0,
        Some("factor"),
        &["leave_xen_pv", "enable_pcid", "change_instance_type"],
    );
    assert_eq!(pv.why["separator"]["label"], "virtualization");
    let mut parts = pv.impact["breakdown"].as_array().unwrap().iter();
    let throughput = parts.find(|part| part["metric"] == "throughput").unwrap();
    assert_near(&throughput["change_pct"], -33.3, 1.0);
}

fn pc_perspective(rollout: &Value) {
    let slower = Cohort::of(rollout, "sim-ssd-a");
    slower.is("regression", 20.0, Some("factor"), &["check_disk_driver"]);
    assert_eq!(slower.why["moved"][0]["metric"], "disk_latency");
    assert_near(&slower.why["moved"][0]["change_pct"], 25.0, 1.0);
    slower.says("microcode went from");
    Cohort::of(rollout, "sim-ssd-b").is("improvement", -10.0, Some("factor"), &[]);
    Cohort::of(rollout, "sim-ssd-c").is("improvement", -14.0, Some("factor"), &[]);
}
