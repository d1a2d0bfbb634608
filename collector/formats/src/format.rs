//! The formats that can be read, and how each is recognised by its content.

use std::str::FromStr;

use crate::benchmarks::{
    arangobench, asbench, fio, hammerdb, hlog, memtier, pgbench, redis, spark, sysbench, ycsb,
};
use crate::delimited::{cloudwatch, sadf};
use crate::json;

/// A kind of result file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    Csv,
    #[strum(serialize = "jsonl")]
    JsonLines,
    Ycsb,
    Arangobench,
    Asbench,
    Pgbench,
    Sysbench,
    RedisBenchmark,
    Memtier,
    Hammerdb,
    Fio,
    Spark,
    #[strum(serialize = "hlog")]
    HdrLog,
    Sadf,
    Cloudwatch,
}

impl Format {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The name that `--format` takes.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(crate) fn all_names() -> String {
        Vec::from_iter(Self::ALL.iter().map(|format| format.name())).join(", ")
    }

    /// The format of a file that starts with `head`. What nothing else claims may be a table.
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
                () if memtier::is_report(head) => Self::Memtier,
                () if cloudwatch::is_reply(head) => Self::Cloudwatch,
                () => Self::JsonLines,
            };
        }
        if pgbench::is_log(head) {
            return Self::Pgbench;
        }
        if spark::is_summary(head) {
            return Self::Spark;
        }
        if redis::is_bare_csv(head) {
            return Self::RedisBenchmark;
        }
        // These programs' lines may come after any amount of other output.
        let claim = |line: &str| match line.trim() {
            line if hlog::claims(line) => Some(Self::HdrLog),
            line if ycsb::claims(line) => Some(Self::Ycsb),
            line if arangobench::claims(line) => Some(Self::Arangobench),
            line if asbench::claims(line) => Some(Self::Asbench),
            line if pgbench::claims(line) => Some(Self::Pgbench),
            line if sysbench::claims(line) => Some(Self::Sysbench),
            line if redis::claims(line) => Some(Self::RedisBenchmark),
            line if hammerdb::claims(line) => Some(Self::Hammerdb),
            line if sadf::claims(line) => Some(Self::Sadf),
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
            "valkey-benchmark" => "redis-benchmark".to_owned(),
            "memtier_benchmark" => "memtier".to_owned(),
            "grafana" => "csv".to_owned(),
            name => name.to_owned(),
        };
        let known = Self::ALL.iter().copied().find(|format| format.name() == name);
        known.ok_or_else(|| format!("the formats are {}", Self::all_names()))
    }
}
