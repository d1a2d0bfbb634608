//! The gate as the shipped Ansible play and Argo Rollouts template ask it.

use std::process::Command;

use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::play::{play, token};
use serde_json::json;

use crate::alerts::{five_hours, judge_now, speed_up_jobs};

const TEMPLATE: &str = include_str!("../../../deploy/argo/analysis-template.yaml");

fn send(collector: &Collector, name: &str, cost: Option<f64>) {
    five_hours(collector, SimulatedHost::new(name, &name[..2], 60_000), cost);
}

#[test]
fn the_play_touches_nothing_with_a_read_token_or_while_the_gate_fails() {
    if Command::new("ansible-playbook").arg("--version").output().is_err() {
        return patchwatch_tests::cannot_run("ansible-core is not installed");
    }
    let database = Database::new();
    let collector = Collector::start(&database);
    speed_up_jobs(&collector, &database);
    (0..8).for_each(|n| send(&collector, &format!("i3-{n}"), (n < 3).then_some(1.4)));
    judge_now(&collector, &database);
    let home = collector.home.path();
    std::fs::write(home.join("inventory"), collector.cli(&["plan", "--ansible"]).ok()).unwrap();
    let variables = json!({
        "patch_command": "touch ~/touched",
        "patchwatch_rollout": NEW_KERNEL,
        "patchwatch_max_change": 10,
    });
    for (scope, words) in [("read", "--scope rollout"), ("rollout", "The limit is 10%")] {
        run(&mut play(&collector, &token(&collector, scope), variables.clone())).ends(2, words);
    }
    assert!(!home.join("touched").exists());
}

#[test]
fn the_argo_templates_request_gets_the_answers_that_its_conditions_expect() {
    let field = |name: &str| {
        let value = TEMPLATE.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap();
        value.trim_start_matches(": ").trim_matches('\'')
    };
    let database = Database::new();
    let collector = Collector::start(&database);
    let condition = |max_change: &str| {
        let route = field("url").replace("{{args.collector}}", "");
        let route = route.replace("{{args.rollout}}", NEW_KERNEL).replace("{{args.all}}", "true");
        let answer = collector.get(&route.replace("{{args.max-change}}", max_change));
        let key = field("jsonPath").trim_start_matches("{$.").trim_end_matches('}');
        format!("result == {}", answer[key])
    };
    speed_up_jobs(&collector, &database);
    send(&collector, "i3-7", None);
    let tomorrow = patchwatch_tests::rfc3339(patchwatch_tests::now() + 24 * patchwatch_tests::HOUR);
    collector.cli(&["mark", NEW_KERNEL, "--at", &tomorrow, "--where", "host=i3-7"]).ok();
    assert_eq!(condition("5"), r#"result == "unknown""#);
    (0..7).for_each(|n| send(&collector, &format!("i3-{n}"), (n < 4).then_some(1.15)));
    judge_now(&collector, &database);
    assert_eq!(condition("5"), field("failureCondition"));
    assert_eq!(condition("30"), field("successCondition"));
}
