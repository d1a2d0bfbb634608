//! The commands that look after a collector: hosts, tokens, and any route as JSON.

use std::io::IsTerminal;

use anyhow::Context;
use patchwatch_service::access::Scope;
use reqwest::Method;
use serde_json::{Value, json};

use super::client::ClientArgs;
use super::status::print_list;
use super::{print, print_json};
use crate::render::text::Listing;

#[derive(Debug, clap::Args)]
pub(super) struct RetireArgs {
    /// The hosts' names. One that reports again is back in service
    #[arg(required = true)]
    hosts: Vec<String>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct TokenArgs {
    #[command(subcommand)]
    action: TokenAction,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Subcommand)]
enum TokenAction {
    /// Make a token and print it. It is shown only this once
    Create {
        /// What the token is for
        name: String,
        /// What it may do
        #[arg(long, value_parser = super::one_of::<Scope>())]
        scope: Scope,
        /// Let an ingest token report only under this host name
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        /// Let it also send timings about these hosts; `*` stands for any text
        #[arg(long, value_name = "PATTERN", value_delimiter = ',', requires = "host")]
        about: Vec<String>,
    },
    /// List the tokens
    List(Output),
    /// Revoke a token by its id
    Revoke { id: u64 },
}

#[derive(Debug, clap::Args)]
pub(super) struct ApiArgs {
    /// The route, with any query: `hosts?label=role=db`
    route: String,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn retire(args: RetireArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    for (done, host) in args.hosts.iter().enumerate() {
        let call = client.call::<()>(client.request(Method::POST, &["hosts", host, "retire"]));
        call.await.with_context(|| format!("not retired: {}", args.hosts[done..].join(" ")))?;
        print(&format!("Retired {host}."))?;
    }
    Ok(())
}

pub(super) async fn token(args: TokenArgs) -> anyhow::Result<()> {
    match args.action {
        TokenAction::Create { name, scope, host, about } => {
            let (client, new) = (
                args.client.connect()?,
                json!({"name": name, "scope": scope, "host": host, "about": about}),
            );
            let made: Value =
                client.call(client.request(Method::POST, &["tokens"]).json(&new)).await?;
            // Only the token, so that a script can capture it.
            print(made["token"].as_str().unwrap_or_default())
        }
        TokenAction::List(output) => output.list(&args.client, "tokens", &Listing::TOKENS).await,
        TokenAction::Revoke { id } => delete(&args.client, "tokens", id).await,
    }
}

pub(super) async fn api(args: ApiArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let (path, query) = args.route.split_once('?').unwrap_or((&args.route, ""));
    let path = path.trim_matches('/');
    let segments: Vec<_> = path.strip_prefix("api/v1/").unwrap_or(path).split('/').collect();
    let query: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
    let request = client.request(Method::GET, &segments).query(&query);
    if [".csv", ".hlog", "/stacks"].iter().any(|file| path.ends_with(file)) {
        return print(&String::from_utf8_lossy(&client.fetch(request).await?));
    }
    print_json(&client.call::<Value>(request).await?)
}

/// For the lists that scripts read as JSON.
#[derive(Debug, clap::Args)]
pub(super) struct Output {
    /// Print JSON on a terminal too. A pipe or a file always gets JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    pub(super) fn print(&self, listing: &Listing, items: &[Value]) -> anyhow::Result<()> {
        print_list(listing, items, self.json || !std::io::stdout().is_terminal())
    }

    pub(super) async fn list(
        &self,
        args: &ClientArgs,
        route: &str,
        listing: &Listing,
    ) -> anyhow::Result<()> {
        self.print(listing, &args.connect()?.list(&[route]).await?)
    }
}

pub(super) async fn delete(args: &ClientArgs, route: &str, id: u64) -> anyhow::Result<()> {
    let client = args.connect()?;
    Ok(client.call(client.request(Method::DELETE, &[route, &id.to_string()])).await?)
}
