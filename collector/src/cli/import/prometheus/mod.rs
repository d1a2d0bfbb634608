//! `patchwatch import prometheus`: the "before" that a team already has.

mod hosts;
mod range;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use chrono::{SecondsFormat, Utc};
use patchwatch_analysis::{Labels, label};
use patchwatch_formats::{Reading, Row, Table, TableSeries, is_rate, parse_when};
use patchwatch_service::promql::{NAME, Prometheus, Steps};
use patchwatch_service::time_of;

use self::hosts::{Hosts, Targets};
use self::range::{Matrix, range};
use crate::cli::prometheus_access::AccessArgs;

#[derive(Debug, clap::Args)]
pub(super) struct PrometheusArgs {
    #[command(flatten)]
    access: AccessArgs,
    /// What to judge, with a series for each host
    #[arg(long, value_name = "PROMQL")]
    query: String,
    /// The start: a date, or how long ago
    #[arg(long, value_name = "WHEN", default_value = "14d")]
    from: String,
    /// The end: a date, or how long ago
    #[arg(long, value_name = "WHEN", default_value = "now")]
    to: String,
    /// The time between points
    #[arg(long, value_name = "T", default_value = "5m", value_parser = humantime::parse_duration)]
    step: Duration,
    /// What the values measure [default: the metric's name, else the query]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// The unit of the values
    #[arg(long)]
    unit: Option<String>,
    /// Higher values are better, as with throughput
    #[arg(long)]
    higher_is_better: bool,
    /// Lower values are better, whatever the metric is called
    #[arg(long, conflicts_with = "higher_is_better")]
    lower_is_better: bool,
    /// Each host's requests a second, so that a change of load is not taken for a cost
    #[arg(long, value_name = "PROMQL")]
    load_query: Option<String>,
    /// Series that carry each host's patch level [default: node_uname_info]
    #[arg(long, value_name = "PROMQL")]
    patch_query: Option<String>,
    /// The label of those series that holds the level
    #[arg(long, value_name = "LABEL", default_value = "release")]
    patch_label: String,
    /// The label that names the host; a port is dropped [default: host, hostname, node, instance]
    #[arg(long, value_name = "LABEL")]
    host_label: Option<String>,
    /// The label that names the instance type, in either query [default: instance_type and the like]
    #[arg(long, value_name = "LABEL")]
    instance_type_label: Option<String>,
}

impl PrometheusArgs {
    pub(super) async fn read(&self) -> anyhow::Result<Table> {
        let steps = self.steps()?;
        let mut server = Prometheus::for_user(&self.access.read()?)?;
        let values = range(&mut server, &self.query, steps).await.context("--query")?;
        ensure!(
            values.values().flatten().any(|(_, value)| value.is_finite()),
            "--query matched no number from {} to {}; try it in Prometheus, and check --from and --to",
            stamp(steps.first),
            stamp(steps.last)
        );
        let targets = Targets::new(self, &values)?;
        let patch_query = self.patch_query.as_deref().unwrap_or("node_uname_info");
        let levels = range(&mut server, patch_query, steps).await.context("--patch-query")?;
        let hosts = Hosts::new(self, &targets, &values, &levels)?;
        let loads = match &self.load_query {
            Some(query) => {
                loads(&targets, &range(&mut server, query, steps).await.context("--load-query")?)
            }
            None => BTreeMap::new(),
        };

        let mut table = Table::default();
        let mut reading =
            Reading { file: server.name(), format: "prometheus".into(), ..Reading::default() };
        for (labels, samples) in &values {
            let host = targets.of(labels);
            let mut series = self.series(labels, hosts.labels(labels))?;
            for &(time, value) in samples.iter().filter(|(_, value)| value.is_finite()) {
                ensure!(
                    value >= 0.0,
                    "--query gives {value} at {}, and changes are judged in percent; add `>= 0` to \
                     leave such points out",
                    stamp(time)
                );
                let load = loads.get(&host).and_then(|loads| loads.get(&time)).copied();
                let patch = hosts.level(host.as_deref(), time).map(str::to_owned);
                series.rows.push(Row { time, value, load, patch });
            }
            reading.rows += series.rows.len();
            reading.gaps += samples.len() - series.rows.len();
            table.series.extend((!series.rows.is_empty()).then_some(series));
        }
        let (first, last) = (stamp(steps.first), stamp(steps.last));
        reading.notes.push(format!("{} steps from {first} to {last}", steps.count()));
        reading.notes.extend(self.remarks(&table, patch_query)?);
        reading
            .notes
            .extend(server.warnings.iter().map(|words| format!("Prometheus warns: {words}")));
        table.files.push(reading);
        Ok(table)
    }

    /// Points lie on multiples of the step, so that a second import finds the same ones.
    fn steps(&self) -> anyhow::Result<Steps> {
        let step =
            i64::try_from(self.step.as_millis()).ok().filter(|ms| (1000..1 << 40).contains(ms));
        let step = step.context("--step must be a second or more, such as 5m")?;
        let now = Utc::now().timestamp_millis();
        let (from, to) =
            (moment("--from", &self.from, now)?, moment("--to", &self.to, now)?.min(now));
        let first = (from + step - 1).div_euclid(step) * step;
        let steps = Steps { first, last: to.div_euclid(step) * step, step };
        ensure!(
            steps.first < steps.last,
            "--from must lie in the past, two steps or more before --to"
        );
        ensure!(
            steps.count() <= 1_000_000,
            "that is {} steps; give a longer --step",
            steps.count()
        );
        Ok(steps)
    }

    fn series(&self, own: &Labels, labels: Labels) -> anyhow::Result<TableSeries> {
        let name = own.get(NAME);
        let is_counter = |name: &&String| {
            !name.contains(':')
                && ["_total", "_sum", "_bucket"].iter().any(|end| name.ends_with(end))
        };
        if let Some(name) = name.filter(is_counter) {
            bail!("{name} is a counter, which only grows; query its rate, as in rate({name}[5m])");
        }
        // Two queries never share a name by default, so their series are never spliced.
        let query = || self.query.split_whitespace().collect::<Vec<_>>().join(" ");
        let metric = self.metric.as_ref().or(name);
        let higher_is_better = self.higher_is_better
            || !self.lower_is_better && metric.is_some_and(|name| is_rate(name));
        let metric = metric.cloned().unwrap_or_else(query);
        Ok(TableSeries {
            labels,
            metric,
            unit: self.unit.clone(),
            higher_is_better,
            rows: Vec::new(),
        })
    }

    /// What could not be matched up. That is an error where a flag asked for it.
    fn remarks(&self, table: &Table, patch_query: &str) -> anyhow::Result<Vec<String>> {
        let all = table.series.len();
        let lacking =
            |has: fn(&TableSeries) -> bool| table.series.iter().filter(|one| !has(one)).count();
        let no_level = lacking(|series| series.rows.iter().any(|row| row.patch.is_some()));
        let no_load = lacking(|series| series.rows.iter().any(|row| row.load.is_some()));
        let no_type = lacking(|series| series.labels.contains_key(label::INSTANCE_TYPE));
        let advice = "both queries need the label of --host-label";
        ensure!(
            self.patch_query.is_none() || no_level < all,
            "--patch-query gives no {:?} for any host of --query; check --patch-label, and {advice}",
            self.patch_label
        );
        ensure!(
            self.load_query.is_none() || no_load < all,
            "--load-query gives no load for any host of --query; {advice}"
        );
        let remarks = [
            (
                no_level,
                format!("patch level in {patch_query} (see --patch-query, or `patchwatch mark`)"),
            ),
            (no_type, "instance type (see --instance-type-label)".to_owned()),
            (if self.load_query.is_some() { no_load } else { 0 }, "load".to_owned()),
        ];
        let remarks = remarks.into_iter().filter(|(count, _)| *count > 0);
        Ok(remarks.map(|(count, what)| format!("{count} of {all} series have no {what}")).collect())
    }
}

/// Each host's load at each step, summed over its series.
fn loads(targets: &Targets, matrix: &Matrix) -> BTreeMap<Option<String>, BTreeMap<i64, f64>> {
    let mut loads: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for (labels, samples) in matrix {
        let host = loads.entry(targets.of(labels)).or_default();
        for &(time, load) in samples.iter().filter(|(_, load)| (0.0..1e18).contains(load)) {
            *host.entry(time).or_default() += load;
        }
    }
    loads
}

fn moment(flag: &str, text: &str, now: i64) -> anyhow::Result<i64> {
    let ago = text.strip_prefix("now-").unwrap_or(text);
    let ago =
        if text == "now" { Some(Duration::ZERO) } else { humantime::parse_duration(ago).ok() };
    let ago = ago.and_then(|ago| i64::try_from(ago.as_millis()).ok()).filter(|ago| *ago <= now);
    let time = ago.map(|ago| now - ago).or_else(|| Some(parse_when(text, None).ok()?.time));
    time.with_context(|| {
        format!(
            "{flag} {text:?} is not a clear time; write 14d, 2018-01-03 or 2018-01-03T14:00:00Z"
        )
    })
}

fn stamp(millis: i64) -> String {
    time_of(millis).to_rfc3339_opts(SecondsFormat::Secs, true)
}
