//! `patchwatch import`: loading files into the collector.

use patchwatch_formats::Table;
use reqwest::Method;
use serde_json::json;

use super::client::ClientArgs;
use super::{key_value, print, print_json};
use crate::api::{Import, Imported};
use crate::offline::{ReadArgs, Style, reading_summary};

#[derive(Debug, clap::Args)]
pub(super) struct ImportArgs {
    /// Give every series this label. May be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    label: Vec<(String, String)>,
    /// Only show what would be imported. Needs no server
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
    #[command(flatten)]
    read: ReadArgs,
}

pub(super) async fn import(args: ImportArgs) -> anyhow::Result<()> {
    let mut read = args.read.read()?;
    for series in &mut read.series {
        for (name, value) in &args.label {
            let own = series.labels.entry(name.clone()).or_insert_with(|| value.clone());
            anyhow::ensure!(
                own == value,
                "--label {name} would hide the file's own {name}, {own:?}; use another name"
            );
        }
    }
    let mut table = Table::default();
    table.merge(read);
    let series: Vec<_> = (table.series.iter())
        .map(|s| json!({"labels": s.labels, "metric": s.metric, "unit": s.unit, "points": s.rows.len(), "count": null}))
        .collect();
    let mut json = json!({"series": series, "files": table.files});
    let mut text = reading_summary(&table, Style::Text);
    if !args.dry_run {
        let client = args.client.connect()?;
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
