//! `patchwatch webhook`: where alerts are sent.

use serde_json::json;

use super::admin::{create, delete, list};
use super::client::ClientArgs;

#[derive(Debug, clap::Args)]
pub(super) struct WebhookArgs {
    #[command(subcommand)]
    action: WebhookAction,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Subcommand)]
enum WebhookAction {
    /// Add a receiver and print its signing secret. It is shown only this once
    Add { url: String },
    /// List the webhooks as JSON
    List,
    /// Remove a webhook by its id
    Remove { id: u64 },
}

pub(super) async fn webhook(args: WebhookArgs) -> anyhow::Result<()> {
    match args.action {
        WebhookAction::Add { url } => {
            create(&args.client, "webhooks", json!({"url": url}), "secret").await
        }
        WebhookAction::List => list(&args.client, "webhooks").await,
        WebhookAction::Remove { id } => delete(&args.client, "webhooks", id).await,
    }
}
