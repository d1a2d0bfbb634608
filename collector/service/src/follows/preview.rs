//! Trying a follow out, to say what it finds and what is missing before anything is stored.

use std::collections::BTreeSet;

use chrono::Utc;
use patchwatch_analysis::words::{count, some_of};
use patchwatch_analysis::{label, median, span_in_words};
use patchwatch_proto::Host;
use patchwatch_store::Span;
use patchwatch_summary::{DAY, FIVE_MINUTES, HOUR, MINUTE};

use super::inventory::{Inventory, UNAME};
use super::latency::{Histograms, MOST_SAMPLES};
use super::nodes::NodeSeries;
use super::queries::Window;
use super::settings::{Settings, Subject};
use super::subject::{self, Form, Found};
use crate::error::require;
use crate::promql::{Prometheus, Steps};
use crate::{Error, Result};

/// Only so many hosts are looked at closely.
const HOSTS_TRIED: usize = 50;

/// Tries the follow, and returns what it found as sentences. If the user gave no step and the
/// samples are far apart, it lengthens the step in `settings`.
pub(super) async fn try_out(settings: &mut Settings) -> Result<Vec<String>> {
    let (mut server, now) = (settings.server()?, Utc::now().timestamp_millis());
    let span = Span { from: now - settings.history_ms.clamp(HOUR, DAY), to: now };
    let steps = Steps { first: now - 2 * FIVE_MINUTES, last: now, step: FIVE_MINUTES };
    let Some(found) = subject::find(&mut server, settings, span, steps).await? else {
        return nothing_found(settings, &server).map(|note| vec![note]);
    };
    let targets = Vec::from_iter(found.targets.iter().map(String::as_str));
    let tried =
        Vec::from_iter(targets.iter().copied().step_by(targets.len().div_ceil(HOSTS_TRIED)));
    let mut notes = of_hosts(settings, &found, &targets);
    let window = Window { width_ms: FIVE_MINUTES, lookback_ms: FIVE_MINUTES };
    let timings = found.read(&mut server, &tried, (steps, window)).await?;
    if timings.is_empty() {
        notes.push(
            "It counted no request in the last 15 minutes. Is it a histogram or a summary?".into(),
        );
    }
    match &found.form {
        Form::Histograms(histograms) => {
            notes.extend(of_histograms(&mut server, histograms, span).await?);
            notes.extend(fit_step(&mut server, settings, (histograms, &tried), now).await?);
        }
        Form::Values(_) => notes.push("A query has no buckets, so only its mean is judged.".into()),
    }
    notes.extend(of_machines(&mut server, (settings, &found), &tried, span).await?);
    Ok(notes)
}

/// Finding no series is an error, except for OpenTelemetry histograms, whose names have dots. Those are
/// pushed, and have no series until their first request. Any other histogram has one as soon as it is scraped.
fn nothing_found(settings: &Settings, server: &Prometheus) -> Result<String> {
    let what = match &settings.subject {
        Subject::Histogram { timings, .. } if timings.name.contains('.') => {
            return Ok(format!(
                "{} has no series yet, with dots or with underscores. The follow holds the gate until it has, so check its name.",
                timings.name
            ));
        }
        Subject::Histogram { .. } => "there is no recent series of that histogram",
        Subject::Query { .. } => "the query gives no series now",
    };
    Err(Error::invalid(format!(
        "{what} at {}; try it there, and check the name and the selector",
        server.name()
    )))
}

fn of_hosts(settings: &Settings, found: &Found, targets: &[&str]) -> Vec<String> {
    let label = &found.host_label;
    let mut notes = vec![format!(
        "The label {label} names {}: {}.",
        count(targets.len(), "host"),
        some_of(targets)
    )];
    if label == "instance" && settings.given.host_label.is_none() {
        notes.push("If those are applications and not database hosts, give --host-label.".into());
    }
    if !found.local.is_empty() {
        let names = some_of(&Vec::from_iter(&found.local));
        notes.push(format!(
            "Requests to {names} are skipped, since that is another machine for each client."
        ));
    }
    let unit = match settings.unit_us {
        1e6 => "seconds".into(),
        1e3 => "milliseconds".into(),
        1.0 => "microseconds".into(),
        micros => format!("units of {micros} microseconds"),
    };
    notes.push(format!("Its values are taken as {unit}."));
    notes
}

async fn of_histograms(
    server: &mut Prometheus,
    found: &Histograms,
    span: Span,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    if !found.has_buckets() {
        notes.push("It has no buckets that can be read, so only its mean is judged.".into());
    }
    if found.is_classic && found.is_native {
        notes.push("It has both classic and native series, and both are read.".into());
    }
    if !found.copies.is_empty() {
        notes.push(format!(
            "Series that differ only in {} are copies, and count once.",
            found.copies
        ));
    }
    match &found.errors {
        Some(errors) => {
            let (labels, label) =
                (server.label_names(&errors.text(""), span).await?, &found.host_label);
            require(
                labels.is_empty() || labels.contains(label),
                format!("the counter of errors lacks the label {label}; give one that has it"),
            )?;
            if labels.is_empty() {
                notes.push(format!("{} has no series yet; check its name.", errors.name));
            }
        }
        None if found.error_label.is_none() => {
            notes.push("Missing: failed requests. Give their counter as --errors.".into());
        }
        None => {}
    }
    Ok(notes)
}

/// With a step shorter than the time between samples, most windows would be empty and hosts seem silent.
async fn fit_step(
    server: &mut Prometheus,
    settings: &mut Settings,
    (found, hosts): (&Histograms, &[&str]),
    now: i64,
) -> Result<Option<String>> {
    let (step, some) =
        (settings.step_ms, found.timings.of_hosts(&found.by, hosts.iter().copied().take(3)));
    let steps = Steps { first: now - (30 * step).max(10 * MINUTE), last: now, step };
    let query = format!("max by ({}, instance) (timestamp({}))", found.by, found.series(&some)[0]);
    let mut gaps = Vec::new();
    for samples in server.range(&query, steps, MOST_SAMPLES, |_| {}).await?.values() {
        gaps.extend(
            samples
                .values
                .windows(2)
                .map(|pair| 1e3 * (pair[1].1 - pair[0].1))
                .filter(|gap| *gap > 0.0),
        );
    }
    let Some(gap) = median(gaps).filter(|gap| *gap > 1.5 * step as f64) else { return Ok(None) };
    let apart = span_in_words(gap as i64);
    require(
        settings.given.step.is_none() && gap <= 1.5 * FIVE_MINUTES as f64,
        format!(
            "its samples are {apart} apart, which is longer than the step; give a longer --step, or scrape more often"
        ),
    )?;
    (settings.given.step, settings.step_ms) = (Some("5m".into()), FIVE_MINUTES);
    Ok(Some(format!("Its samples are {apart} apart, so it is read in steps of 5 minutes.")))
}

/// What a plan and a permit need to know of each host.
async fn of_machines(
    server: &mut Prometheus,
    (settings, found): (&Settings, &Found),
    tried: &[&str],
    span: Span,
) -> Result<Vec<String>> {
    let steps = Steps { first: span.to, last: span.to, step: MINUTE };
    let recent = Span { from: span.to - HOUR, ..span };
    let inventory =
        Inventory::read(server, (&settings.given, &found.host_label), recent, steps).await?;
    let machines = inventory.machines(&found.host_label, &found.targets);
    let mut notes = Vec::new();
    let unknown =
        Vec::from_iter(found.targets.iter().filter(|target| machines.find(target).is_none()));
    if !unknown.is_empty() {
        notes.push(format!(
            "{UNAME} does not know {}. Their patches show only through an agent or `patchwatch mark`.",
            some_of(&unknown)
        ));
    }
    let series = NodeSeries::read(server, &machines, tried, steps).await?;
    let (mut hosts, mut without_lag) = (Vec::new(), 0);
    for scraped in series
        .by_machine(&machines, &inventory.said)
        .values()
        .filter_map(|windows| windows.get(&span.to))
    {
        let mut host = Host::default();
        scraped.describe(&mut host, &settings.given);
        let databases = scraped.measurements(1).unwrap_or_default().databases;
        let has_lag = databases.iter().any(|one| one.replication_lag_ms.is_some());
        without_lag += usize::from(label::is_replica(&host.labels) && !has_lag);
        hosts.push(host);
    }
    let mut tell = |what: &str, remedy: &str, of: &dyn Fn(&Host) -> Option<String>| {
        let values = Vec::from_iter(BTreeSet::from_iter(hosts.iter().filter_map(of)));
        if !values.is_empty() {
            notes.push(format!("Found {}: {}.", count(values.len(), what), some_of(&values)));
        }
        let lacking = hosts.iter().filter(|host| of(host).is_none()).count();
        if lacking > 0 {
            notes.push(format!(
                "Missing: the {what} of {lacking} of {} tried. {remedy}",
                count(hosts.len(), "host")
            ));
        }
    };
    tell("kernel", "Check that node_exporter is scraped.", &|host| {
        host.fingerprint.as_ref()?.kernel.clone()
    });
    tell("instance type", "Give --instance-type-label.", &|host| host.instance_type.clone());
    tell("role", "Scrape the database's exporter, or give --role-query.", &|host| {
        host.labels.get(label::ROLE).cloned()
    });
    tell(
        "cluster",
        "Permits need it: label the targets, or give --cluster-label or --cluster-query.",
        &|host| label::cluster_of(&host.labels).cloned(),
    );
    if without_lag > 0 {
        notes.push(format!(
            "Missing: the lag of {}. Permits need it: give --lag-query.",
            count(without_lag, "replica")
        ));
    }
    let names = hosts.iter().flat_map(|host| host.labels.keys());
    let others = BTreeSet::from_iter(
        names.filter(|name| ![label::ROLE, label::CLUSTER].contains(&name.as_str())),
    );
    if !others.is_empty() {
        notes.push(format!(
            "Hosts keep these labels of their targets: {}.",
            some_of(&Vec::from_iter(others))
        ));
    }
    Ok(notes)
}
