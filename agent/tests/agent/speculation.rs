//! A database's speculation flags, as part of its host's fingerprint.

use std::io::Write;
use std::process::Command;

use rustix::process::{SpeculationFeature, SpeculationFeatureControl, control_speculative_feature};

use crate::support::agent::{self, Agent};
use crate::support::collector::MockCollector;
use crate::support::servers::DatabaseServer;
use crate::support::{free_port, have, is_root, run};

const LINE: &str = "SpeculationIndirectBranch:\t";
const OPTIONAL: &str = "conditional enabled";
const MITIGATED: &str = "conditional disabled";

/// Some CPUs and hypervisors give a process no choice, and nothing can be installed to change that.
/// There the agent is shown a simulated status file of the real Redis.
#[test]
fn the_indirect_branch_mitigation_of_a_real_redis_changes_the_fingerprint() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let at_first = status.lines().find_map(|line| line.strip_prefix(LINE));
    let can_mitigate = at_first == Some(OPTIONAL);
    let can_simulate = at_first.is_some() && is_root();
    if !have("spectre_v2_user=prctl, or root on Linux 5.11", can_mitigate || can_simulate) {
        return;
    }
    let Some(server) = DatabaseServer::redis(free_port(), "") else { return };
    let (port, state, collector) =
        (server.port, tempfile::tempdir().unwrap(), MockCollector::start(None));
    let wrapper: &[_] =
        if can_mitigate { &[agent::BINARY] } else { &["unshare", "--mount", agent::BINARY] };
    let (url, dir) = (&collector.url, state.path().display());
    let flags = format!("--collector {url} --state-dir {dir} --interval 200ms");
    let agent = Agent::start(&mut agent::wrapped(wrapper, &flags));
    let becomes = |wanted: Option<&str>| {
        collector.next(&format!("the flag to be {wanted:?}"), |report| {
            let flags = report.host.clone()?.fingerprint?.database_flags;
            (flags.get(&format!("redis-{port}.indirect_branch")).map(String::as_str) == wanted)
                .then_some(())
        });
    };
    becomes(at_first);
    drop(server);
    becomes(None);
    let _server = if can_mitigate { mitigated(port) } else { simulated(port, &agent) };
    becomes(Some(MITIGATED));
}

/// The setting belongs to a thread, and passes to the processes that it starts.
fn mitigated(port: u16) -> DatabaseServer {
    let start = move || {
        let feature = SpeculationFeature::IndirectBranchSpeculation;
        control_speculative_feature(feature, SpeculationFeatureControl::DISABLE).unwrap();
        DatabaseServer::redis(port, "").unwrap()
    };
    std::thread::spawn(start).join().unwrap()
}

/// Covers the server's status file, in the agent's own mount namespace.
fn simulated(port: u16, agent: &Agent) -> DatabaseServer {
    let notice = "\n*** SIMULATED: this CPU has no indirect-branch control for one process ***\n";
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
    let server = DatabaseServer::redis(port, "").unwrap();
    let real = format!("/proc/{}/status", server.process.0.id());
    let status = std::fs::read_to_string(&real).unwrap();
    let line = status.lines().find(|line| line.starts_with(LINE)).unwrap();
    let cover = server.path().join("status");
    std::fs::write(&cover, status.replace(line, &format!("{LINE}{MITIGATED}"))).unwrap();
    let mut inside = Command::new("nsenter");
    inside.args(["--mount", "--target", &agent.process.0.id().to_string()]);
    run(inside.args(["mount", "--bind"]).arg(cover).arg(real));
    server
}
