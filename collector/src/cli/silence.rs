//! `patchwatch silence`: holding alerts back from webhooks for a time.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::admin::{Output, delete};
use super::client::ClientArgs;
use super::webhook::selector;
use super::{key_value, print};
use crate::render::text::Listing;

#[derive(Debug, clap::Args)]
pub(super) struct SilenceArgs {
    #[command(subcommand)]
    action: SilenceAction,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Subcommand)]
enum SilenceAction {
    /// Start a silence and print its id. Alerts that outlast it are sent when it ends
    Add {
        /// How long it lasts, such as 2h
        #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
        length: Duration,
        /// Only alerts whose hosts all have this label; `rollout` is one too. May be repeated
        #[arg(long = "where", value_name = "K=V", value_parser = key_value)]
        selector: Vec<(String, String)>,
        /// Why, for whoever finds it
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
    },
    /// List the silences in force
    List(Output),
    /// End a silence by its id
    Remove { id: u64 },
}

pub(super) async fn silence(args: SilenceArgs) -> anyhow::Result<()> {
    match args.action {
        SilenceAction::Add { length, selector: pairs, comment } => {
            let client = args.client.connect()?;
            let new =
                json!({"where": selector(pairs)?, "seconds": length.as_secs(), "comment": comment});
            let request = client.request(Method::POST, &["silences"]).json(&new);
            print(&client.call::<Value>(request).await?["id"].to_string())
        }
        SilenceAction::List(output) => {
            output.list(&args.client, "silences", &Listing::SILENCES).await
        }
        SilenceAction::Remove { id } => delete(&args.client, "silences", id).await,
    }
}
