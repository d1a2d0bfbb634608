//! What the usual column names mean.

use crate::Role;

/// Each role's names, most telling first.
const NAMES: [(Role, &str); 12] = [
    (
        Role::Time,
        "time timestamp datetime date_time date ts time_stamp started_at start_time run_date day when epoch unix_time time_utc timestamp_utc date_utc",
    ),
    (
        Role::Value,
        "value latency duration runtime run_time elapsed response_time result score throughput tps qps rps iops ops_per_sec ops_per_second ops_sec ops_s",
    ),
    (Role::Host, "host hostname host_name node server machine instance instance_id vm"),
    (
        Role::InstanceType,
        "instance_type instancetype machine_type vm_size vm_type node_type instance_class sku",
    ),
    (
        Role::Workload,
        "workload query benchmark test test_case testcase test_name query_name scenario",
    ),
    (Role::Version, "version"),
    (Role::Patch, "patch patch_level patchlevel kernel kernel_version kernel_release patched"),
    (Role::Load, "load requests_per_second requests_per_sec request_rate rps qps"),
    (Role::Metric, "metric metric_name"),
    (Role::Unit, "unit units"),
    (Role::Run, "run run_id iteration trial repeat"),
    (
        Role::Ignored,
        "commit commit_id commit_hash git_commit git_sha sha hash revision rev build build_id id job_id index row unnamed_0 note notes comment comments remark remarks url link author",
    ),
];

/// Columns of numbers that say how a benchmark was run, or how much it did, and measure nothing.
const SETTINGS: &str = "threads clients connections concurrency workers jobs cores cpus vcpus nodes \
    shards batch batch_size iodepth depth scale size complexity users vusers virtual_users warehouses \
    tables table_size pipeline";
const COUNTERS: &str =
    "count samples operations n no nr seq sequence port pid pr year month week second";

/// "Instance Type", "instance-type" and "instanceType" all become `instance_type`.
pub(super) fn normalise(name: &str) -> String {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if previous.is_lowercase() && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
        previous = letter;
    }
    let words = spaced.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// The first role that a header suggests.
pub(super) fn role(header: &str) -> Option<Role> {
    let spellings = [normalise(header), split_unit(header).0];
    let is_named = |names: &str| names.split(' ').any(|known| spellings.iter().any(|s| s == known));
    NAMES.iter().find(|(_, names)| is_named(names)).map(|(role, _)| *role)
}

/// How well a header names a role: lower is better.
pub(super) fn rank(header: &str, role: Role) -> Option<usize> {
    let (_, names) = NAMES.iter().find(|(other, _)| *other == role)?;
    let find = |name: &str| names.split(' ').position(|known| known == name);
    // `time_ms` beside `timestamp` is a duration, so a name with a unit ranks below all others.
    let with_unit = || Some(names.len() + find(&split_unit(header).0)?);
    find(&normalise(header)).or_else(with_unit)
}

/// "Latency (ms)" is the metric `latency` in `ms`.
pub(super) fn split_unit(header: &str) -> (String, Option<&'static str>) {
    let name = normalise(header);
    if let Some((metric, suffix)) = name.rsplit_once('_')
        && !is_per_second(header)
        && let Some(unit) = match suffix {
            "pct" | "percent" => Some("%"),
            _ => crate::number::time_unit(suffix).map(|(usual, _)| usual),
        }
    {
        return (metric.to_owned(), Some(unit));
    }
    (name, None)
}

pub(super) fn is_setting(header: &str) -> bool {
    SETTINGS.split(' ').any(|name| name == normalise(header).trim_start_matches("num_"))
}

/// Whether a column of numbers counts or identifies rows.
pub(super) fn is_bookkeeping(header: &str) -> bool {
    let name = normalise(header);
    COUNTERS.split(' ').any(|counter| counter == name)
        || ["_id", "_no", "_number", "_at", "timestamp", "_version"]
            .iter()
            .any(|end| name.ends_with(end))
}

/// Whether two names differ only in case, spacing or a unit.
pub fn is_same_metric(one: &str, other: &str) -> bool {
    normalise(one) == normalise(other) || split_unit(one).0 == split_unit(other).0
}

/// Whether a metric's name, with any unit, says that it counts work done, so that more is better.
pub fn is_rate(metric: &str) -> bool {
    direction(metric) == Some(true)
}

/// Whether more is better, if a metric's name with any unit says.
pub(super) fn direction(metric: &str) -> Option<bool> {
    const RATES: &str = "throughput goodput bandwidth tps qps rps iops eps tpm tpmc nopm qpm qph qphh opm kops mops mbps gbps";
    const WORK: &str = "op ops operations req reqs requests queries transactions txn txns tx rows calls commits commit \
                        events records rec docs inserts updates reads writes rd wr io evt messages msg msgs \
                        b bytes kb mb gb kib mib gib mbit gbit";
    const TROUBLE: [&str; 9] =
        ["err", "fail", "timeout", "drop", "retr", "slow", "deadlock", "abort", "miss"];
    const COSTS: &str = "latency lat duration runtime elapsed time delay lag wait await rtt ns us ms sec seconds s \
                         cycles cpu busy utilization utilisation cswch p50 p75 p90 p95 p99 p999";
    // Both spellings, since `MiB` would be split as camel case.
    let name = format!("{}_{}", normalise(metric), normalise(&metric.to_lowercase()));
    let has = |words: &str| {
        name.split('_').any(|word| words.split_whitespace().any(|known| known == word))
    };
    if name.split('_').any(|word| TROUBLE.iter().any(|bad| word.starts_with(bad))) {
        Some(false)
    } else if has(RATES) && has("latency lat duration delay rtt ms") {
        // Either may be the condition under which the other was measured.
        None
    } else if has(RATES) || is_per_time(metric) && has(WORK) {
        Some(true)
    } else {
        (has(COSTS) && !is_per_time(metric) && !has("idle")).then_some(false)
    }
}

fn is_per_time(text: &str) -> bool {
    let name = normalise(&text.replace('/', " per "));
    is_per_second(text)
        || ["_per_m", "_per_min", "_per_minute", "_per_hour"].iter().any(|end| name.ends_with(end))
}

/// Whether a name is that of a total which usually only grows.
pub(super) fn sounds_cumulative(metric: &str) -> bool {
    let name = normalise(metric);
    name.split('_')
        .any(|word| ["total", "calls", "xact", "blks", "tup", "cumulative"].contains(&word))
}

fn is_per_second(text: &str) -> bool {
    let name = normalise(&text.replace('/', " per "));
    let ends = ["_per_s", "_per_sec", "_per_second", "ops_s", "ops_sec"];
    ends.iter().any(|end| name.ends_with(end) || name.contains(&format!("{end}_")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_per_second_is_a_rate_and_no_duration() {
        for header in [
            "MB/s",
            "req/s",
            "Transactions/sec",
            "Read (MiB / s)",
            "ops_per_sec",
            "NOPM",
            "tpmC",
            "queries/min",
        ] {
            assert_eq!((is_rate(header), split_unit(header).1), (true, None), "{header}");
        }
        for header in [
            "errors/s",
            "failed requests/s",
            "Latency (s)",
            "us/request",
            "reads_s",
            "p99 at 10k QPS (ms)",
        ] {
            assert!(!is_rate(header), "{header}");
        }
    }
}
