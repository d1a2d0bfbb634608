//! The last assessment of each cohort's closed hours, kept until those change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use patchwatch_analysis::Assessment;

/// The cache is emptied once its assessments hold this many breakdown lines in total, which is about 30 MB.
const MOST_LINES: usize = 100_000;

/// Cached assessments, keyed by a digest of the question asked.
#[derive(Default)]
pub(crate) struct Assessments(Mutex<HashMap<u64, Arc<Mutex<Answer>>>>);

/// An assessment, with the digest of the data that it was computed from.
type Answer = Option<(u64, Assessment)>;

impl Assessments {
    /// Returns the cached assessment, or calls `assess` if the data has changed. Callers with the
    /// same question wait for each other, so that the data is unpacked only once.
    pub(crate) fn get_or(
        &self,
        question: u64,
        data: u64,
        assess: impl FnOnce() -> Option<Assessment>,
    ) -> Option<Assessment> {
        let all = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let place = Arc::clone(all().entry(question).or_default());
        let mut answer = place.lock().unwrap_or_else(PoisonError::into_inner);
        if answer.as_ref().is_none_or(|(known, _)| *known != data) {
            *answer = assess().map(|new| (data, new));
            let lines = |place: &Arc<Mutex<Answer>>| {
                let answer = place.try_lock().ok()?;
                let impact = &answer.as_ref()?.1.impact;
                Some(impact.breakdown.len() + impact.control_hosts.len() / 4)
            };
            let mut all = all();
            if all.values().map(|place| lines(place).unwrap_or(1)).sum::<usize>() > MOST_LINES {
                all.clear();
            }
        }
        answer.as_ref().map(|(_, known)| known.clone())
    }
}
