//! A disk that fills up under the agent or under Postgres. Mounting a small one needs root.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::process::Signal;
use patchwatch_tests::{HOUR, cannot_run, now, until};

use crate::recount::{assert_rollups_match, sequences};

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(at: &Path, size: &str) -> Option<Self> {
        let options = format!("size={size},mode=700");
        let mounted =
            Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(at).output();
        if !mounted.is_ok_and(|output| output.status.success()) {
            cannot_run("a full-disk test needs root, to mount a small tmpfs");
            return None;
        }
        Some(Self(at.into()))
    }

    fn fill(&self) {
        let mut file = std::fs::File::create(self.0.join("filler")).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
    }

    fn free(&self) {
        std::fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
        let _ = std::fs::remove_dir(&self.0);
    }
}

#[test]
fn an_agent_with_a_full_disk_leaves_no_gap() {
    let state = tempfile::tempdir().unwrap();
    let Some(disk) = SmallDisk::mount(state.path(), "4m") else { return };
    let database = Database::new();
    let mut collector = Collector::start(&database);
    let agent = Agent::start_in(state, "db", &collector.url, &["--interval", "100ms"]);
    until("reports flow", || !sequences(&database, "db").is_empty());
    let sampled = || agent.metrics.metric("patchwatch_agent_reports_sampled_total");
    disk.fill();
    collector.process.stop(Signal::SIGKILL);
    let before = sampled();
    until("it has sampled on", || sampled() > before + 20.0);
    collector.restart();
    let made = sampled() as usize;
    until("all arrive while the disk is still full", || sequences(&database, "db").len() > made);
    disk.free();
    until("there is no gap", || {
        let stored = sequences(&database, "db");
        stored.last().unwrap() - stored.first().unwrap() + 1 == stored.len() as u64
    });
}

#[test]
fn a_database_with_a_full_disk_acknowledges_nothing_that_it_loses() {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let Some(disk) = SmallDisk::mount(folder.path(), "160m") else { return };
    let mut database = Database::own_in(folder, &[]);
    let mut collector = Collector::start(&database);
    let (mut host, start) = (SimulatedHost::new("db", "m5", 1000), now() - HOUR);
    let reports = host.reports(start, start + 600_000);
    let mut acknowledged = BTreeSet::new();
    host.send(&collector, &reports[..10]);
    disk.fill();
    let refusal = reports.chunks(10).find_map(|chunk| {
        let reply = collector.try_report(&host.batch(chunk)).unwrap();
        acknowledged
            .extend(chunk.iter().map(|report| report.sequence).filter(|_| reply.status == 200));
        (reply.status != 200).then_some(reply)
    });
    refusal.unwrap().is_problem(503, "give Postgres more disk");
    database.kill();
    disk.free();
    database.start();
    assert!(sequences(&database, "db").is_superset(&acknowledged));
    host.send(&collector, &reports);
    assert_eq!(sequences(&database, "db").len(), 600);
    collector.await_rollups(&database, false);
    collector.process.stop(Signal::SIGTERM);
    assert_rollups_match(&database);
}
