//! What benchmark programs write. Each module recognises one program's output and reads its runs.

pub(crate) mod arangobench;
pub(crate) mod asbench;
pub(crate) mod fio;
pub(crate) mod hammerdb;
pub(crate) mod hlog;
pub(crate) mod memtier;
pub(crate) mod pgbench;
pub(crate) mod redis;
pub(crate) mod spark;
pub(crate) mod sysbench;
pub(crate) mod ycsb;

use crate::Run;

/// All that one file holds.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) runs: Vec<Run>,
    /// The lines or records that held a measurement.
    pub(crate) rows: usize,
    pub(crate) notes: Vec<String>,
    /// Why a file of this kind may hold no run.
    pub(crate) if_empty: &'static str,
}

impl Output {
    fn new(if_empty: &'static str) -> Self {
        Self { if_empty, ..Self::default() }
    }

    fn note(&mut self, text: &str) {
        if !self.notes.iter().any(|note| note == text) {
            self.notes.push(text.to_owned());
        }
    }
}

const ZONELESS: &str = "its times have no zone, and are taken as UTC";

/// What stands between `start` and the next `end`, or the end of the text.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

/// The mean of values that each have a weight.
#[derive(Clone, Copy, Default)]
struct Mean {
    weight: f64,
    sum: f64,
}

impl Mean {
    fn add(&mut self, weight: f64, value: f64) {
        self.weight += weight;
        self.sum += weight * value;
    }

    fn get(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}
