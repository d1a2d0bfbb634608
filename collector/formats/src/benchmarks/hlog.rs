//! HdrHistogram interval logs, V0 to V2, and the "histostat" logs that hold percentiles instead.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_P50, LATENCY_P99, THROUGHPUT};
use patchwatch_proto::hdr_log;

use super::{Output, between};
use crate::distribution::Distribution;
use crate::error::{ParseError, excerpt};
use crate::number::{micros_in, millis, printed};
use crate::run::LATENCY_MAX;
use crate::text::Text;
use crate::{Cause, Run};

const YEAR_SECONDS: f64 = 365.0 * 86_400.0;
const HISTOSTAT_LEGEND: &str = "#Tag,Interval_Start,Interval_Length,count,";

pub(crate) fn claims(line: &str) -> bool {
    line.starts_with("#[Histogram log format")
        || line.starts_with("#[StartTime:")
        || line.starts_with("\"StartTimestamp\"")
        || line.contains(",HIST") && hdr_log::parse(line).is_some()
}

pub(crate) fn read(text: Text, unit: Option<&str>) -> Result<Output, ParseError> {
    let scale = |unit| micros_in(unit).ok_or_else(|| Cause::BadUnit(excerpt(unit)));
    let mut log = IntervalLog {
        output: Output::new("the log holds no interval in which anything was timed"),
        given_scale: unit.map(scale).transpose()?,
        has_end_times: hdr_log::has_end_times(text.head()),
        ..IntervalLog::default()
    };
    text.lines(|number, line| {
        if hdr_log::is_comment(line) {
            log.comment(line);
            return Ok(());
        }
        log.output.rows += 1;
        let read = if log.header.legend.is_empty() { log.row(line) } else { log.stat_row(line) };
        read.ok_or_else(|| ParseError::bad_line(number, line, "a whole row of an interval log"))
    })?;
    log.end_execution();
    Ok(log.output)
}

#[derive(Default)]
struct IntervalLog {
    output: Output,
    given_scale: Option<f64>,
    has_end_times: bool,
    header: Header,
    tags: BTreeMap<Option<String>, Tag>,
    execution: usize,
}

#[derive(Default)]
struct Header {
    start_time: Option<f64>,
    /// What is added to each row's start.
    base_time: Option<f64>,
    /// Microseconds in the unit that the log states.
    stated_scale: Option<f64>,
    /// Microseconds in the unit that the log's writer is known to use, with a note for the user.
    usual_scale: Option<(f64, &'static str)>,
    /// The operation that YCSB logged.
    subject: Option<String>,
    /// The columns of a histostat log.
    legend: Vec<String>,
}

#[derive(Default)]
struct Tag {
    run: Run,
    all: Distribution,
    count: u64,
    seconds: f64,
}

impl IntervalLog {
    fn comment(&mut self, line: &str) {
        let seconds = |key| printed(between(line, key, "]")?.split_whitespace().next()?);
        // Logs joined with `cat` repeat their header.
        let opens =
            ["#[Logg", "#[Histogram log", "#[StartTime:"].iter().any(|o| line.starts_with(o));
        if opens && !self.tags.is_empty() {
            self.end_execution();
        }
        let header = &mut self.header;
        header.start_time = seconds("#[StartTime:").or(header.start_time);
        header.base_time = seconds("#[BaseTime:").or(header.base_time);
        header.stated_scale = hdr_log::stated_unit(line).or(header.stated_scale);
        header.usual_scale = hdr_log::usual_unit(line).or(header.usual_scale);
        if let Some(subject) = between(line, "#[Logging for:", "]") {
            header.subject = Some(subject.trim().to_owned());
        } else if line.starts_with(HISTOSTAT_LEGEND) {
            header.legend = line.split(',').map(str::to_owned).collect();
        }
    }

    fn scale(&self) -> Option<f64> {
        let usual = self.header.usual_scale.map(|(scale, _)| scale);
        self.header.stated_scale.or(self.given_scale).or(usual)
    }

    fn row(&mut self, line: &str) -> Option<()> {
        let (row, mut timings) =
            (hdr_log::parse_with(line, self.has_end_times)?, Distribution::default());
        // HdrHistogram reports a percentile as the top of its bucket, and the mean by the middles.
        for bucket in row.buckets {
            timings.add(bucket.highest, bucket.highest, bucket.count, bucket.middle() as f64);
        }
        let figures = timings.brief(self.scale().unwrap_or(1.0));
        let tag = self.interval(row.tag, [row.start, row.seconds], timings.count(), figures)?;
        tag.all.merge(&timings);
        Some(())
    }

    fn stat_row(&mut self, line: &str) -> Option<()> {
        let cells: Vec<_> = line.split(',').collect();
        let (legend, scale) = (&self.header.legend, self.scale().unwrap_or(1.0));
        let tag = cells[0].strip_prefix("Tag=").filter(|_| cells.len() == legend.len())?;
        let numbers: Vec<_> = cells[1..].iter().map(|cell| printed(cell)).collect::<Option<_>>()?;
        let column = |name| Some(numbers[legend[1..].iter().position(|c| c == name)?] * scale);
        let figures = [(LATENCY_P50, column("p50")), (LATENCY_P99, column("p99"))];
        let figures =
            figures.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let max = column("max").unwrap_or_default();
        let span = [numbers[0], numbers[1]];
        let run = &mut self.interval(Some(tag), span, numbers[2] as u64, figures)?.run;
        run.set(LATENCY_MAX, run.figures.get(LATENCY_MAX).map_or(max, |most| most.max(max)));
        self.output.note("it holds percentiles of intervals, which give none for a whole run");
        Some(())
    }

    fn interval(
        &mut self,
        tag: Option<&str>,
        [start, seconds]: [f64; 2],
        count: u64,
        mut figures: Vec<(&'static str, f64)>,
    ) -> Option<&mut Tag> {
        // Some writers give each row's time in full, and then the log's start is not added again.
        let relative_to = self.header.start_time.filter(|time| start < time - YEAR_SECONDS);
        let time = start + *self.header.base_time.get_or_insert(relative_to.unwrap_or(0.0));
        figures.push((THROUGHPUT, count as f64 / seconds));
        let tag = self.tags.entry(tag.map(str::to_owned)).or_default();
        tag.run.push(millis(time)?, millis(seconds)?, figures);
        tag.count = tag.count.saturating_add(count);
        tag.seconds += seconds;
        Some(tag)
    }

    fn end_execution(&mut self) {
        let (scale, header) = (self.scale(), std::mem::take(&mut self.header));
        match (header.stated_scale.or(self.given_scale), header.usual_scale) {
            (Some(_), _) => {}
            (None, Some((_, words))) => self.output.note(words),
            (None, None) => self.output.note("the log does not record its unit; give --unit"),
        }
        for (name, Tag { mut run, all, count, seconds }) in std::mem::take(&mut self.tags) {
            run.labels = Run::of_stream(name.as_deref().or(header.subject.as_deref())).labels;
            (run.count, run.unit) = (Some(count), scale.map(|_| "us"));
            run.execution = self.execution;
            run.figures.extend(all.full(scale.unwrap_or(1.0)));
            run.set(THROUGHPUT, count as f64 / seconds);
            // With no header, times count from a start that the log does not give.
            run.start = run.start.filter(|start| *start as f64 > YEAR_SECONDS * 1e3);
            self.output.runs.push(run);
        }
        self.execution += 1;
    }
}
