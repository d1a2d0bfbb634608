//! YCSB's summary and status lines, among whatever else it printed.

mod status;
mod summary;

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, THROUGHPUT, label};

use self::status::Status;
use self::summary::Section;
use super::{Mean, Output, ZONELESS, between};
use crate::Run;
use crate::error::ParseError;
use crate::run::{INTENDED, LATENCY_MAX};
use crate::text::Text;

const OVERALL: &str = "OVERALL";
/// Each setting's label, its flag, the same as a property, and its default.
const SETTINGS: [(&str, &str, &str, &str); 2] =
    [("threads", "-threads", "threadcount=", "1"), ("target", "-target", "target=", "0")];

pub(crate) fn claims(line: &str) -> bool {
    line.starts_with("YCSB Client")
        || line.contains(" latency raw data: op,")
        || summary::split(line).is_some_and(|(name, key, _)| name == OVERALL || key == "Operations")
        || Status::parse(line).is_some()
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let mut output = Output::new(
        "YCSB printed no summary and no status line with operations, so the run did not finish; \
         look in the file for its error",
    );
    let mut execution = Execution::default();
    text.lines(|number, line| {
        let row = summary::split(line).filter(|(name, ..)| is_measured(name));
        let status = Status::parse(line);
        let command = line.strip_prefix("Command line:");
        // Runs joined with `cat` each begin with one of these.
        let restarts = matches!(row, Some((OVERALL, "RunTime(ms)", _)))
            || command.is_some()
            || status.as_ref().is_some_and(|status| status.seconds == 0.0);
        let goes_back = status.as_ref().is_some_and(|status| status.seconds < execution.seconds);
        if goes_back || restarts && execution.sections.contains_key(OVERALL) {
            let next = Execution { number: execution.number + 1, ..Execution::default() };
            std::mem::replace(&mut execution, next).end(&mut output);
        }
        if let Some((name, key, value)) = row {
            let section = execution.sections.entry(name.to_owned()).or_default();
            let bad = || ParseError::bad_line(number, line, "a row of a YCSB summary");
            section.take(key, value).ok_or_else(bad)?;
            output.rows += 1;
        } else if let Some(status) = status {
            execution.take_status(&status);
            output.rows += 1;
        } else if let Some((name, micros)) =
            summary::raw_timing(line).filter(|(name, _)| is_measured(name))
        {
            execution.sections.entry(name.to_owned()).or_default().raw.record(micros);
            output.rows += 1;
        } else if let Some(command) = command {
            (execution.workload, execution.command) = (workload(command), command.into());
        }
        Ok(())
    })?;
    execution.end(&mut output);
    Ok(output)
}

#[derive(Default)]
struct Execution {
    number: usize,
    workload: Option<String>,
    command: String,
    sections: BTreeMap<String, Section>,
    /// What the status lines gave for each operation, and for `OVERALL`.
    streams: BTreeMap<String, YcsbStream>,
    /// The age and the Unix time of the last status line.
    seconds: f64,
    time: Option<i64>,
}

#[derive(Default)]
struct YcsbStream {
    run: Run,
    mean: Mean,
}

impl Execution {
    fn take_status(&mut self, status: &Status) {
        let end = status.time.unwrap_or((status.seconds * 1e3) as i64);
        let start = self.time.unwrap_or(end - (status.seconds * 1e3) as i64);
        (self.seconds, self.time) = (status.seconds, Some(end));
        let overall = &mut self.streams.entry(OVERALL.to_owned()).or_default().run;
        overall.push(
            start,
            end - start,
            status.rate.map(|r| (THROUGHPUT, r)).into_iter().collect(),
        );
        overall.set(THROUGHPUT, status.operations / status.seconds);
        for bracket in status.brackets.iter().filter(|bracket| is_measured(bracket.name)) {
            let YcsbStream { run, mean } = self.streams.entry(bracket.name.to_owned()).or_default();
            run.push(start, end - start, bracket.figures());
            if let (Some(count), Some(average)) = (bracket.get("Count"), bracket.mean()) {
                run.count = Some(run.count.unwrap_or(0).saturating_add(count as u64));
                mean.add(count, average);
                run.set(LATENCY_MEAN, mean.get());
            }
            let most = run.figures.get(LATENCY_MAX).copied().unwrap_or_default();
            run.set(LATENCY_MAX, bracket.get("Max").map(|max| max.max(most)));
        }
        if status.time.is_none() {
            // Before 0.2 the lines had no date, and their times count from the start.
            self.streams.values_mut().for_each(|stream| stream.run.start = Some(0));
        }
    }

    fn end(self, output: &mut Output) {
        let start = self.streams.get(OVERALL).and_then(|stream| stream.run.start);
        let start = start.filter(|start| *start > 0);
        if start.is_some() {
            output.note(ZONELESS);
        }
        if self.sections.is_empty() {
            output.note("there is no summary, so the figures come from status lines");
        }
        let mut runs: BTreeMap<_, _> =
            self.streams.into_iter().map(|(name, stream)| (name, stream.run)).collect();
        for (name, section) in &self.sections {
            section.fill(runs.entry(name.clone()).or_default());
            if section.rounds_percentiles {
                output.note("its percentiles are rounded down to whole milliseconds");
            }
        }
        let (failures, runs): (Vec<_>, Vec<_>) =
            runs.into_iter().partition(|(name, _)| name.ends_with("-FAILED"));
        let mut runs = BTreeMap::from_iter(runs);
        for (name, failures) in failures.iter().filter(|(name, _)| !name.starts_with("Intended-")) {
            let run = runs.entry(name.trim_end_matches("-FAILED").to_owned()).or_default();
            let failed = failures.count.unwrap_or(0);
            if failed > run.failed {
                run.fail(failed, failed.saturating_add(run.count.unwrap_or(0)));
            }
        }
        // These are the same operations timed from when they were due, so they add metrics but not
        // to the count of operations.
        let intended = runs.extract_if(.., |name, _| name.starts_with("Intended-"));
        for (name, timed) in intended.collect::<Vec<_>>() {
            add_intended(runs.entry(name.replacen("Intended-", "", 1)).or_default(), timed);
        }
        if runs.values().any(|run| run.unusable.is_some())
            && let Some(overall) = runs.get_mut(OVERALL)
        {
            overall.unusable = Some("its throughput counts operations that failed".to_owned());
        }
        for (name, mut run) in runs {
            run.labels = Run::of_stream(Some(&name).filter(|n| *n != OVERALL).map(|n| &**n)).labels;
            run.label(label::WORKLOAD, self.workload.clone());
            for (name, flag, property, default) in SETTINGS {
                let words = || self.command.split_whitespace();
                let given = words().skip_while(|word| *word != flag).nth(1);
                run.setting(
                    name,
                    given.or_else(|| words().find_map(|word| word.strip_prefix(property))),
                    default,
                );
            }
            let own_start = run.start.filter(|_| start.is_some());
            (run.start, run.unit, run.execution) = (own_start.or(start), Some("us"), self.number);
            output.runs.push(run);
        }
    }
}

fn add_intended(run: &mut Run, timed: Run) {
    let figures = timed.figures.into_iter();
    run.figures.extend(figures.map(|(name, value)| (format!("{INTENDED}{name}"), value)));
    run.count = run.count.or(timed.count);
    run.start = run.start.or(timed.start);
    let shift = timed.start.zip(run.start).map_or(0, |(theirs, ours)| theirs - ours);
    for mut interval in timed.intervals {
        interval.offset += shift;
        for (name, _) in &mut interval.figures {
            *name = match *name {
                LATENCY_MEAN => "intended_latency_mean",
                "latency_p50" => "intended_latency_p50",
                _ => "intended_latency_p99",
            };
        }
        run.intervals.push(interval);
    }
}

/// Closing connections and collecting garbage are not the database's work.
fn is_measured(section: &str) -> bool {
    !section.ends_with("CLEANUP") && !section.starts_with("TOTAL_GC")
}

/// The name of the first property file, and whether this was the phase that loads the data.
fn workload(command: &str) -> Option<String> {
    let name = between(command, " -P ", " ").and_then(|path| path.rsplit(['/', '\\']).next());
    let phase = command.split(' ').any(|word| word == "-load").then_some("load");
    Some(name.into_iter().chain(phase).collect::<Vec<_>>().join(" "))
}
