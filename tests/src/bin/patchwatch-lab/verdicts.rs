//! What holds on a quiet machine: the cost of a patch is found, and none in a plain reboot.

use patchwatch_tests::{eventually, until};

use crate::lab::Lab;

/// The collector saw these guests reboot, and made nothing of it.
pub(crate) fn nothing_found(lab: &Lab, rebooted: &[usize]) {
    for &at in rebooted {
        let events = lab.items(at, "events");
        assert!(events.iter().any(|event| event["kind"] == "restarted"), "{events:#?}");
    }
    let found = ["rollouts", "alerts"].map(|list| lab.collector.items(list));
    assert!(found.iter().all(Vec::is_empty) && lab.receiver.messages().is_empty(), "{found:#?}");
    lab.say("the plain reboots made no rollout, no alert and no webhook");
}

/// The rollout is a regression in latency, which reaches the webhook and fails the gate.
pub(crate) fn regression_found(lab: &Lab, rollout: &str, patched: &[usize]) {
    for &at in patched {
        until("the canary's step is listed", || {
            let steps = lab.items(at, "steps?metric=canary_syscall");
            steps.iter().any(|step| step["rollout"] == rollout)
        });
    }
    until("the verdict is a regression in latency", || {
        let impact = &lab.collector.get(&format!("rollouts/{rollout}"))["impacts"][0];
        let of_latency = impact["metric"].as_str().is_some_and(|name| name.starts_with("latency"));
        of_latency && impact["verdict"] == "regression"
    });
    lab.receiver.wait_for("the regression's webhook arrives", |message| {
        message.alert["kind"] == "regression" && message.alert["rollout"] == rollout
    });
    for message in lab.receiver.messages() {
        let summary = message.alert["summary"].as_str().unwrap();
        lab.say(&format!("webhook {}: {summary}", message.event));
    }
    let gate = eventually("the gate decides", || {
        Some(lab.collector.cli(&["gate", rollout])).filter(|gate| gate.code != 3)
    });
    println!(
        "\n$ patchwatch report {rollout}\n{}",
        lab.collector.cli(&["report", rollout, "--full"]).ok()
    );
    println!("\n$ patchwatch gate {rollout}\n{}{}exit {}\n", gate.out, gate.err, gate.code);
    assert_eq!(gate.code, 1, "the gate did not fail");
}

/// The microseconds that `plan --like` the first guest expects the patch to add, at least, to each
/// request of the second.
pub(crate) fn floor(lab: &Lab, [patched, next]: [usize; 2]) -> Option<f64> {
    let like = ["plan", "--like", &lab.guests[patched].name];
    let printed = eventually("the plan has a floor", || {
        Some(lab.collector.cli(&like)).filter(|plan| plan.code == 0)
    });
    println!("\n$ patchwatch {}\n{}", like.join(" "), printed.out);
    let plan = lab.collector.cli(&[&like[..], &["--json"]].concat()).json();
    assert!(plan["floor"]["added_ns_per_syscall"].as_f64().unwrap() > 0.0, "{plan:#}");
    let own = plan["floor"]["hosts"]
        .as_array()?
        .iter()
        .find(|one| one["host"] == *lab.guests[next].name)?;
    own["added_us_per_request"].as_f64()
}

pub(crate) fn beside_the_floor(lab: &Lab, rollout: &str, floor_us: Option<f64>) {
    let impact = &lab.collector.get(&format!("rollouts/{rollout}"))["impacts"][0];
    let mean = impact["breakdown"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|part| part["metric"] == "latency_mean");
    let measured_us =
        mean.and_then(|part| Some(part["after"].as_f64()? - part["before"].as_f64()?));
    let [floor, measured] = [floor_us, measured_us]
        .map(|us| us.map_or("not known".into(), |us| format!("{us:+.0} us")));
    lab.say(&format!(
        "cost of a request: the plan's floor was {floor}, and the measured one is {measured}"
    ));
}
