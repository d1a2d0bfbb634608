//! The formats that can be read, and how each is recognised by its content.

use std::str::FromStr;

use crate::benchmarks::{arangobench, asbench, fio, hlog, pgbench, spark, ycsb};
use crate::json;

/// A kind of result file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    JsonLines,
    Ycsb,
    Arangobench,
    Asbench,
    Pgbench,
    Fio,
    Spark,
    HdrLog,
}

impl Format {
    pub const ALL: [Self; 9] = [
        Self::Csv,
        Self::JsonLines,
        Self::Ycsb,
        Self::Arangobench,
        Self::Asbench,
        Self::Pgbench,
        Self::Fio,
        Self::Spark,
        Self::HdrLog,
    ];

    /// The name that `--format` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::JsonLines => "jsonl",
            Self::Ycsb => "ycsb",
            Self::Arangobench => "arangobench",
            Self::Asbench => "asbench",
            Self::Pgbench => "pgbench",
            Self::Fio => "fio",
            Self::Spark => "spark",
            Self::HdrLog => "hlog",
        }
    }

    /// The format of a file that starts with `head`. What nothing else claims is CSV.
    pub(crate) fn of(head: &str) -> Self {
        let filler = head.split_inclusive('\n').take_while(|line| json::is_filler(line));
        let first = head[filler.map(str::len).sum::<usize>()..].trim_start();
        let is_array =
            first.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
        if first.starts_with('{') || is_array {
            return match () {
                () if fio::is_report(head) => Self::Fio,
                () if arangobench::is_report(head) => Self::Arangobench,
                () if spark::is_results(head) => Self::Spark,
                () => Self::JsonLines,
            };
        }
        if pgbench::is_log(head) {
            return Self::Pgbench;
        }
        if spark::is_summary(head) {
            return Self::Spark;
        }
        // These programs' lines may come after any amount of other output.
        let claim = |line: &str| match line.trim() {
            line if hlog::claims(line) => Some(Self::HdrLog),
            line if ycsb::claims(line) => Some(Self::Ycsb),
            line if arangobench::claims(line) => Some(Self::Arangobench),
            line if asbench::claims(line) => Some(Self::Asbench),
            line if pgbench::claims(line) => Some(Self::Pgbench),
            line if line.starts_with(fio::VERSION_KEY) => Some(Self::Fio),
            _ => None,
        };
        let has_words = |line: &&str| line.bytes().any(|byte| byte.is_ascii_alphabetic());
        head.lines().filter(has_words).find_map(claim).unwrap_or(Self::Csv)
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = match &*text.to_ascii_lowercase() {
            "tsv" | "otava" => "csv".to_owned(),
            "json" | "ndjson" => "jsonl".to_owned(),
            "hdr" | "hdrhistogram" => "hlog".to_owned(),
            "spark-sql-perf" => "spark".to_owned(),
            name => name.to_owned(),
        };
        let known = Self::ALL.into_iter().find(|format| format.name() == name);
        known.ok_or_else(|| format!("the formats are {}", Self::ALL.map(Self::name).join(", ")))
    }
}
