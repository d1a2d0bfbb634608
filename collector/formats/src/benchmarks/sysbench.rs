//! What sysbench 0.4 to 1.1 prints: its summary, and the lines of `--report-interval`.

use patchwatch_analysis::{LATENCY_MEAN, THROUGHPUT, label};

use super::{Mean, Output, between};
use crate::Run;
use crate::error::{ParseError, excerpt};
use crate::number::{millis, printed};
use crate::run::{LATENCY_MAX, RunInterval, judged_percentile, percentile_name};
use crate::text::Text;

const OPTIONS: &str = "Running the test with following options:";
/// It does not print its test's name. These lines tell its own tests from the database ones.
const TESTS: [(&str, &str); 3] = [
    ("Prime numbers limit:", "cpu"),
    ("Running memory speed test", "memory"),
    ("File operations:", "fileio"),
];
/// How each setting's line starts, its label, and its default.
const SETTINGS: [(&str, &str, &str); 9] = [
    ("Target transaction rate:", "rate", ""),
    ("Prime numbers limit:", "primes", "10000"),
    ("block size:", "block_size", "1KiB"),
    ("operation:", "operation", "write"),
    ("scope:", "scope", "global"),
    ("Block size ", "block_size", "16KiB"),
    ("Extra file open flags:", "flags", "(none)"),
    ("Read/Write ratio for combined random IO test:", "ratio", "1.50"),
    ("Doing ", "mode", "OLTP test."),
];
/// Its histogram ends here, in microseconds, and gives this for any percentile beyond.
const LONGEST_US: f64 = 1e8;

pub(crate) fn claims(line: &str) -> bool {
    line.strip_prefix("sysbench ")
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        || [OPTIONS, "SQL statistics:", "OLTP test statistics:", "General statistics:"]
            .contains(&line)
        || interval(line)
            .is_some_and(|(_, rest)| rest.starts_with("thds:") || rest.starts_with("threads:"))
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let mut output = Output::new(
        "sysbench printed no summary and no interval; give the output of `run`, not of `prepare`",
    );
    let mut execution = Execution::default();
    text.lines(|number, line| {
        let begins = match interval(line) {
            Some((end, _)) => execution.has_ended || end < execution.clock,
            None => {
                let has_begun = execution.run.labels.contains_key("threads")
                    || execution.run.unusable.is_some();
                let is_start = line == OPTIONS || line.starts_with("sysbench ");
                claims(line)
                    && (execution.has_ended || is_start && (has_begun || execution.clock > 0))
            }
        };
        if begins {
            std::mem::take(&mut execution).end(&mut output);
        }
        execution
            .take(line, &mut output)
            .ok_or_else(|| ParseError::bad_line(number, line, "a whole line of sysbench's"))
    })?;
    execution.end(&mut output);
    Ok(output)
}

#[derive(Default)]
struct Execution {
    run: Run,
    /// When the last interval ended.
    clock: i64,
    rate: Mean,
    seconds: Option<f64>,
    sum_us: Option<f64>,
    /// The queries that read and that wrote.
    queries: [Option<f64>; 2],
    /// Its latencies, which come last, have been read.
    has_ended: bool,
}

impl Execution {
    fn take(&mut self, line: &str, output: &mut Output) -> Option<()> {
        if let Some((end, figures)) = interval(line) {
            return self.take_interval(end, figures, output);
        }
        self.run.label(
            label::WORKLOAD,
            TESTS.iter().find(|(mark, _)| line.starts_with(mark)).map(|(_, test)| (*test).into()),
        );
        for (start, name, default) in SETTINGS {
            self.run.setting(name, line.strip_prefix(start), default);
        }
        let Some((name, value)) = line.split_once(':') else { return Some(()) };
        let micros = || {
            Some(
                first_number(value)?
                    * if value.ends_with("ms") || !value.ends_with('s') { 1e3 } else { 1e6 },
            )
        };
        match name {
            "FATAL" => self.run.unusable = Some(format!("sysbench says {:?}", excerpt(line))),
            "Number of threads" => self.run.label("threads", value.trim().to_owned()),
            "transactions" | "Total operations" => {
                self.run.set(THROUGHPUT, printed(between(value, "(", " per ")?)?)
            }
            "events per second" | "events/s (eps)" => {
                self.run.set(THROUGHPUT, first_number(value)?)
            }
            "read" => self.queries[0] = first_number(value),
            "write" => self.queries[1] = first_number(value),
            "ignored errors" | "deadlocks" => self.run.failed = first_number(value)? as u64,
            "total time" | "time elapsed" => self.seconds = Some(first_number(value)?),
            "total number of events" => self.run.count = Some(first_number(value)? as u64),
            "sum" | "total time taken by event execution" => {
                self.sum_us = Some(first_number(value)? * if name == "sum" { 1e3 } else { 1e6 })
            }
            "max" => self.run.set(LATENCY_MAX, micros()?),
            "avg" => {
                self.run.set(LATENCY_MEAN, micros()?);
                self.has_ended = true;
            }
            _ if name.ends_with(" percentile") => {
                let percent = first_number(name.trim_start_matches("approx."))?;
                self.run.set(&percentile_name(percent), believed(micros()?, output));
                note_percentile(percent, output);
            }
            _ => {}
        }
        Some(())
    }

    /// `thds: 16 tps: 1012.86 qps: 20333.18 (r/w/o: ...) lat (ms,95%): 28.67 err/s: 0.00`, or before 1.0,
    /// `threads: 16, tps: 1012.86, ..., response time: 28.67ms (95%)`.
    fn take_interval(&mut self, end: i64, text: &str, output: &mut Output) -> Option<()> {
        // With --rate, each interval has a second line.
        if text.starts_with("queue length:") {
            return Some(());
        }
        let after = |key: &str| text.split_once(key).map(|(_, rest)| rest);
        let (start, mut figures) = (std::mem::replace(&mut self.clock, end), Vec::new());
        if let Some(rate) = after(" tps:").or(after(" eps:")) {
            figures.push((THROUGHPUT, first_number(rate)?));
            self.rate.add((end - start) as f64, figures[0].1);
        } else {
            output
                .note("its intervals give no events a second, so only the summary's rate is used");
        }
        let latency =
            after("(ms,").zip(after("%):")).or(after("ms (").zip(after("response time:")));
        if let Some((percent, millis)) = latency {
            let (percent, millis) = (first_number(percent)?, first_number(millis)?);
            figures.extend(judged_percentile(percent).zip(believed(millis * 1e3, output)));
            note_percentile(percent, output);
        }
        if !self.run.labels.contains_key("threads") {
            self.run.label(
                "threads",
                after("thds:")
                    .or(after("threads:"))
                    .and_then(first_number)
                    .map(|count| count.to_string()),
            );
        }
        self.run.intervals.push(RunInterval { offset: start, millis: end - start, figures });
        output.rows += 1;
        Some(())
    }

    fn end(self, output: &mut Output) {
        let mut run = Run { unit: Some("us"), execution: output.runs.len(), ..self.run };
        let events = run.count.map(|count| count as f64);
        let attempted = run.count.map(|count| count.saturating_add(run.failed));
        attempted.into_iter().for_each(|attempted| run.fail(run.failed, attempted));
        // Nothing else tells one OLTP script from another.
        if let ([Some(reads), Some(writes)], Some(events @ 1.0..)) = (self.queries, events) {
            let kind = match (reads > 0.0, writes > 0.0) {
                (true, true) => "read_write",
                (true, false) if reads < 1.5 * events => "point_select",
                (true, false) => "read_only",
                (false, _) => "write_only",
            };
            run.label("mix", kind.to_owned());
        }
        let rate =
            events.zip(self.seconds).map(|(events, seconds)| events / seconds).or(self.rate.get());
        run.set(THROUGHPUT, run.figures.get(THROUGHPUT).copied().or(rate));
        // It prints hundredths of a millisecond, which is too coarse for a shorter mean.
        if run.figures.get(LATENCY_MEAN).is_some_and(|mean| *mean < 1e3) {
            run.set(LATENCY_MEAN, self.sum_us.zip(events).map(|(sum, events)| sum / events));
        }
        run.is_stalled = run.count == Some(0);
        if !self.has_ended && self.clock > 0 {
            output.note("a run has no summary, so its rate is the mean of its intervals");
        }
        output.rows += usize::from(self.has_ended);
        output.runs.push(run);
    }
}

fn believed(percentile_us: f64, output: &mut Output) -> Option<f64> {
    if percentile_us >= LONGEST_US {
        output.note("a percentile of 100 seconds is left out, since sysbench counts no higher");
    }
    Some(percentile_us).filter(|micros| *micros < LONGEST_US)
}

fn note_percentile(percent: f64, output: &mut Output) {
    if judged_percentile(percent).is_none() {
        output.note("its percentile is not judged; run it with --percentile=50, 95 or 99");
    }
}

/// `[ 10s ] rest` ends at 10,000 milliseconds.
fn interval(line: &str) -> Option<(i64, &str)> {
    let (time, rest) = line.strip_prefix('[')?.split_once(']')?;
    Some((millis(printed(time.trim().strip_suffix('s')?)?)?, rest.trim()))
}

fn first_number(text: &str) -> Option<f64> {
    let digits =
        text.trim_start().split(|c: char| !c.is_ascii_digit() && !".,".contains(c)).next()?;
    printed(digits.trim_end_matches(','))
}
