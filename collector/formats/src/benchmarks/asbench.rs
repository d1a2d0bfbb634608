//! What Aerospike's asbench prints each second, and the histogram file that it writes.

use std::collections::BTreeMap;

use patchwatch_analysis::THROUGHPUT;

use super::{Mean, Output, ZONELESS, between};
use crate::distribution::Distribution;
use crate::error::ParseError;
use crate::number::{millis, printed};
use crate::run::{LATENCY_MAX, percentile_name};
use crate::text::Text;
use crate::{Run, parse_when};

/// Where each range of buckets ends and how wide they are, in microseconds, unless a header says.
const RANGES: [(u64, u64); 4] = [(100, 100), (4000, 100), (64_000, 1000), (128_000, 4000)];
/// What the unlabelled figures of an `hdr:` line are by default.
const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];

pub(crate) fn claims(line: &str) -> bool {
    let first = line.split(' ').next().unwrap_or_default();
    let is_header = first.ends_with("_hist:") && first == line;
    is_header || is_histogram(line) || line.contains(" total(tps=") || is_asinfo(line)
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let mut log =
        AsbenchLog { output: Output::new("asbench timed no operation"), ..AsbenchLog::default() };
    text.lines(|number, line| {
        if is_asinfo(line) {
            return Err(ParseError::no_result(
                "`asinfo -v latencies:` gives only the share of requests above a few thresholds, \
                 with no date, count or percentile; use the file of asbench --output-file, or \
                 watch the server with the agent",
            ));
        }
        log.take(line)
            .ok_or_else(|| ParseError::bad_line(number, line, "a whole line of asbench's"))
    })?;
    let mut output = log.output;
    for (name, AsbenchStream { mut run, all, rate }) in log.streams {
        run.labels = Run::of_stream(Some(&name)).labels;
        run.unit = Some("us");
        run.set(THROUGHPUT, rate.get());
        run.figures.extend(all.full(1.0));
        run.count = Some(all.count()).filter(|count| *count > 0).or(run.count);
        run.fail(run.failed, (rate.sum as u64).saturating_add(run.failed));
        output.runs.push(run);
    }
    Ok(output)
}

#[derive(Default)]
struct AsbenchLog {
    output: Output,
    streams: BTreeMap<String, AsbenchStream>,
    /// The ranges that the header gives, and the end of the one being described.
    ranges: BTreeMap<u64, u64>,
    range_end: u64,
}

#[derive(Default)]
struct AsbenchStream {
    run: Run,
    all: Distribution,
    rate: Mean,
}

impl AsbenchLog {
    fn take(&mut self, line: &str) -> Option<()> {
        let micros = |key| line.strip_prefix(key)?.trim().strip_suffix("us")?.parse::<u64>().ok();
        if let Some(lowest) = micros("Range min:") {
            // All that is quicker than the first range is counted at 0.
            self.ranges.extend(self.ranges.is_empty().then_some((lowest, lowest)));
        } else if let Some(end) = micros("Range max:") {
            self.range_end = end;
        } else if let Some(width) = micros("Bucket width:") {
            self.ranges.insert(self.range_end, width);
        } else if is_histogram(line) {
            self.histogram(line)?;
        } else if let Some(totals) = line.strip_prefix("hdr:") {
            self.totals(totals)?;
        } else if line.contains("(tps=") {
            self.rates(line)?;
        }
        Some(())
    }

    /// `read_hist 2023-03-24T00:46:46Z, 1.00007s, 54289, 0:23, 200:38243, ...`
    fn histogram(&mut self, line: &str) -> Option<()> {
        if self.ranges.is_empty() {
            self.ranges = RANGES.into();
        }
        let (name, rest) = line.split_once("_hist ")?;
        let mut cells = rest.split(',').map(str::trim);
        let end = parse_when(cells.next()?, None).ok()?.time;
        let seconds = printed(cells.next()?.strip_suffix('s')?)?;
        let total: u64 = cells.next()?.parse().ok()?;
        let mut timings = Distribution::default();
        for cell in cells {
            let (low, count) = cell.split_once(':')?;
            let low = u64::from(low.parse::<u32>().ok()?);
            // Beyond the last range is the overflow, which has no width.
            let width = self.ranges.range(low + 1..).next().map_or(0, |(_, width)| *width);
            let high = low.checked_add(width)?;
            timings.add(low, high, count.parse().ok()?, low.midpoint(high) as f64);
        }
        (timings.count() == total).then_some(())?;
        let stream = self.streams.entry(name.to_owned()).or_default();
        let mut figures = timings.brief(1.0);
        if seconds > 0.0 {
            figures.push((THROUGHPUT, total as f64 / seconds));
            stream.rate.add(seconds, total as f64 / seconds);
        }
        stream.run.push(end - millis(seconds)?, millis(seconds)?, figures);
        stream.all.merge(&timings);
        self.output.rows += 1;
        Some(())
    }

    /// `read 2022-07-27T18:19:16Z 3, 423901, 61, 68863, 718, ...`: seconds, count, min, max and
    /// percentiles, all since the start.
    fn totals(&mut self, line: &str) -> Option<()> {
        let (name, rest) = line.trim().split_once(' ')?;
        let (stamp, figures) = rest.trim().split_once(' ')?;
        let figures: Vec<_> = figures.split(',').map(printed).collect::<Option<_>>()?;
        let [seconds, count, _, max, percentiles @ ..] = &figures[..] else { return None };
        let run = &mut self.streams.entry(name.to_owned()).or_default().run;
        run.start.get_or_insert(parse_when(stamp, None).ok()?.time - millis(*seconds)?);
        run.count = Some(*count as u64);
        run.figures = [(LATENCY_MAX.to_owned(), *max)].into();
        if percentiles.len() == PERCENTILES.len() {
            run.figures
                .extend(PERCENTILES.map(percentile_name).into_iter().zip(percentiles.to_vec()));
            self.output.note("percentiles are taken as the default five, for the whole run");
        } else {
            self.output.note("its percentiles are not the default five, and are left out");
        }
        self.output.rows += 1;
        Some(())
    }

    /// `2022-07-27 18:19:14.834 INFO write(tps=15694 timeouts=0 errors=0) read(...) total(...)`
    fn rates(&mut self, line: &str) -> Option<()> {
        let stamp = line.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
        let end = parse_when(&stamp, None).ok()?.time;
        let parts: Vec<_> = line.split("(tps=").collect();
        for pair in parts.windows(2) {
            let name = pair[0].rsplit(' ').next()?;
            let rate = printed(pair[1].split(' ').next()?)?;
            let count = |key| printed(between(pair[1], key, " ")?.trim_end_matches(')'));
            let failed = count("timeouts=")? + count("errors=")?;
            if name != "total" {
                let stream = self.streams.entry(name.to_owned()).or_default();
                stream.run.push(end - 1000, 1000, vec![(THROUGHPUT, rate)]);
                stream.run.failed = stream.run.failed.saturating_add(failed as u64);
                stream.rate.add(1.0, rate);
            }
        }
        self.output.note(ZONELESS);
        self.output.rows += 1;
        Some(())
    }
}

fn is_histogram(line: &str) -> bool {
    line.split_once("_hist ").is_some_and(|(name, rest)| {
        name.bytes().all(|byte| byte.is_ascii_alphabetic()) && rest.contains("Z, ")
    })
}

fn is_asinfo(line: &str) -> bool {
    (line.starts_with("batch-index:") || line.contains("}-read:"))
        && (line.contains(":msec,") || line.contains(":usec,"))
}
