//! Other projects' result files, which lie in `../shared` and may not be kept here.
//!
//! The expected figures are those that each program printed, or that its own tests expect.

use std::io::Write;
use std::path::Path;

use patchwatch_formats::{ReadOptions, read};

use crate::{dated, has_figures, run};

/// A file, one of its runs, that run's count, and some of its figures.
type Known = (&'static str, &'static str, Option<u64>, &'static [(&'static str, f64)]);

const P50: &str = "latency_p50";
const P99: &str = "latency_p99";
const P999: &str = "latency_p99.9";
const MAX: &str = "latency_max";
const MEAN: &str = "latency_mean";
const RATE: &str = "throughput";

#[rustfmt::skip]
const RUNS: [Known; 22] = [
    ("hlog/jHiccup-2.0.1.logV0.hlog", "the run", Some(61_256), &[(MAX, 1_577_058.303)]),
    ("hlog/jHiccup-2.0.6.logV1.hlog", "the run", Some(65_964), &[(MAX, 1_895_825.407)]),
    ("hlog/jHiccup-2.0.7S.logV2.hlog", "the run", Some(48_761), &[(MAX, 1_803_550.719)]),
    ("hlog/ycsb.logV1.hlog", "READ", Some(300_056), &[(P999, 1_214_463.0), (MAX, 1_546_239.0)]),
    ("hlog/tagged-Log.logV2.hlog", "A", Some(16_145), &[]),
    ("hlog/tagged-Log.logV2.hlog", "the run", Some(16_145), &[]),
    ("ycsb/histogram-0.1.txt", "workloada UPDATE", Some(2_468_054), &[(P99, 7000.0), (MEAN, 2_218.851_339_557)]),
    ("ycsb/status-lines-and-summary.txt", "READ", Some(16_699), &[(P99, 10_215.0), (MAX, 222_207.0)]),
    ("aerospike/asbench-stdout.txt", "read", Some(423_901), &[(P50, 718.0), (P99, 2031.0)]),
    ("aerospike/asbench-histogram.txt", "write", Some(216_811), &[]),
    ("aerospike/asbench-histogram.txt", "read", Some(217_655), &[]),
    ("fio/fio-2.1.4.json", "random_read_test_parallel read", None, &[(P50, 199_680.0), (P99, 209_920.0), (RATE, 323.0)]),
    ("fio/fio-2.17.json", "rand_16k_write_100%-io-depth-1-num-jobs-2 write", Some(24_580), &[(P50, 548.0), (P99, 2384.0)]),
    ("fio/fio-3.1.json", "random-read read", Some(396_851), &[(P50, 134.144), (P99, 142.336)]),
    ("pgbench/old-summary.txt", "TPC-B (sort of)", Some(77), &[(MEAN, 1_108_418.0), (RATE, 13.062_579)]),
    ("pgbench/old-progress.txt", "the run", None, &[(RATE, 12.2)]),
    ("otava/histostat.csv", "initialize.result", Some(102934), &[]),
    ("spark/1t-full-k8s.csv", "q11-v2.4", None, &[("runtime", 346.0)]),
    ("spark/1t-full-yarn.csv", "q23b-v2.4", None, &[("runtime", 1078.0)]),
    ("spark/r6g.12xlarge-TPCDS-1T.csv", "q1-v2.4", None, &[("runtime", 6.235_193_135)]),
    ("spark/r7g.12xlarge-TPCDS-1T.csv", "q1-v2.4", None, &[("runtime", 5.334_220_398)]),
    ("spark/r8g.12xlarge-TPCDS-1T.csv", "q1-v2.4", None, &[("runtime", 5.434_070_471)]),
];

/// Files with how many series they give, and the most points in one. An empty interval gives no point.
const SHAPES: [(&str, usize, usize); 9] = [
    ("hlog/jHiccup-2.0.1.logV0.hlog", 4, 81),
    ("hlog/jHiccup-2.0.6.logV1.hlog", 4, 88),
    ("hlog/jHiccup-2.0.7S.logV2.hlog", 4, 62),
    ("hlog/ycsb.logV1.hlog", 4, 601),
    ("spark/1t-full-k8s.csv", 104, 1),
    ("otava/sample.csv", 2, 10),
    ("otava/sample-semicolons.csv", 2, 10),
    ("otava/sample-unix-time.csv", 2, 10),
    ("otava/sample_multi_branch.csv", 6, 4),
];

/// HdrHistogram's tests pour these two-digit logs into a three-digit histogram, and so expect a
/// value near the bottom of the bucket. At the logs' own precision it is the top.
const JHICCUP_P999: [(&str, f64); 3] = [
    ("hlog/jHiccup-2.0.1.logV0.hlog", 1_510_998.015),
    ("hlog/jHiccup-2.0.6.logV1.hlog", 1_829_765.119),
    ("hlog/jHiccup-2.0.7S.logV2.hlog", 1_745_879.039),
];

const REFUSED: [(&str, &str); 3] = [
    ("ycsb/aborted-no-summary.txt", "did not finish"),
    ("ycsb/mostly-errors.txt", "96 of 100 operations failed"),
    ("aerospike/asinfo-latencies.txt", "no date, count or percentile"),
];

#[test]
fn published_files_give_their_programs_figures_or_a_reason() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/formats");
    if !folder.is_dir() {
        let why = format!("the published result files are not in {folder:?}");
        assert!(std::env::var_os("CI").is_none(), "this test must run in CI, but {why}");
        // The test harness would hide what `eprintln!` prints in a test that passes.
        return writeln!(std::io::stderr(), "\nNOT RUN: {why}").unwrap();
    }
    let table = |name: &str, options: &ReadOptions| {
        read(name, &std::fs::read(folder.join(name)).unwrap(), options)
    };
    for (file, name, count, figures) in RUNS {
        let table = table(file, &dated()).unwrap();
        assert_eq!(run(&table, name).count, count, "{file}");
        has_figures(run(&table, name), 1e-9, figures);
    }
    for (file, series, points) in SHAPES {
        let all = table(file, &dated()).unwrap().series;
        let most = all.iter().map(|series| series.rows.len()).max();
        assert_eq!((all.len(), most), (series, Some(points)), "{file}");
    }
    for (file, expected) in JHICCUP_P999 {
        const BUCKET_MICROS: f64 = 8388.608;
        let found = table(file, &dated()).unwrap().runs[0].figures[P999];
        assert!((0.0..BUCKET_MICROS).contains(&(found - expected)), "{file}: {found}");
    }
    for (file, reason) in REFUSED {
        let error = table(file, &ReadOptions::default()).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
