//! HammerDB's output for TPROC-C and TPROC-H, its time profile, and the log of its transaction counter.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{LATENCY_MEAN, LATENCY_P50, LATENCY_P99, label};

use super::{Mean, Output, between};
use crate::error::ParseError;
use crate::number::printed;
use crate::run::{NOPM, RUNTIME, TPM};
use crate::text::Text;
use crate::{Run, parse_when};

const RESULT: &str = "System achieved ";
const COUNTER_LOG: &str = "Hammerdb Transaction Counter Log";
const PROFILE_LOG: &str = "Hammerdb Time Profile Report";
const PROFILE_FIGURES: [(&str, &str); 4] =
    [("AVG:", LATENCY_MEAN), ("P50:", LATENCY_P50), ("P95:", "latency_p95"), ("P99:", LATENCY_P99)];

pub(crate) fn claims(line: &str) -> bool {
    [COUNTER_LOG, "HammerDB CLI v", "Hammerdb Log @", "Vuser 1:"]
        .iter()
        .any(|start| line.starts_with(start))
        || line.contains("TEST RESULT") && line.contains(RESULT)
        || line.contains(" tpm @ ")
        || line.contains(PROFILE_LOG)
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let output =
        Output::new("HammerDB printed no TEST RESULT; run the timed driver script to its end");
    let mut log = Log { output, ..Log::default() };
    text.lines(|number, line| {
        log.take(line)
            .ok_or_else(|| ParseError::bad_line(number, line, "a whole line of HammerDB's"))
    })?;
    log.end_counter();
    Ok(log.output)
}

#[derive(Default)]
struct Log {
    output: Output,
    /// As last announced.
    users: Option<String>,
    sessions: Option<String>,
    /// The virtual users whose current query has failed. HammerDB prints its time all the same.
    failing: BTreeSet<Option<String>>,
    /// The file is a time profile, and the lines are of its summary of all users.
    is_profile: bool,
    in_summary: bool,
    /// How often each test case has come.
    seen: BTreeMap<String, usize>,
    /// For each query's first run, second and so on: its place among the runs, and its users' times.
    queries: BTreeMap<(String, usize), (usize, Mean)>,
    /// The counter's readings so far, their mean, and the time of the last.
    counter: (Run, Mean, Option<i64>),
}

impl Log {
    fn take(&mut self, line: &str) -> Option<()> {
        let user = between(line, "Vuser ", ":");
        let count_before = |words: &str| {
            Some(line.split_once(words)?.0.rsplit([' ', ':', '"']).next()?.to_owned())
        };
        if line.contains("Query Failed") {
            self.failing.insert(user.map(Into::into));
        } else if line.contains(PROFILE_LOG) {
            self.is_profile = true;
        } else if self.is_profile {
            self.take_profile(line)?;
        } else if let Some((_, result)) = line.split_once(RESULT) {
            // `8153 NOPM from 24772 MySQL TPM`, or before 4.0, `24772 MySQL TPM at 8153 NOPM`.
            let before = |unit: &str| result.split_once(unit)?.0.rsplit(' ').find_map(printed);
            let (orders, transactions) = (before(" NOPM")?, before(" TPM")?);
            let run = self.begin(None);
            run.set(NOPM, orders);
            run.set(TPM, transactions);
            run.is_stalled = orders == 0.0;
        } else if let Some((query, seconds)) =
            between(line, ":query ", " seconds").and_then(|text| text.split_once(" completed in "))
        {
            self.take_query(query, user, printed(seconds)?);
        } else if let Some(users) = count_before(" Active Virtual Users configured") {
            (self.users, self.sessions) = (Some(users), None);
        } else if let Some(sessions) = count_before(" Active Sessions configured") {
            (self.users, self.sessions) = (count_before(" VU * "), Some(sessions));
        } else if let Some((rate, time)) = line.split_once(" tpm @ ") {
            self.take_reading(printed(rate.split(' ').next()?)?, time)?;
        } else if line.starts_with(COUNTER_LOG) {
            self.end_counter();
        } else if line.contains("FINISHED FAILED") {
            self.output.note("some virtual users failed, so the load was lighter than configured");
        } else if line.contains(">>>>> PROC") || line.contains("|PERCENTILES") {
            self.output.note("its time profile is left out");
        }
        Some(())
    }

    /// Virtual users that run a query side by side are one run, which takes their mean time.
    fn take_query(&mut self, query: &str, user: Option<&str>, seconds: f64) {
        let case = format!("{query} {:?}", self.users);
        let turn = *self
            .seen
            .entry(format!("{case} {user:?}"))
            .and_modify(|count| *count += 1)
            .or_default();
        let next = self.output.runs.len();
        let (at, mean) = self.queries.entry((case, turn)).or_insert((next, Mean::default()));
        let has_failed = self.failing.remove(&user.map(Into::into));
        if !has_failed {
            mean.add(1.0, seconds);
        }
        let (at, mean) = (*at, mean.get());
        if at == next {
            self.begin(Some(format!("query {query}")));
        } else {
            self.output.note("virtual users that ran a query side by side count as one run");
        }
        let run = &mut self.output.runs[at];
        run.set(RUNTIME, mean);
        run.failed += u64::from(has_failed);
        run.unusable = mean.is_none().then(|| "the query failed".into());
    }

    /// `>>>>> PROC: NEWORD`, and then lines such as `P99: 12.300ms  P95: 8.200ms`.
    fn take_profile(&mut self, line: &str) -> Option<()> {
        if let Some(name) = line.strip_prefix(">>>>> PROC:") {
            if self.in_summary {
                let run = self.begin(Some(name.trim().into()));
                run.unit = Some("ms");
            }
        } else if line.starts_with(">>>>>") {
            self.users = between(line, "SUMMARY OF ", " ").map(Into::into);
            self.in_summary = self.users.is_some();
        } else if let Some(run) = self.output.runs.last_mut().filter(|_| self.in_summary) {
            for (key, metric) in PROFILE_FIGURES {
                if let Some(millis) = between(line, key, "ms") {
                    run.set(metric, printed(millis)?);
                }
            }
        }
        Some(())
    }

    fn begin(&mut self, query: Option<String>) -> &mut Run {
        let execution = *self
            .seen
            .entry(format!("{query:?} {:?} {:?}", self.users, self.sessions))
            .and_modify(|count| *count += 1)
            .or_default();
        let mut run = Run { execution, unit: Some("s"), ..Run::default() };
        run.label(label::WORKLOAD, query);
        run.label("vusers", self.users.clone());
        run.label("sessions", self.sessions.clone());
        self.output.rows += 1;
        self.output.runs.push_mut(run)
    }

    /// Each reading is of the time since the last, so the first is always zero. `time` is as `date` prints it.
    fn take_reading(&mut self, rate: f64, time: &str) -> Option<()> {
        let mut words = Vec::from_iter(time.split_whitespace());
        if parse_when(time, None).is_err() && words.len() == 6 {
            words.remove(4);
            self.output.note("its time zone is ambiguous, so its times are taken as UTC");
        }
        let (end, (run, mean, last)) =
            (parse_when(&words.join(" "), None).ok()?.time, &mut self.counter);
        if let Some(start) = last.replace(end).filter(|start| *start < end) {
            run.push(start, end - start, vec![(TPM, rate)]);
            mean.add((end - start) as f64, rate);
            self.output.rows += 1;
        }
        Some(())
    }

    fn end_counter(&mut self) {
        let (mut run, mean, _) = std::mem::take(&mut self.counter);
        if let Some(mean) = mean.get() {
            self.output.note("the counter also ran through ramp-up and any idle time");
            run.set(TPM, mean);
            self.output.runs.push(Run { execution: self.output.runs.len(), ..run });
        }
    }
}
