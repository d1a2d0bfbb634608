//! `patchwatch host`: looking at one host, and putting the list of hosts right.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Client, ClientArgs};
use super::{inert, print, print_json};
use crate::render::text::{self, Screen};

#[derive(Debug, clap::Args)]
pub(super) struct HostArgs {
    #[command(subcommand)]
    action: HostAction,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Subcommand)]
enum HostAction {
    /// Show a host's state, its problems, its latency and its patches
    Show {
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give a host another name. Its agent may report under either
    Rename { name: String, new_name: String },
    /// Give a stopped host's history to the same machine under another name. This cannot be undone
    Merge { old_name: String, kept_name: String },
    /// Delete a stopped host with all that it measured. This cannot be undone
    Delete { name: String },
}

pub(super) async fn host(args: HostArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let post = |name: &str, action: &str| client.request(Method::POST, &["hosts", name, action]);
    let (request, done) = match args.action {
        HostAction::Show { name, json } => return show(&client, &name, json).await,
        HostAction::Rename { name, new_name } => (
            post(&name, "rename").json(&json!({"to": new_name})),
            format!("Renamed {name} to {new_name}."),
        ),
        HostAction::Merge { old_name, kept_name } => (
            post(&old_name, "merge").json(&json!({"into": kept_name})),
            format!("Merged {old_name} into {kept_name}."),
        ),
        HostAction::Delete { name } => {
            (client.request(Method::DELETE, &["hosts", &name]), format!("Deleted {name}."))
        }
    };
    client.call::<()>(request).await?;
    print(&inert(&done))
}

async fn show(client: &Client, name: &str, json: bool) -> anyhow::Result<()> {
    let mut host: Value = client.call(client.request(Method::GET, &["hosts", name])).await?;
    let streams: Vec<Value> = client.list(&["hosts", name, "latency"]).await?;
    let events: Vec<Value> = client.list(&["hosts", name, "events"]).await?;
    if json {
        (host["latency"], host["events"]) = (streams.into(), events.into());
        return print_json(&host);
    }
    print(&text::host(&host, &streams, &events, Screen::of_stdout()))
}
