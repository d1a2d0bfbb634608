//! `--once`: one interval as JSON, with the wire's sums turned into rates and percentiles.

use std::io::Write;

use anyhow::Context;
use patchwatch_proto::{Count, Cpu, Database, Histogram, Host, Report, Stream, Syscalls};
use serde_json::{Value, json};

use crate::config::AgentConfig;
use crate::metrics::AgentMetrics;
use crate::reporter::Reporter;
use crate::sys::signals::Signals;

pub(crate) fn run(config: &AgentConfig, signals: &Signals) -> anyhow::Result<()> {
    let mut reporter = Reporter::start(config, &AgentMetrics::new()?)?;
    reporter.wait(signals);
    let view = view(reporter.report())?;
    writeln!(std::io::stdout(), "{view:#}").context("cannot print the report")
}

fn view(report: Report) -> anyhow::Result<Value> {
    let time = serde_json::to_value(&report)?["time"].take();
    let all = report.measurements.unwrap_or_default();
    Ok(json!({
        "time": time,
        "millis": all.millis,
        "host": host(report.host.unwrap_or_default()),
        "cpus": all.cpus.iter().map(cpu).collect::<Vec<_>>(),
        "context_switches": all.context_switches.map(rate),
        "interrupts": all.interrupts.map(rate),
        "syscalls": all.syscalls.and_then(syscalls),
        "databases": all.databases.iter().map(database).collect::<Vec<_>>(),
        "streams": all.streams.iter().map(stream).collect::<Vec<_>>(),
        "disks": all.disks,
        "network": all.network,
        "pressure": all.pressure,
        "oom_kills": all.oom_kills,
        "memory": all.memory,
        "tcp": all.tcp,
        "kernel_faults": all.kernel_faults,
        "faulting_functions": all.faulting_functions,
        "canaries": all.canaries,
        "profile": report.profile.map(|profile| json!({
            "user_samples": profile.user,
            "kernel_samples": profile.kernel,
            "functions": profile.functions,
        })),
        "counter_resets": all.counter_resets,
        "dropped": all.dropped,
    }))
}

fn host(host: Host) -> Value {
    let print = host.fingerprint.unwrap_or_default();
    json!({
        "name": host.name,
        "instance_type": host.instance_type,
        "labels": host.labels,
        "kernel": print.kernel,
        "kernel_build": print.kernel_build,
        "live_patches": print.live_patch_names(),
        "microcode": print.microcode,
        "pti": print.pti,
        "mitigations": print.mitigation_states(),
        "boot_options": print.boot_options,
        "database_flags": print.database_flags,
        "context": host.context,
        "unavailable": host.unavailable,
    })
}

fn cpu(cpu: &Cpu) -> Value {
    let mut view = cpu.shares().map_or(json!({}), |shares| json!(shares));
    view["cpu"] = json!(cpu.cpu);
    view["network_softirqs"] = json!(cpu.network_softirqs);
    view["busiest_second_pct"] = json!(cpu.busiest_second_pct);
    view
}

fn rate(count: Count) -> Value {
    json!({
        "count": count.count,
        "per_second": count.per_second(),
        "estimated": count.standard_error.is_some(),
        "standard_error": count.standard_error,
    })
}

fn syscalls(syscalls: Syscalls) -> Option<Value> {
    let mut view = rate(syscalls.total?);
    view["classes"] = json!(syscalls.classes);
    Some(view)
}

fn database(database: &Database) -> Value {
    let requests = database.requests.and_then(|count| count.per_second()).filter(|&n| n > 0.0);
    let per_request = |count: Option<Count>| Some(count?.per_second()? / requests?);
    json!({
        "name": database.name,
        "restarts": database.restarts,
        "replicating": database.replicating,
        "replication_lag_ms": database.replication_lag_ms,
        "cpu_us": database.cpu_us.map(rate),
        "requests": database.requests.map(rate),
        "syscalls": database.syscalls.and_then(syscalls),
        "cpu_us_per_request": per_request(database.cpu_us),
        "syscalls_per_request": per_request(database.syscalls.and_then(|calls| calls.total)),
    })
}

fn stream(stream: &Stream) -> Value {
    let histogram = Histogram::decode(&stream.histogram).unwrap_or_default();
    json!({
        "name": stream.name,
        "source": stream.source,
        "tags": stream.tags,
        "about": stream.about,
        "count": histogram.count(),
        "estimated": stream.standard_error.is_some(),
        "p50_us": histogram.quantile_us(0.5),
        "p99_us": histogram.quantile_us(0.99),
        "max_us": histogram.quantile_us(1.0),
        "errors": stream.errors,
        "timeouts": stream.timeouts,
        "mean_us": stream.sum_us.filter(|_| histogram.count() > 0).map(|sum| sum / histogram.count() as f64),
        "set_aside": stream.set_aside,
    })
}
