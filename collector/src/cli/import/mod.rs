//! `patchwatch import`: loading files, or history from Prometheus, into the collector.

mod listing;
mod prometheus;

use anyhow::ensure;
use patchwatch_formats::Table;
use patchwatch_service::imports::{Import, Imported};
use reqwest::Method;
use serde_json::json;

use self::prometheus::PrometheusArgs;
use super::client::ClientArgs;
use super::{key_value, print, print_json};
use crate::cli::read::SeriesArgs;
use crate::render::text::{Style, reading_summary};

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub(super) struct ImportArgs {
    #[command(subcommand)]
    source: Option<ImportSource>,
    /// Give every series this label. May be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value, global = true)]
    label: Vec<(String, String)>,
    /// Only show what would be imported. Needs no collector
    #[arg(long, global = true)]
    dry_run: bool,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
    #[command(flatten)]
    read: SeriesArgs,
}

#[derive(Debug, clap::Subcommand)]
enum ImportSource {
    /// Load the history of a PromQL query, with each host's kernel as its patch level
    Prometheus(Box<PrometheusArgs>),
}

pub(super) async fn import(args: ImportArgs) -> anyhow::Result<()> {
    let read = match &args.source {
        Some(ImportSource::Prometheus(source)) => source.read().await?,
        None => args.read.read(Some(Import::MOST_POINTS).filter(|_| !args.dry_run))?,
    };
    let table = labelled(read, &args.label)?;
    let mut json = json!({"series": listing::series(&table), "files": table.files});
    let mut text = reading_summary(&table, Style::Text);
    if !args.dry_run {
        let points: usize = table.series.iter().map(|series| series.rows.len()).sum();
        ensure!(
            points <= Import::MOST_POINTS,
            "that is {points} points, and a collector holds {}; import fewer with --per-run or \
             --value-column, or judge them all with `patchwatch analyze`",
            Import::MOST_POINTS
        );
        let client = args.client.connect()?;
        // One request is one transaction, so that a failure leaves nothing behind.
        let request = client.request(Method::POST, &["imports"]).json(&Import::from(table));
        let Imported { stored, duplicates, rollouts } = client.call(request).await?;
        text += &format!("stored {stored} points; {duplicates} were there already\n");
        text += &match &rollouts[..] {
            [] => "next: patchwatch mark NAME --at WHEN".into(),
            ids => format!("rollouts: {}\nnext: patchwatch report {}", ids.join(", "), ids[0]),
        };
        (json["stored"], json["duplicates"], json["rollouts"]) =
            (stored.into(), duplicates.into(), rollouts.into());
    }
    if args.json { print_json(&json) } else { print(&text) }
}

fn labelled(mut read: Table, given: &[(String, String)]) -> anyhow::Result<Table> {
    let series = read.series.iter_mut().map(|series| &mut series.labels);
    for labels in series.chain(read.runs.iter_mut().map(|run| &mut run.labels)) {
        for (name, value) in given {
            let own = labels.entry(name.clone()).or_insert_with(|| value.clone());
            ensure!(
                own == value,
                "--label {name} would hide the data's own {name}, {own:?}; use another name"
            );
        }
    }
    let mut table = Table::default();
    table.merge(read);
    Ok(table)
}
