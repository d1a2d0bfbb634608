//! Files that are not read, but can be told apart, so that their refusal can say what to do.

const OUT_OF_SCOPE: &str =
    "general microbenchmark and HTTP load tools are out of scope, so save its figures as a table";

/// Texts that such a file has all of, what it is, and what to do.
const KNOWN: [(&[&str], &str, &str); 15] = [
    (&["(g=0): rw="], "fio's text", "run fio with --output-format=json"),
    (&["Run status group 0"], "fio's text", "run fio with --output-format=json"),
    (
        &["ALL STATS", "Ops/sec", "Hits/sec"],
        "memtier_benchmark's text",
        "run it with --json-out-file=FILE",
    ),
    (&["Linux ", " CPU)"], "the text of sar or iostat", "give the output of `sadf -d FILE`"),
    (&["\"sysstat\"", "\"hosts\""], "sadf's JSON", "run sadf with -d"),
    (
        &["\"resultType\"", "\"result\""],
        "an answer from Prometheus",
        "use `patchwatch import prometheus`",
    ),
    (&["Thread Stats", "Req/Sec"], "the output of wrk or wrk2", OUT_OF_SCOPE),
    (&["Benchmark", " ns/op"], "the output of Go's benchmarks", OUT_OF_SCOPE),
    (&["\"jmhVersion\""], "JMH's output", OUT_OF_SCOPE),
    (&["# JMH version"], "JMH's output", OUT_OF_SCOPE),
    (&["\"mhz_per_cpu\""], "Google Benchmark's output", OUT_OF_SCOPE),
    (&["\"machine_info\"", "\"benchmarks\""], "pytest-benchmark's output", OUT_OF_SCOPE),
    (&["\"HostEnvironmentInfo\""], "BenchmarkDotNet's output", OUT_OF_SCOPE),
    (&["\"results\"", "\"command\"", "\"times\""], "hyperfine's output", OUT_OF_SCOPE),
    (&["\"point_estimate\"", "\"confidence_interval\""], "Criterion's output", OUT_OF_SCOPE),
];

/// What a file that starts with `head` is, and what to do about it.
pub(crate) fn recognise(head: &str) -> Option<String> {
    let found = KNOWN.iter().find(|(marks, ..)| marks.iter().all(|mark| head.contains(mark)));
    found.map(|(_, what, remedy)| format!("it looks like {what}; {remedy}"))
}
