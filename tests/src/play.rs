//! The shipped Ansible play, run on this machine.

use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::collector::Collector;
use crate::process::program;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/ansible");

/// It reads the file `inventory` in the collector's home, reboots nothing, and leads a process group.
pub fn play(collector: &Collector, token: &str, mut variables: Value) -> Command {
    let home = collector.home.path();
    variables["ansible_connection"] = json!("local");
    variables["ansible_python_interpreter"] = json!("{{ ansible_playbook_python }}");
    variables["patch_reboot"] = json!(false);
    variables["patchwatch_program"] = json!(program("patchwatch", home).get_program().to_str());
    let mut ansible = Command::new("ansible-playbook");
    ansible.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home);
    ansible.env("LC_ALL", "C.UTF-8").env("ANSIBLE_REMOTE_TMP", home.join("remote"));
    ansible.env("ANSIBLE_PIPELINING", "1").env("ANSIBLE_DISPLAY_SKIPPED_HOSTS", "0");
    ansible.env("PATCHWATCH_URL", &collector.url).env("PATCHWATCH_TOKEN", token);
    ansible.current_dir(home).arg(format!("{FOLDER}/patch-in-waves.yml"));
    ansible.args(["-i", "inventory", "-e", &variables.to_string()]);
    ansible.stdin(std::process::Stdio::null()).process_group(0);
    ansible
}

pub fn token(collector: &Collector, scope: &str) -> String {
    collector.cli(&["token", "create", "play", "--scope", scope]).ok().to_owned()
}
