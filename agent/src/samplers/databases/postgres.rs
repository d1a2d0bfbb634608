//! A Postgres server's role and replicas, from the titles of its processes, which anyone may read.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use crate::root::Root;
use crate::samplers::roles::{Replica, Replication, Role};

/// What each of a server's children is. A title is read once, since a process keeps its job.
#[derive(Default)]
pub(super) struct Workers {
    jobs: BTreeMap<u32, Job>,
    system_identifier: Option<String>,
    cluster_name: Option<String>,
    /// How many checks in a row have found WAL replay idle.
    idle_looks: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Job {
    /// Only a primary has a WAL writer, and only a standby a WAL receiver.
    Shows(Role),
    Feeds(Replica),
    /// It applies WAL, as a standby's startup process does for as long as it runs.
    Replays,
    Checkpoints,
    Other,
}

impl Workers {
    pub(super) fn replication(
        &mut self,
        proc: &Root,
        pid: u32,
        children: &BTreeSet<u32>,
    ) -> Replication {
        if self.jobs.is_empty() {
            self.system_identifier = system_identifier(pid);
        }
        self.jobs.retain(|pid, _| children.contains(pid));
        for &child in children {
            if !self.jobs.contains_key(&child) {
                let title = proc.read(&format!("{child}/cmdline")).unwrap_or_default();
                if job(&title) == Some(Job::Checkpoints) {
                    self.cluster_name = cluster_name(&title).map(Into::into);
                }
                self.jobs.extend(job(&title).map(|job| (child, job)));
            }
        }
        let (cluster, cluster_name) = (self.system_identifier.clone(), self.cluster_name.clone());
        let mut found = Replication { cluster, cluster_name, ..Replication::default() };
        for job in self.jobs.values() {
            match *job {
                Job::Shows(role) => found.role = Some(role),
                Job::Feeds(replica) => found.replicas.push(replica),
                Job::Replays | Job::Checkpoints | Job::Other => {}
            }
        }
        let is_idle = found.role.is_none() && self.awaits_wal(proc) == Some(true);
        self.idle_looks = if is_idle { self.idle_looks.saturating_add(1) } else { 0 };
        found.role = found.role.or((self.idle_looks > 1).then_some(Role::Replica));
        let is_running = self.is_streaming(proc).filter(|_| found.role == Some(Role::Replica));
        Replication { is_running, ..found }
    }

    /// Whether WAL replay is idle and waiting for more, which marks a standby. A primary in crash
    /// recovery also replays WAL, but is idle only during its end-of-recovery checkpoint.
    fn awaits_wal(&self, proc: &Root) -> Option<bool> {
        let state = self.read(proc, Job::Replays, "stat")?;
        let checkpointer = self.read(proc, Job::Checkpoints, "cmdline")?;
        Some(
            state.rsplit_once(") ")?.1.starts_with('S')
                && !checkpointer.contains("end-of-recovery"),
        )
    }

    /// Whether a standby is streaming WAL. A WAL receiver also runs while it is still trying to
    /// connect, so its current title is checked.
    fn is_streaming(&self, proc: &Root) -> Option<bool> {
        let replay = self.read(proc, Job::Replays, "cmdline")?;
        // Where `update_process_title` is off, titles name the job and no more.
        let shows_work = replay.contains(" recovering ") || replay.contains(" waiting ");
        let receiver = self.read(proc, Job::Shows(Role::Replica), "cmdline");
        Some(receiver.is_some_and(|title| !shows_work || title.contains(" streaming")))
    }

    /// Reads a `/proc` file of the child process that does the `wanted` job.
    fn read(&self, proc: &Root, wanted: Job, file: &str) -> Option<String> {
        let (pid, _) = self.jobs.iter().find(|(_, job)| **job == wanted)?;
        proc.read(&format!("{pid}/{file}")).ok()
    }
}

/// Debian calls every server `VERSION/main`, which names no cluster.
fn cluster_name(title: &str) -> Option<&str> {
    let (name, _) = title.strip_prefix("postgres: ")?.rsplit_once(": ")?;
    let is_debians = name.split_once('/').is_some_and(|(first, _)| first.parse::<f32>().is_ok());
    (!is_debians).then_some(name)
}

/// A title is `postgres: [CLUSTER: ]JOB ...`, where a backend's job is its user. Before version 11
/// the jobs were `wal writer process` and so on. `None` until the process has set its title.
fn job(title: &str) -> Option<Job> {
    let (_, own) = title.strip_prefix("postgres")?.rsplit_once(": ")?;
    let own = own.replacen("wal ", "wal", 1).replacen(" process", "", 1);
    let words: Vec<_> = own.split([' ', '\0']).filter(|word| !word.is_empty()).collect();
    let port =
        words.iter().find_map(|word| word.strip_suffix(')')?.rsplit_once('(')?.1.parse().ok());
    Some(match (&words[..], port) {
        (["walwriter"], _) => Job::Shows(Role::Primary),
        (["walreceiver", ..], None) if !words.contains(&"[local]") => Job::Shows(Role::Replica),
        (["startup", ..], None) if !words.contains(&"[local]") => Job::Replays,
        (["checkpointer", ..], None) if !words.contains(&"[local]") => Job::Checkpoints,
        (["walsender", ..], Some(port)) => Job::Feeds(Replica::ClientPort(port)),
        _ => Job::Other,
    })
}

/// The number that a primary and its standbys share. It begins their control file, which only root
/// and the server's user can read.
fn system_identifier(pid: u32) -> Option<String> {
    let mut bytes = [0; 8];
    std::fs::File::open(format!("/proc/{pid}/cwd/global/pg_control"))
        .ok()?
        .read_exact(&mut bytes)
        .ok()?;
    Some(i64::from_ne_bytes(bytes).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the second look at a server with these children finds.
    fn found(checkpointer: &str, state: &str) -> Replication {
        let (_dir, proc) = crate::root::testing::tree(&[
            ("2/cmdline", checkpointer),
            ("3/cmdline", "postgres: startup recovering 000000010000000000000003"),
            ("3/stat", &format!("3 (postgres) {state} 1")),
        ]);
        let mut workers = Workers::default();
        assert_eq!(workers.replication(&proc, 0, &[2, 3].into()).role, None);
        workers.replication(&proc, 0, &[2, 3].into())
    }

    #[test]
    fn a_standby_with_no_receiver_is_a_stopped_replica_and_a_recovering_primary_is_not() {
        let standby = found("postgres: orders: checkpointer", "S");
        assert_eq!((standby.role, standby.is_running), (Some(Role::Replica), Some(false)));
        assert_eq!(standby.cluster_name.unwrap(), "orders");
        let ending = "postgres: checkpointer performing end-of-recovery checkpoint";
        for primary in [found("postgres: 15/main: checkpointer", "D"), found(ending, "S")] {
            assert_eq!(primary, Replication::default());
        }
    }

    #[test]
    fn titles_of_every_version_give_their_job() {
        let feeds = Job::Feeds(Replica::ClientPort(40112));
        for (title, expected) in [
            ("postgres: 15/main: walwriter \0\0", Job::Shows(Role::Primary)),
            ("postgres: wal writer process   ", Job::Shows(Role::Primary)),
            ("postgres: walreceiver streaming 0/3000148", Job::Shows(Role::Replica)),
            ("postgres: walsender rep ::1(40112) streaming 0/3000148", feeds),
            ("postgres: wal sender process rep db-2.internal(40112) streaming", feeds),
            ("postgres: 15/main: startup recovering 000000010000000000000003", Job::Replays),
            ("postgres: walreceiver orders [local] idle", Job::Other),
            ("postgres: app orders 10.0.0.7(40112) idle", Job::Other),
        ] {
            assert_eq!(job(title), Some(expected), "{title}");
        }
        assert_eq!(job("/usr/lib/postgresql/15/bin/postgres\0-D\0data"), None);
    }
}
