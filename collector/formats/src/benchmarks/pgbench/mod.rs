//! What pgbench prints: its summary and its `progress:` lines. Its logs are read in [`log`].

mod log;

use patchwatch_analysis::{LATENCY_MEAN, THROUGHPUT, label};

pub(crate) use self::log::{PgbenchLog, is_log};
use super::{Mean, Output, between};
use crate::Run;
use crate::error::ParseError;
use crate::number::{millis, printed};
use crate::run::RunInterval;
use crate::text::Text;

const FIRST_LINE: &str = "transaction type:";
const PROCESSED: &str = "number of transactions actually processed:";
/// How each setting's line starts, its label, and its default.
const SETTINGS: [(&str, &str, &str); 7] = [
    ("number of clients:", "clients", ""),
    ("scaling factor:", "scale", ""),
    ("number of threads:", "threads", "1"),
    ("query mode:", "mode", "simple"),
    ("partition method:", "partitioning", ""),
    ("partitions:", "partitions", ""),
    ("maximum number of tries:", "tries", "1"),
];

/// A Unix time in 2001. A larger number of seconds is a date, not a duration or a client's number.
const EPOCH_SECONDS: i64 = 1_000_000_000;

pub(crate) fn claims(line: &str) -> bool {
    line.starts_with(FIRST_LINE) || line.starts_with(PROCESSED) || is_progress(line)
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let mut output = Output::new("pgbench printed no summary and no progress with transactions");
    let mut printed = PgbenchOutput::default();
    text.lines(|number, line| {
        if printed.has_rate && begins_another(line) {
            std::mem::take(&mut printed).end(&mut output);
        }
        printed.take(line).ok_or_else(|| ParseError::bad_line(number, line, "a line of pgbench's"))
    })?;
    printed.end(&mut output);
    Ok(output)
}

/// The lines of one execution.
#[derive(Default)]
struct PgbenchOutput {
    run: Run,
    rows: usize,
    /// The summary's rate has been read. What follows it is about single scripts and statements.
    has_rate: bool,
    aborted: bool,
    /// The time of the last `progress:` line, and what those lines add up to.
    clock: Option<i64>,
    rate: Mean,
    latency: Mean,
}

impl PgbenchOutput {
    fn take(&mut self, line: &str) -> Option<()> {
        let after = |key| line.strip_prefix(key).map(str::trim);
        let figure = |text: &str| {
            printed(text.trim_start_matches([':', '=', ' ']).split([' ', '/']).next()?)
        };
        if is_progress(line) {
            self.progress(line)?;
        } else if line.contains("Run was aborted") {
            self.aborted = true;
        } else if let Some(rate) = after("tps =") {
            // Of two rates, the second leaves out connecting, as the one of later versions does.
            self.run.set(THROUGHPUT, figure(rate)?);
            self.rows += usize::from(!self.has_rate);
            self.has_rate = true;
        } else if self.has_rate {
        } else if let Some(kind) = after(FIRST_LINE) {
            let name = kind.strip_prefix("<builtin: ").and_then(|name| name.strip_suffix('>'));
            self.run.label(label::WORKLOAD, name.unwrap_or(kind).to_owned());
        } else if let Some((start, name, default)) =
            SETTINGS.iter().find(|(start, ..)| line.starts_with(start))
        {
            self.run.setting(name, after(start), default);
        } else if let Some(count) = after(PROCESSED) {
            self.run.count = Some(figure(count)? as u64);
        } else if let Some(count) =
            after("number of failed transactions:").or(after("number of transactions skipped:"))
        {
            self.run.failed = self.run.failed.saturating_add(figure(count)? as u64);
        } else if let Some(mean) = after("latency average") {
            self.run.set(LATENCY_MEAN, figure(mean)? * 1e3);
        }
        Some(())
    }

    /// `progress: 2.0 s, 14.0 tps, lat 1038.548 ms stddev 334.855`
    fn progress(&mut self, line: &str) -> Option<()> {
        let end = millis(printed(between(line, "progress:", " s,")?)?)?;
        let rate = printed(between(line, " s,", " tps")?)?;
        // An interval with no transaction has a latency of `-nan`.
        let latency = between(line, " lat ", " ms").and_then(printed).map(|ms| ms * 1e3);
        // With --progress-timestamp, the first line does not say when its interval began.
        let is_dated = end > EPOCH_SECONDS * 1000;
        let start = self.clock.replace(end).unwrap_or(if is_dated { end - 1000 } else { 0 });
        let mut figures = vec![(THROUGHPUT, rate)];
        figures.extend(latency.map(|mean| (LATENCY_MEAN, mean)));
        if is_dated {
            self.run.push(start, end - start, figures);
        } else {
            self.run.intervals.push(RunInterval { offset: start, millis: end - start, figures });
        }
        let seconds = (end - start).max(0) as f64 / 1e3;
        self.rate.add(seconds, rate);
        latency.into_iter().for_each(|mean| self.latency.add(rate * seconds, mean));
        self.rows += 1;
        Some(())
    }

    fn end(self, output: &mut Output) {
        let mut run = Run { unit: Some("us"), execution: output.runs.len(), ..self.run };
        for (metric, mean) in [(THROUGHPUT, self.rate), (LATENCY_MEAN, self.latency)] {
            run.set(metric, run.figures.get(metric).copied().or(mean.get()));
        }
        run.fail(run.failed, run.failed.saturating_add(run.count.unwrap_or(0)));
        if self.aborted {
            run.unusable = Some("pgbench says that it was aborted".to_owned());
        }
        output.rows += self.rows;
        output.runs.push(run);
    }
}

/// Whether a line comes before a summary's rate. People trim summaries, so any such line may be the first.
fn begins_another(line: &str) -> bool {
    let is_rate = line.starts_with("tps =") && !line.contains("excluding");
    let mut starts =
        SETTINGS.iter().map(|(start, ..)| *start).chain(["latency average", "pgbench ("]);
    claims(line) || is_rate || starts.any(|start| line.starts_with(start))
}

fn is_progress(line: &str) -> bool {
    line.starts_with("progress: ") && line.contains(" tps")
}
