//! `patchwatch rollouts`: every rollout in a line, and what they have cost in all.

use patchwatch_service::rollouts::History;
use reqwest::Method;
use serde_json::Value;

use super::client::ClientArgs;
use super::{print, print_json};
use crate::render::{csv, text};

#[derive(Debug, clap::Args)]
pub(super) struct RolloutsArgs {
    /// Only those that began on or after this date, such as 2018-01-01
    #[arg(long, value_name = "DATE")]
    since: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV, a row for each cohort of each rollout
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn rollouts(args: RolloutsArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let json: Value = client
        .call(client.request(Method::GET, &["history"]).query(&[("since", args.since)]))
        .await?;
    if args.json {
        return print_json(&json);
    }
    let history: History = serde_json::from_value(json)?;
    print(&if args.csv {
        String::from_utf8(csv::history(&history)?)?
    } else {
        text::history(&history)
    })
}
