//! Tables for a spreadsheet, in which users' text stays text.

use std::collections::BTreeMap;
use std::fmt::Display;

use chrono::{DateTime, SecondsFormat, Utc};
use patchwatch_analysis::{Impact, PartKind};
use patchwatch_service::Labels;
use patchwatch_service::fleet::HostStatus;
use patchwatch_service::measurements::SeriesView;
use patchwatch_service::rollouts::{History, Rollout, RolloutLine};

use super::{history_words, words};

/// `subject` is the name of the host or the instance type, in a column called `kind`.
pub(crate) fn series((kind, subject): (&str, &str), all: &[SeriesView]) -> csv::Result<Vec<u8>> {
    let header = [
        "time",
        kind,
        "metric",
        "stream",
        "source",
        "tags",
        "about",
        "unit",
        "step_seconds",
        "value",
    ];
    let rows = all.iter().flat_map(|series| {
        let stream = series.stream.as_ref();
        series.points.iter().map(move |point| {
            [
                time(point.time),
                text(subject),
                text(series.metric),
                optional(stream.map(|one| &one.name)),
                optional(stream.map(|one| &one.source)),
                stream.map(|one| pairs(&one.tags)).unwrap_or_default(),
                optional(stream.and_then(|one| one.about.as_ref())),
                text(series.unit),
                series.step_seconds.to_string(),
                point.value.to_string(),
            ]
        })
    });
    table(header, rows)
}

pub(crate) fn hosts(all: &[HostStatus]) -> csv::Result<Vec<u8>> {
    let header = [
        "host",
        "instance_type",
        "state",
        "agentless",
        "kernel",
        "live_patches",
        "microcode",
        "pti",
        "exposed_to",
        "exposure_unknown",
        "labels",
        "first_seen",
        "last_seen",
    ];
    let row = |host: &HostStatus| {
        let (exposed, unknown) = words::flaws(host);
        [
            text(&host.name),
            optional(host.instance_type.as_ref()),
            host.state.to_string(),
            host.agentless.to_string(),
            optional(host.kernel.as_ref()),
            optional(host.live_patches.as_ref().map(|names| names.join(" ")).as_ref()),
            optional(host.microcode.as_ref()),
            figure(host.pti),
            text(&exposed.join(" ")),
            if host.mitigations.is_empty() { "all".into() } else { text(&unknown.join(" ")) },
            pairs(&host.labels),
            time(host.first_seen),
            time(host.last_seen),
        ]
    };
    table(header, all.iter().map(row))
}

/// One row for each metric of each cohort. The headline's comes first.
pub(crate) fn verdicts(rollout: &Rollout) -> csv::Result<Vec<u8>> {
    let header = [
        "rollout",
        "cohort",
        "headline",
        "metric",
        "stream",
        "role",
        "verdict",
        "change_pct",
        "low_pct",
        "high_pct",
        "before",
        "after",
        "unit",
        "simulated",
    ];
    let rows = rollout.impacts.iter().flat_map(|impact| {
        let others = impact.breakdown.iter().filter(|part| part.kind == PartKind::Metric).skip(1);
        [impact.headline()].into_iter().chain(others.cloned()).enumerate().map(|(place, part)| {
            [
                text(&rollout.name),
                text(&words::cohort(&impact.cohort)),
                (place == 0).to_string(),
                text(&part.metric),
                optional(part.stream.as_ref()),
                optional(part.role.as_ref()),
                part.verdict.as_str().into(),
                figure(part.change_pct),
                figure(part.interval_pct.map(|[low, _]| low)),
                figure(part.interval_pct.map(|[_, high]| high)),
                figure(part.before),
                figure(part.after),
                optional(part.unit.as_ref()),
                rollout.simulated.to_string(),
            ]
        })
    });
    table(header, rows)
}

/// One row for each cohort of each rollout, with its instance type's totals up to that rollout.
pub(crate) fn history(history: &History) -> csv::Result<Vec<u8>> {
    let header = [
        "rollout",
        "began",
        "state",
        "hosts_patched",
        "hosts_total",
        "cohort",
        "metric",
        "verdict",
        "change_pct",
        "low_pct",
        "high_pct",
        "cumulative_cost_pct",
        "cumulative_cpu_pct",
        "accepted",
        "simulated",
    ];
    let kinds: BTreeMap<_, _> = history
        .instance_types
        .iter()
        .map(|kind| ((kind.simulated, &kind.instance_type), &kind.steps))
        .collect();
    let row = |rollout: &RolloutLine, impact: Option<&Impact>| {
        let steps =
            impact.and_then(|impact| kinds.get(&(rollout.simulated, &impact.instance_type)));
        let so_far = steps.and_then(|steps| {
            steps
                .iter()
                .rfind(|step| (step.time, &step.rollout) <= (rollout.started_at, &rollout.id))
        });
        let interval = impact.and_then(|impact| impact.interval_pct);
        [
            text(&rollout.id),
            time(rollout.started_at),
            history_words::state(rollout).into(),
            rollout.hosts.patched.to_string(),
            rollout.hosts.total.to_string(),
            optional(impact.map(Impact::cohort_name).as_ref()),
            optional(impact.map(|impact| &impact.metric)),
            figure(impact.map(|impact| impact.verdict.as_str())),
            figure(impact.and_then(|impact| impact.change_pct)),
            figure(interval.map(|[low, _]| low)),
            figure(interval.map(|[_, high]| high)),
            figure(so_far.map(|step| step.cost_pct)),
            figure(so_far.and_then(|step| step.cpu_pct)),
            text(&Vec::from_iter(rollout.accepted.iter().map(|one| one.in_words())).join("; ")),
            rollout.simulated.to_string(),
        ]
    };
    let rows = history.rollouts.iter().flat_map(|rollout| {
        let impacts =
            rollout.impacts.iter().map(Some).chain(rollout.impacts.is_empty().then_some(None));
        impacts.map(move |impact| row(rollout, impact))
    });
    table(header, rows)
}

fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> csv::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in [header.map(String::from)].into_iter().chain(rows) {
        writer.write_record(row)?;
    }
    writer.into_inner().map_err(|error| error.into_error().into())
}

/// A spreadsheet runs a cell that begins as a formula does, unless an apostrophe comes first.
fn text(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text.into() }
}

fn optional(value: Option<&String>) -> String {
    value.map(|value| text(value)).unwrap_or_default()
}

fn pairs(labels: &Labels) -> String {
    text(&Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value}"))).join(" "))
}

/// A missing one is an empty cell.
fn figure(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}
