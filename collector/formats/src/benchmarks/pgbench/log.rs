//! The logs of `pgbench --log`: a row for each transaction, or for each `--aggregate-interval`.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, THROUGHPUT, median};

use super::EPOCH_SECONDS;
use crate::Run;
use crate::benchmarks::Output;
use crate::distribution::Distribution;
use crate::error::ParseError;
use crate::number::printed;
use crate::run::LATENCY_MAX;
use crate::text::Text;

/// Transactions are gathered by the second, and by ever longer windows once there are too many.
const WINDOW_SECONDS: [i64; 6] = [1, 10, 60, 600, 3600, 86_400];
const MOST_WINDOWS: usize = 1000;
/// A log whose transactions each stand for more than this was written with `--sampling-rate`.
const SAMPLED: f64 = 1.02;
/// A first or last aggregate with less than this share of the usual count is partial.
const WHOLE: f64 = 0.9;

const FAILURES: [&str; 4] = ["skipped", "failed", "serialization", "deadlock"];
/// The columns of an aggregate row that count skipped and failed transactions, since version 15.
const FAILURE_COLUMNS: [usize; 3] = [10, 13, 14];

/// The log of one thread, or of several merged.
#[derive(Default)]
pub(crate) struct PgbenchLog {
    /// The file's name without the numbers of process and thread.
    prefix: String,
    is_aggregate: bool,
    /// By the Unix second in which they start.
    windows: BTreeMap<i64, Window>,
    /// An index into `WINDOW_SECONDS`.
    coarseness: usize,
    /// When the first transaction began and the last ended, in Unix microseconds.
    span: Option<(i64, i64)>,
    failed: u64,
    rows: usize,
    /// The lowest and highest number that each client gave a transaction. They show what sampling left out.
    numbers: BTreeMap<u32, (u32, u32)>,
}

#[derive(Default)]
struct Window {
    /// Empty in an aggregate log.
    timings: Distribution,
    count: u64,
    sum: f64,
    max: f64,
}

pub(crate) fn is_log(head: &str) -> bool {
    PgbenchLog::default().take(head.trim_start().lines().next().unwrap_or_default()).is_some()
}

impl PgbenchLog {
    pub(crate) fn read(name: &str, text: Text) -> Result<Self, ParseError> {
        let mut prefix = name;
        while let Some((rest, _)) =
            prefix.rsplit_once('.').filter(|(_, n)| n.parse::<u32>().is_ok())
        {
            prefix = rest;
        }
        let mut log = Self { prefix: prefix.to_owned(), ..Self::default() };
        let expected = "a whole row of a pgbench log";
        text.lines(|number, line| {
            log.take(line).ok_or_else(|| ParseError::bad_line(number, line, expected))
        })?;
        Ok(log)
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// Threads of one run share a prefix and run at the same time.
    pub(crate) fn is_same_run(&self, other: &Self) -> bool {
        let overlap = self.span.zip(other.span).is_some_and(|(a, b)| a.0 <= b.1 && b.0 <= a.1);
        overlap && self.prefix == other.prefix && self.is_aggregate == other.is_aggregate
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.failed = self.failed.saturating_add(other.failed);
        for (&client, &(lowest, highest)) in &other.numbers {
            self.number(client, lowest);
            self.number(client, highest);
        }
        other.span.into_iter().for_each(|(start, end)| self.cover(start, end));
        self.coarsen(self.coarseness.max(other.coarseness));
        other.windows.iter().for_each(|(second, window)| self.window(*second).merge(window));
    }

    pub(crate) fn finish(self) -> Output {
        let mut output = Output::new("no transaction in the log succeeded");
        let (first, mut last) = self.span.unwrap_or_default();
        let mut seconds = WINDOW_SECONDS[self.coarseness];
        if self.is_aggregate {
            let gaps = self.windows.keys().zip(self.windows.keys().skip(1)).map(|(a, b)| b - a);
            // One row alone does not say how long its interval is.
            seconds = gaps.min().unwrap_or(0);
            last += seconds * 1_000_000;
        }
        let (mut run, mut all) = (Run::of_stream(None), Window::default());
        let (weight, partial) = (self.weight(), self.partial_rows());
        let (mut counted, mut micros, mut previous) = (0.0, last - first, None::<i64>);
        for (second, window) in &self.windows {
            let (start, end) =
                (first.max(second * 1_000_000), last.min((second + seconds) * 1_000_000));
            let mut figures = window.timings.brief(1.0);
            figures.extend(self.is_aggregate.then(|| (LATENCY_MEAN, window.mean())));
            if partial.contains(second) {
                micros -= end - start;
            } else {
                counted += weight * window.count as f64;
                figures
                    .push((THROUGHPUT, weight * window.count as f64 * 1e6 / (end - start) as f64));
            }
            // A stall writes no row.
            let stalled = previous
                .replace(*second)
                .filter(|_| !self.is_aggregate)
                .map_or(0..0, |before| before + seconds..*second);
            for silent in stalled.step_by(seconds.max(1) as usize).take(MOST_WINDOWS) {
                run.push(silent * 1000, seconds * 1000, vec![(THROUGHPUT, 0.0)]);
            }
            run.push(start / 1000, (end - start) / 1000, figures);
            all.merge(window);
        }
        run.figures = all.timings.full(1.0);
        run.set(LATENCY_MEAN, all.mean());
        run.set(LATENCY_MAX, all.max);
        run.set(THROUGHPUT, counted * 1e6 / micros as f64);
        if weight > 1.0 {
            output.note(&format!("it samples about one transaction in {weight:.1}, by their numbers, and its rate is scaled up"));
        }
        if !partial.is_empty() {
            output.note("its first or last interval is partial, and is left out of its rate");
        }
        run.count = Some(all.count);
        run.fail(self.failed, self.failed.saturating_add(all.count));
        output.runs.push(run);
        output
    }

    fn take(&mut self, line: &str) -> Option<()> {
        let cells: Vec<_> = line.split_ascii_whitespace().collect();
        let epoch = |cell: &str| {
            cell.parse().ok().filter(|s| (EPOCH_SECONDS..10 * EPOCH_SECONDS).contains(s))
        };
        let aggregate_start = epoch(cells.first()?);
        if self.rows == 0 {
            self.is_aggregate = aggregate_start.is_some();
        }
        self.rows += 1;
        if self.is_aggregate {
            let row: Vec<_> = cells.into_iter().map(printed).collect::<Option<_>>()?;
            let [_, count, sum, _, _, max, ..] = row[..] else { return None };
            let (second, timings) = (aggregate_start?, Distribution::default());
            self.window(second).merge(&Window { timings, count: count as u64, sum, max });
            self.cover(second * 1_000_000, second * 1_000_000);
            if row.len() >= 15 {
                let failed: f64 = FAILURE_COLUMNS.map(|column| row[column]).iter().sum();
                self.failed = self.failed.saturating_add(failed as u64);
            }
            return Some(());
        }
        // The columns that may follow are lag and retries. The latency already includes both.
        let [client, number, latency, _, second, micros, ..] = cells[..] else { return None };
        self.number(client.parse().ok()?, number.parse().unwrap_or(0));
        let second = epoch(second)?;
        let end =
            second * 1_000_000 + i64::from(micros.parse::<u32>().ok().filter(|n| *n < 1_000_000)?);
        if FAILURES.contains(&latency) {
            self.failed += 1;
            self.cover(end, end);
            return Some(());
        }
        let latency = latency.parse::<u64>().ok().filter(|micros| *micros < 1 << 40)?;
        self.cover(end - latency as i64, end);
        let window = self.window(second);
        window.timings.record(latency);
        window.count += 1;
        window.sum += latency as f64;
        window.max = window.max.max(latency as f64);
        if self.windows.len() > MOST_WINDOWS && self.coarseness + 1 < WINDOW_SECONDS.len() {
            self.coarsen(self.coarseness + 1);
        }
        Some(())
    }

    fn number(&mut self, client: u32, number: u32) {
        let (lowest, highest) = self.numbers.entry(client).or_insert((number, number));
        (*lowest, *highest) = (number.min(*lowest), number.max(*highest));
    }

    /// How many transactions each one in the log stands for.
    fn weight(&self) -> f64 {
        let logged = self.windows.values().map(|window| window.count as f64).sum::<f64>()
            + self.failed as f64;
        let numbered: f64 =
            self.numbers.values().map(|(lowest, highest)| f64::from(highest - lowest)).sum();
        Some(numbered / (logged - self.numbers.len() as f64))
            .filter(|weight| (SAMPLED..1e9).contains(weight))
            .unwrap_or(1.0)
    }

    /// Aggregate rows at either end that hold clearly less than the usual one, since the run began
    /// or ended inside them.
    fn partial_rows(&self) -> Vec<i64> {
        let usual = median(self.windows.values().map(|window| window.count as f64)).unwrap_or(0.0);
        let ends =
            [self.windows.first_key_value(), self.windows.last_key_value()].into_iter().flatten();
        let partial = ends.filter(|(_, window)| {
            self.is_aggregate && self.windows.len() > 2 && (window.count as f64) < WHOLE * usual
        });
        partial.map(|(second, _)| *second).collect()
    }

    fn cover(&mut self, start: i64, end: i64) {
        self.span = Some(self.span.map_or((start, end), |(a, b)| (a.min(start), b.max(end))));
    }

    fn window(&mut self, second: i64) -> &mut Window {
        self.windows.entry(second - second % WINDOW_SECONDS[self.coarseness]).or_default()
    }

    fn coarsen(&mut self, coarseness: usize) {
        if coarseness > self.coarseness {
            self.coarseness = coarseness;
            for (second, window) in std::mem::take(&mut self.windows) {
                self.window(second).merge(&window);
            }
        }
    }
}

impl Window {
    fn merge(&mut self, other: &Self) {
        self.timings.merge(&other.timings);
        self.count = self.count.saturating_add(other.count);
        self.sum += other.sum;
        self.max = self.max.max(other.max);
    }

    fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }
}
