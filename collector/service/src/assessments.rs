//! The last assessment of each cohort's closed hours, kept until those change.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use patchwatch_analysis::Assessment;

/// All is forgotten once the assessments have this many lines between them: about 30 MB.
const MOST_LINES: usize = 100_000;

/// By the digest of a question: the digest of the data, and the answer.
#[derive(Default)]
pub(crate) struct Assessments(Mutex<HashMap<u64, (u64, Assessment)>>);

impl Assessments {
    pub(crate) fn get_or(
        &self,
        question: u64,
        data: u64,
        assess: impl FnOnce() -> Option<Assessment>,
    ) -> Option<Assessment> {
        let all = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = all().get(&question).filter(|(known, _)| *known == data) {
            return Some(known.clone());
        }
        let (new, mut all) = (assess()?, all());
        let lines =
            |one: &Assessment| one.impact.breakdown.len() + one.impact.control_hosts.len() / 4;
        if all.values().map(|(_, one)| lines(one)).sum::<usize>() > MOST_LINES {
            all.clear();
        }
        all.insert(question, (data, new.clone()));
        Some(new)
    }
}
