//! Simulated clusters that report as time passes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use patchwatch_proto::Database as Watched;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::http::Client;
use patchwatch_tests::{StopOnDrop, now};

const INTERVAL: i64 = 500;

pub(super) struct Member {
    pub(super) host: SimulatedHost,
    pub(super) is_up: bool,
    pub(super) lag_ms: f64,
}

pub(super) struct Fleet(Vec<Mutex<Member>>);

impl Member {
    /// A name is its cluster's and a digit, which is 0 for the primary. With no digit it stands alone.
    pub(super) fn new(name: &str) -> Self {
        let host = SimulatedHost::new(name, "i3", INTERVAL as u32);
        let mut member = Self { host, is_up: true, lag_ms: 5.0 };
        if let Some(cluster) = name.strip_suffix(|last: char| last.is_ascii_digit()) {
            member.label("cluster", cluster);
            member.label("role", if name.ends_with('0') { "primary" } else { "replica" });
        }
        member
    }

    pub(super) fn label(&mut self, name: &str, value: &str) {
        self.host.host.labels.insert(name.into(), value.into());
    }

    pub(super) fn has_role(&self, role: &str) -> bool {
        self.host.host.labels.get("role").is_some_and(|own| own == role)
    }

    fn batch(&mut self, times: impl Iterator<Item = i64>) -> Option<patchwatch_proto::Batch> {
        let (follows, lag_ms) = (self.has_role("replica"), self.lag_ms);
        let mut reports = Vec::from_iter(times.map(|time| self.host.report(time)));
        for sums in reports.iter_mut().flat_map(|report| &mut report.measurements) {
            let (replicating, replication_lag_ms) = follows.then_some((true, lag_ms)).unzip();
            let name = "postgres".into();
            sums.databases =
                vec![Watched { name, replicating, replication_lag_ms, ..Watched::default() }];
        }
        self.is_up.then(|| self.host.batch(&reports))
    }
}

impl Fleet {
    pub(super) fn of(names: &str) -> Self {
        Self(names.split(' ').map(|name| Mutex::new(Member::new(name))).collect())
    }

    pub(super) fn get(&self, name: &str) -> MutexGuard<'_, Member> {
        let mut all = self.0.iter().map(|one| one.lock().unwrap());
        all.find(|one| one.host.name() == name).unwrap()
    }

    /// Sends a minute of history, and then reports to the first collector that answers while `test` runs.
    pub(super) fn report_during(&self, collectors: &[Client], test: impl FnOnce()) {
        let (running, began) = (AtomicBool::new(true), now());
        for member in &self.0 {
            let history = (began - 60_000..began).step_by(INTERVAL as usize);
            collectors[0].report(&member.lock().unwrap().batch(history).unwrap());
        }
        let report = |member: &Mutex<Member>| {
            for time in (began..).step_by(INTERVAL as usize) {
                std::thread::sleep(Duration::from_millis((time + INTERVAL - now()).max(0) as u64));
                if !running.load(Ordering::Relaxed) {
                    return;
                }
                let Some(batch) = member.lock().unwrap().batch([time].into_iter()) else {
                    continue;
                };
                collectors
                    .iter()
                    .any(|one| one.try_report(&batch).is_ok_and(|reply| reply.status == 200));
            }
        };
        std::thread::scope(|scope| {
            let _stop = StopOnDrop(&running);
            self.0.iter().for_each(|member| _ = scope.spawn(|| report(member)));
            test();
        });
    }
}
