//! The last assessment of each cohort's closed hours, kept until those change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use patchwatch_analysis::Assessment;

/// All is forgotten once the assessments have this many lines between them: about 30 MB.
const MOST_LINES: usize = 100_000;

/// By the digest of a question.
#[derive(Default)]
pub(crate) struct Assessments(Mutex<HashMap<u64, Arc<Mutex<Answer>>>>);

/// With the digest of the data that it is of.
type Answer = Option<(u64, Assessment)>;

impl Assessments {
    /// Those who ask one question at once wait for each other, so that its data is unpacked only once.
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
