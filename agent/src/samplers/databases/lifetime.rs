//! Tells whether a process, or a Postgres server's set of children, is still the one seen before.

use std::collections::BTreeSet;

use super::is_retry;
use crate::root::Root;
use crate::sys::clock;

/// A recovering Postgres accepts no clients, so it has fewer children than this.
const FEW_CHILDREN: usize = 32;

/// Identifies a process within one boot. A pid alone does not, since pids are reused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ProcessId {
    pub(super) pid: u32,
    /// On the clock of [`now_ms`].
    pub(super) started_ms: u64,
}

/// Detects Postgres's crash recovery, in which the postmaster survives and replaces its children.
///
/// The checkpointer stands for them all. Backends come and go and the logger survives a recovery,
/// but the checkpointer ends only in a recovery or a shutdown.
#[derive(Default)]
pub(super) struct Checkpointer {
    last: Option<ProcessId>,
    /// When `last` was found to have ended, until its replacement is found.
    pub(super) ended_ms: Option<u64>,
    searches: u32,
}

impl ProcessId {
    /// `None` if the process has ended, even if its parent has not yet reaped it.
    pub(super) fn read(proc: &Root, pid: u32) -> Option<Self> {
        // For the process's own `stat`, the kernel would add up the times of all its threads.
        let stat = proc.read(&format!("{pid}/task/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        let ticks: u64 = fields.nth(18)?.parse().ok()?;
        Some(Self { pid, started_ms: ticks.saturating_mul(tick_ms()) })
    }

    pub(super) fn is_running(self, proc: &Root) -> bool {
        Self::read(proc, self.pid) == Some(self)
    }
}

impl Checkpointer {
    pub(super) fn check(&mut self, proc: &Root, now_ms: u64) {
        if self.ended_ms.is_none() && self.last.is_some_and(|last| !last.is_running(proc)) {
            (self.ended_ms, self.searches) = (Some(now_ms), 0);
        }
    }

    /// Looks for it among `children` if it is missing. Returns whether it has been replaced.
    pub(super) fn find(&mut self, proc: &Root, children: &BTreeSet<u32>) -> bool {
        if self.last.is_some() && self.ended_ms.is_none() {
            return false;
        }
        self.searches = self.searches.saturating_add(1);
        if children.len() > FEW_CHILDREN && !is_retry(self.searches) {
            return false;
        }
        let title = |pid: u32| proc.read(&format!("{pid}/cmdline")).unwrap_or_default();
        let pid = children.iter().copied().find(|&pid| is_checkpointer(&title(pid)));
        let Some(found) = pid.and_then(|pid| ProcessId::read(proc, pid)) else { return false };
        self.ended_ms = None;
        self.last.replace(found).is_some_and(|last| last != found)
    }
}

/// Milliseconds since boot, rounded down to a clock tick as the start times of processes are.
pub(super) fn now_ms() -> u64 {
    clock::uptime_ms() / tick_ms() * tick_ms()
}

fn tick_ms() -> u64 {
    (clock::tick().as_millis() as u64).max(1)
}

/// The title is `postgres: [CLUSTER: ]checkpointer`, followed by `process` before version 11, or
/// by what it is `performing`. A backend's title starts with its user, who could have that name.
fn is_checkpointer(title: &str) -> bool {
    title.split_once(": checkpointer").is_some_and(|(_, rest)| {
        matches!(
            rest.split([' ', '\0']).find(|word| !word.is_empty()),
            None | Some("process" | "performing")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};

    #[test]
    fn a_zombie_or_a_reused_pid_is_not_the_same_process() {
        let (_dir, proc) = tree(&[]);
        let set = |state: &str, start: u32| {
            let stat =
                format!("7 (a) b) {state} 1 7 7 0 -1 64 9 0 0 0 3 2 0 0 20 0 5 0 {start} 8 9");
            write(&proc, "7/task/7/stat", &stat);
        };
        set("S", 500);
        let process = ProcessId::read(&proc, 7).unwrap();
        assert_eq!(process.started_ms, 500 * tick_ms());
        for (state, start, running) in [("R", 500, true), ("Z", 500, false), ("S", 900, false)] {
            set(state, start);
            assert_eq!(process.is_running(&proc), running);
        }
    }

    #[test]
    fn the_checkpointer_is_known_by_its_title() {
        assert!(is_checkpointer("postgres: checkpointer \0\0"));
        assert!(is_checkpointer("postgres: 15/main: checkpointer performing end-of-recovery"));
        assert!(is_checkpointer("postgres: checkpointer process   "));
        assert!(!is_checkpointer("postgres: checkpointer orders [local] idle"));
        assert!(!is_checkpointer("postgres: background writer "));
    }
}
