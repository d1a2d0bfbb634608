//! `patchwatch host`: putting the list of hosts right.

use reqwest::Method;
use serde_json::json;

use super::client::ClientArgs;
use super::{inert, print};

#[derive(Debug, clap::Args)]
pub(super) struct HostArgs {
    #[command(subcommand)]
    action: HostAction,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Subcommand)]
enum HostAction {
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
