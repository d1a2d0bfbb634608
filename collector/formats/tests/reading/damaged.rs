//! Every parser, fed damaged copies of its own format and of the others.

use std::sync::LazyLock;

use patchwatch_formats::{Format, Grain, ReadOptions, read};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::samples::*;
use crate::{dated, fixture, output};

static FILES: LazyLock<Vec<(Format, String)>> = LazyLock::new(|| {
    let head = |name| fixture(name).split_inclusive('\n').take(8).collect::<String>();
    vec![
        (Format::Csv, WIDE.into()),
        (Format::JsonLines, JSON_LINES.into()),
        (Format::Ycsb, fixture("ycsb-0.17-hdr-intended.stderr.txt")),
        (Format::Ycsb, fixture("ycsb-0.17-hdr-intended.txt")),
        (Format::Ycsb, fixture("ycsb-0.17-timeseries.txt")),
        (Format::Arangobench, ARANGOBENCH.into()),
        (Format::Arangobench, ARANGOBENCH_REPORT.into()),
        (Format::Asbench, ASBENCH_HISTOGRAM.into()),
        (Format::Asbench, ASBENCH_PRINTED.into()),
        (Format::Pgbench, head("pgbench-rate-skipped.log")),
        (Format::Pgbench, fixture("pgbench-aggregate.log")),
        (
            Format::Pgbench,
            PGBENCH_PROGRESS.to_owned() + &fixture("pgbench-rate-skipped.summary.txt"),
        ),
        (Format::Fio, fixture("fio-3.33-jsonplus.json")),
        (Format::Spark, SPARK.into()),
        (Format::Spark, SPARK_SUMMARY.into()),
        (Format::HdrLog, fixture("ycsb-0.17-READ.hlog")),
        (Format::HdrLog, HISTOSTAT.into()),
        (Format::Sysbench, SYSBENCH.into()),
        (Format::RedisBenchmark, REDIS_TEXT.into()),
        (Format::RedisBenchmark, REDIS_CSV.into()),
        (Format::Memtier, MEMTIER.into()),
        (Format::Hammerdb, HAMMERDB.into()),
        (Format::Hammerdb, HAMMERDB_COUNTER.into()),
        (Format::Sadf, SADF.into()),
        (Format::Cloudwatch, CLOUDWATCH_DATA.into()),
        (Format::Cloudwatch, CLOUDWATCH_STATISTICS.into()),
        (Format::Csv, GRAFANA.into()),
    ]
});

const EXTREMES: [&str; 10] = [
    "0",
    "-1",
    "",
    "NaN",
    "1e308",
    "1e-320",
    "4294967295",
    "99999999999",
    "9223372036854775807",
    "18446744073709551615",
];

#[derive(Clone, Debug)]
enum Damage {
    Byte(u8),
    /// Replaces a whole number.
    Number(&'static str),
    Cut,
    Drop(usize),
    Repeat(usize),
}

fn damage() -> impl Strategy<Value = Damage> {
    prop_oneof![
        any::<u8>().prop_map(Damage::Byte),
        select(b",;\"\n:.-0 []{}()=#".to_vec()).prop_map(Damage::Byte),
        select(EXTREMES.to_vec()).prop_map(Damage::Number),
        select(EXTREMES.to_vec()).prop_map(Damage::Number),
        Just(Damage::Cut),
        (1..200_usize).prop_map(Damage::Drop),
        (1..400_usize).prop_map(Damage::Repeat),
    ]
}

fn apply(bytes: &mut Vec<u8>, at: usize, damage: Damage) {
    let end = |length: usize| bytes.len().min(at + length);
    let (range, with) = match damage {
        Damage::Byte(byte) => (at..end(1), vec![byte]),
        Damage::Cut => (at..bytes.len(), Vec::new()),
        Damage::Drop(length) => (at..end(length), Vec::new()),
        Damage::Repeat(length) => (at..at, bytes[at..end(length)].to_vec()),
        Damage::Number(text) => {
            let start = at + bytes[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
            let digits = bytes[start..].iter().take_while(|b| b.is_ascii_digit() || **b == b'.');
            (start..start + digits.count(), text.into())
        }
    };
    bytes.splice(range, with);
}

#[test]
fn each_format_is_recognised_however_it_was_saved() {
    for (format, text) in &*FILES {
        let clean = output(text);
        assert_eq!(clean.files[0].format, format.name());
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<_> =
            format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.as_bytes(), &wide, &wide[2..], text.trim_end().as_bytes()] {
            assert_eq!(read("f", bytes, &dated()).unwrap(), clean);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_gives_sound_numbers_or_is_refused_in_printable_words(
        file: Index,
        edits in prop::collection::vec((any::<Index>(), damage()), 0..4),
        other in select(Format::ALL.to_vec()),
        grain in select(vec![Grain::Intervals, Grain::Runs, Grain::Undated]),
    ) {
        let (own, text) = file.get(&FILES);
        let mut bytes = text.clone().into_bytes();
        for (at, damage) in edits {
            let at = at.index(bytes.len() + 1);
            apply(&mut bytes, at, damage);
        }
        for format in [None, Some(*own), Some(other)] {
            match read("f", &bytes, &ReadOptions { format, grain, ..dated() }) {
                Ok(table) => {
                    let rows = table.series.iter().flat_map(|series| &series.rows);
                    let results = table.results.iter().map(|result| result.value);
                    let values: Vec<_> = rows.map(|row| row.value).chain(results).collect();
                    prop_assert!(!values.is_empty());
                    prop_assert!(values.iter().all(|value| value.is_finite() && *value >= 0.0));
                }
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            }
        }
    }
}
