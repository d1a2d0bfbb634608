//! The gate as the shipped Ansible play and Argo Rollouts template ask it.

use std::process::Command;

use patchwatch_tests::collector::{ADMIN_TOKEN, Collector};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::process::{Process, Signal, program};
use patchwatch_tests::until;
use serde_json::json;

use crate::alerts::{five_hours, judge_now, speed_up_jobs};

const PLAY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/ansible/patch-in-waves.yml");
const TEMPLATE: &str = include_str!("../../../deploy/argo/analysis-template.yaml");

fn send(collector: &Collector, name: &str, cost: Option<f64>) {
    five_hours(collector, SimulatedHost::new(name, &name[..2], 60_000), cost);
}

#[test]
fn the_play_goes_on_after_a_harmless_wave_and_stops_after_a_costly_one() {
    if Command::new("ansible-playbook").arg("--version").output().is_err() {
        return patchwatch_tests::cannot_run("ansible-core is not installed");
    }
    let database = Database::new();
    let collector = Collector::start(&database);
    speed_up_jobs(&collector, &database);
    let waves = [(["r3-0", "r3-1", "r3-2"], 1.0), (["i3-0", "i3-1", "i3-2"], 1.4)];
    let last = ["r3-3", "r3-4", "r3-5", "i3-3", "i3-4", "i3-5"];
    last.iter().for_each(|name| send(&collector, name, None));

    let home = collector.home.path();
    let names = waves.iter().flat_map(|(names, _)| names).chain(&last);
    let inventory: String =
        names.map(|name| format!("{name} ansible_connection=local\n")).collect();
    std::fs::write(home.join("inventory"), format!("[databases]\n{inventory}")).unwrap();
    let variables = json!({
        "ansible_python_interpreter": "{{ ansible_playbook_python }}",
        "patch_command": format!("touch {}/{{{{ inventory_hostname }}}}", home.display()),
        "patch_reboot": false,
        "patch_waves": [3, 3, "100%"],
        "patchwatch_program": program("patchwatch", home).get_program().to_str(),
        "patchwatch_rollout": NEW_KERNEL,
        "patchwatch_max_change": 10,
        "patchwatch_wait": "5m",
    });
    let mut ansible = Command::new("ansible-playbook");
    ansible.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home);
    ansible.env("LC_ALL", "C.UTF-8").env("ANSIBLE_REMOTE_TMP", home.join("remote"));
    ansible.env("PATCHWATCH_URL", &collector.url).env("PATCHWATCH_TOKEN", ADMIN_TOKEN);
    ansible.current_dir(home).args([PLAY, "-i", "inventory", "-e", &variables.to_string()]);
    let mut play = Process::spawn(&mut ansible);

    // The simulated hosts report their patch, and the hours since, once the play has reached them.
    for (names, cost) in waves {
        until("the wave is patched", || {
            assert!(!play.has_exited(), "{}", play.log());
            names.iter().all(|name| home.join(name).exists())
        });
        assert!(!last.iter().any(|name| home.join(name).exists()), "{}", play.log());
        names.iter().for_each(|name| send(&collector, name, Some(cost)));
        judge_now(&collector, &database);
    }
    until("the play ends", || play.has_exited());
    let log = play.log();
    assert_eq!(play.stop(Signal::SIGKILL).code(), Some(2), "{log}");
    assert!(log.contains("The limit is 10%"), "{log}");
    assert!(!last.iter().any(|name| home.join(name).exists()), "{log}");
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
    collector.cli(&["mark", NEW_KERNEL, "--at", "now", "--where", "host=none"]).ok();
    assert_eq!(condition("5"), r#"result == "unknown""#);
    (0..8).for_each(|n| send(&collector, &format!("i3-{n}"), (n < 4).then_some(1.15)));
    judge_now(&collector, &database);
    assert_eq!(condition("5"), field("failureCondition"));
    assert_eq!(condition("30"), field("successCondition"));
}
