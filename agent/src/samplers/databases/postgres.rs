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
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Job {
    /// Only a primary has a WAL writer, and only a standby a WAL receiver.
    Shows(Role),
    Feeds(Replica),
    /// It applies WAL, as a standby's startup process does for as long as it runs.
    Replays,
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
                self.jobs.extend(job(&title).map(|job| (child, job)));
            }
        }
        let mut found =
            Replication { cluster: self.system_identifier.clone(), ..Replication::default() };
        for job in self.jobs.values() {
            match *job {
                Job::Shows(role) => found.role = Some(role),
                Job::Feeds(replica) => found.replicas.push(replica),
                Job::Replays | Job::Other => {}
            }
        }
        Replication { is_running: self.is_streaming(proc), ..found }
    }

    /// A WAL receiver also runs while it only tries to connect, so its present title is read.
    fn is_streaming(&self, proc: &Root) -> Option<bool> {
        let title = |wanted: Job| {
            let (pid, _) = self.jobs.iter().find(|(_, job)| **job == wanted)?;
            proc.read(&format!("{pid}/cmdline")).ok()
        };
        let replay = title(Job::Replays)?;
        // Where `update_process_title` is off, titles name the job and no more.
        let shows_work = replay.contains(" recovering ") || replay.contains(" waiting ");
        let receiver = title(Job::Shows(Role::Replica));
        Some(receiver.is_some_and(|title| !shows_work || title.contains(" streaming")))
    }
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
