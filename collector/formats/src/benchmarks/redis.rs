//! What redis-benchmark and valkey-benchmark print: in full, with `-q`, and with `--csv`.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, LATENCY_P50, LATENCY_P99, THROUGHPUT, label};

use super::{Output, between};
use crate::Run;
use crate::error::{ParseError, excerpt};
use crate::number::printed;
use crate::run::LATENCY_MAX;
use crate::text::Text;

const CSV_HEADER: &str = r#""test","rps","avg_latency_ms","min_latency_ms","p50_latency_ms","p95_latency_ms","p99_latency_ms","max_latency_ms""#;
const RATE: &str = " requests per second";
/// The columns of the CSV and of the text's summary, in milliseconds.
const LATENCIES: [&str; 6] =
    [LATENCY_MEAN, "latency_min", LATENCY_P50, "latency_p95", LATENCY_P99, LATENCY_MAX];

pub(crate) fn claims(line: &str) -> bool {
    line == CSV_HEADER || line.contains(" requests completed in ") || quiet_row(line).is_some()
}

/// Before 6.2 its CSV has no header.
pub(crate) fn is_bare_csv(head: &str) -> bool {
    let mut rows = head
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with("WARNING"))
        .peekable();
    let is_command = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic());
    rows.peek().is_some()
        && rows.all(|line| {
            csv_row(line).is_some_and(|(name, figures)| is_command(name) && figures.len() == 1)
        })
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let mut tests = Tests {
        output: Output::new("redis-benchmark printed no result; look in the file for its error"),
        ..Tests::default()
    };
    text.lines(|number, line| {
        tests
            .take(line)
            .ok_or_else(|| ParseError::bad_line(number, line, "a whole line of redis-benchmark's"))
    })?;
    Ok(tests.output)
}

#[derive(Default)]
struct Tests {
    output: Output,
    /// How often each test has come, and so which execution its next result belongs to.
    seen: BTreeMap<String, usize>,
    /// The next line is the row of the latency summary.
    awaits_latencies: bool,
}

impl Tests {
    fn take(&mut self, line: &str) -> Option<()> {
        if line.starts_with('"') && line != CSV_HEADER {
            let (name, figures) = csv_row(line)
                .filter(|(_, figures)| [1, 1 + LATENCIES.len()].contains(&figures.len()))?;
            self.begin(name).set(THROUGHPUT, figures[0]);
            self.set_latencies(&figures[1..])?;
        } else if let Some(name) =
            line.strip_prefix("======").and_then(|rest| rest.strip_suffix("======"))
        {
            self.begin(name.trim());
        } else if let Some((name, rate)) = quiet_row(line) {
            let run = self.begin(name);
            run.set(THROUGHPUT, rate);
            run.set(
                LATENCY_P50,
                between(line, "p50=", " msec").and_then(printed).map(|ms| ms * 1e3),
            );
        } else if line.starts_with("Error") || line.starts_with("ERROR") && !line.contains("CONFIG")
        {
            self.output.note(&format!("it says {:?}", excerpt(line)));
        } else if std::mem::replace(&mut self.awaits_latencies, line.starts_with("avg ")) {
            let figures: Vec<_> = line.split_whitespace().map(printed).collect::<Option<_>>()?;
            self.set_latencies(Some(&figures).filter(|figures| figures.len() == LATENCIES.len())?)?;
        } else if let Some(run) = self.output.runs.last_mut() {
            if let Some(rate) = line.strip_suffix(RATE) {
                run.set(THROUGHPUT, printed(rate.trim_start_matches("throughput summary:"))?);
            } else if let Some((count, _)) = line.split_once(" requests completed in ") {
                run.count = Some(count.parse().ok()?);
            }
            run.label("clients", line.strip_suffix(" parallel clients").map(str::to_owned));
            run.label("payload", line.strip_suffix(" bytes payload").map(str::to_owned));
            run.setting("keep_alive", line.strip_prefix("keep alive:"), "1");
            run.setting(
                "appendonly",
                line.strip_prefix("host configuration \"appendonly\":"),
                "no",
            );
            run.setting("threads", line.strip_prefix("threads:"), "");
            if line.contains("% <= ") && !line.contains("cumulative count") {
                self.output
                    .note("before 6.2 it prints no mean or percentile, so only its rate is judged");
            }
        }
        Some(())
    }

    fn begin(&mut self, name: &str) -> &mut Run {
        let execution = *self.seen.entry(name.into()).and_modify(|count| *count += 1).or_default();
        let mut run = Run { execution, ..Run::of_stream(None) };
        run.label(label::WORKLOAD, name.to_owned());
        self.output.rows += 1;
        self.output.runs.push_mut(run)
    }

    fn set_latencies(&mut self, millis: &[f64]) -> Option<()> {
        let run = self.output.runs.last_mut()?;
        LATENCIES.iter().zip(millis).for_each(|(name, millis)| run.set(name, millis * 1e3));
        Some(())
    }
}

/// `GET: 52631.58 requests per second, p50=0.535 msec`
fn quiet_row(line: &str) -> Option<(&str, f64)> {
    let (name, rate) = line.split_once(RATE)?.0.rsplit_once(": ")?;
    Some((name, printed(rate)?)).filter(|_| name != "throughput summary")
}

/// A command may hold quotes of its own, which the program does not escape.
fn csv_row(line: &str) -> Option<(&str, Vec<f64>)> {
    let (mut rest, mut figures) = (line.trim().strip_prefix('"')?.strip_suffix('"')?, Vec::new());
    while let Some((earlier, figure)) =
        rest.rsplit_once("\",\"").and_then(|(earlier, cell)| Some((earlier, printed(cell)?)))
    {
        figures.push(figure);
        rest = earlier;
    }
    figures.reverse();
    Some((rest, figures))
}
