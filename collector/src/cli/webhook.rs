//! `patchwatch webhook`: where alerts are sent.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use patchwatch_service::Labels;
use patchwatch_service::alerts::{AlertKind, EventType};
use patchwatch_service::webhooks::{NewWebhook, Severity, WebhookFormat};
use reqwest::Method;
use serde_json::Value;

use super::admin::{Output, delete};
use super::client::{Client, ClientArgs};
use super::{inert, key_value, one_of, print};
use crate::render::text::Listing;
use crate::server::read_secret;

#[derive(Debug, clap::Args)]
pub(super) struct WebhookArgs {
    #[command(subcommand)]
    action: WebhookAction,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Subcommand)]
enum WebhookAction {
    /// Add a receiver. For signed JSON, print its secret, which is shown only this once
    Add(AddArgs),
    /// List the webhooks
    List(Output),
    /// Send a test, and fail unless the receiver takes it
    Test { id: u64 },
    /// List a webhook's latest messages, newest first
    Deliveries {
        id: u64,
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
        #[command(flatten)]
        output: Output,
    },
    /// Send a message again, or a waiting one now. Its alert's later messages follow it
    Redeliver { id: u64, message_id: String },
    /// Resume sending to a webhook whose receiver answered 410
    Enable { id: u64 },
    /// Remove a webhook by its id
    Remove { id: u64 },
}

#[derive(Debug, clap::Args)]
struct AddArgs {
    /// The receiver. PagerDuty needs none, and Alertmanager only its base URL
    #[arg(required_unless_present_any = ["url_file", "routing_key_file", "format"])]
    url: Option<String>,
    /// Read the URL from this file, since Slack's is a credential
    #[arg(long, value_name = "FILE", conflicts_with = "url")]
    url_file: Option<PathBuf>,
    /// [default: slack for Slack's URLs, pagerduty with a routing key, else json]
    #[arg(long, value_parser = one_of::<WebhookFormat>())]
    format: Option<WebhookFormat>,
    /// Read PagerDuty's routing key from this file
    #[arg(long, value_name = "FILE")]
    routing_key_file: Option<PathBuf>,
    /// What to call it in lists
    #[arg(long)]
    name: Option<String>,
    /// For PagerDuty and Alertmanager [default: warning]
    #[arg(long, value_parser = one_of::<Severity>())]
    severity: Option<Severity>,
    /// What it hears of. May be repeated [default: alerts]
    #[arg(long = "event", value_name = "EVENT", value_delimiter = ',', value_parser = one_of::<EventType>())]
    events: Vec<EventType>,
    /// Only alerts with a host that has this label; `rollout` is one too. May be repeated
    #[arg(long = "where", value_name = "K=V", value_parser = key_value)]
    selector: Vec<(String, String)>,
    /// Only alerts of this kind. May be repeated
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', value_parser = one_of::<AlertKind>())]
    kinds: Vec<AlertKind>,
    /// Only alerts whose change is at least this, in percent
    #[arg(long, value_name = "PCT")]
    min_change: Option<f64>,
    /// Only alerts that cover at least this many hosts
    #[arg(long, value_name = "N")]
    min_hosts: Option<u32>,
}

pub(super) async fn webhook(args: WebhookArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let request = |method, id: u64, below: &[&str]| {
        client.request(method, &[&["webhooks", &id.to_string()], below].concat())
    };
    match args.action {
        WebhookAction::Add(args) => add(&client, args).await,
        WebhookAction::List(output) => {
            output.list(&args.client, "webhooks", &Listing::WEBHOOKS).await
        }
        WebhookAction::Test { id } => {
            let sent: Value = client.call(request(Method::POST, id, &["test"])).await?;
            let outcome = sent["last_outcome"].as_str().unwrap_or_default();
            ensure!(sent["state"] == "delivered", "webhook {id} did not take the test: {outcome}");
            print(&inert(&format!("Delivered: {outcome}.")))
        }
        WebhookAction::Deliveries { id, limit, output } => {
            let request = request(Method::GET, id, &["deliveries"]).query(&[("limit", limit)]);
            let items = client.call::<Value>(request).await?["items"].take();
            output.print(&Listing::DELIVERIES, &serde_json::from_value::<Vec<_>>(items)?)
        }
        WebhookAction::Redeliver { id, message_id } => {
            let below = ["deliveries", &message_id, "redeliver"];
            client.call::<()>(request(Method::POST, id, &below)).await?;
            print(&format!("Queued. `patchwatch webhook deliveries {id}` shows how it went."))
        }
        WebhookAction::Enable { id } => {
            Ok(client.call(request(Method::POST, id, &["enable"])).await?)
        }
        WebhookAction::Remove { id } => delete(&args.client, "webhooks", id).await,
    }
}

/// The labels of `--where` flags.
pub(super) fn selector(pairs: Vec<(String, String)>) -> anyhow::Result<Labels> {
    let (count, labels) = (pairs.len(), Labels::from_iter(pairs));
    ensure!(labels.len() == count, "--where repeats a label; run this once for each value");
    Ok(labels)
}

/// Standard output gets only the secret, so that a script can capture it.
async fn add(client: &Client, args: AddArgs) -> anyhow::Result<()> {
    // JSON would turn it into null, which means no limit.
    ensure!(args.min_change.is_none_or(f64::is_finite), "give --min-change as a number");
    let read = |file: Option<PathBuf>| file.as_deref().map(read_secret).transpose();
    let new = NewWebhook {
        name: args.name,
        url: args.url.or(read(args.url_file)?),
        format: args.format,
        routing_key: read(args.routing_key_file)?,
        secret: None,
        severity: args.severity,
        selector: selector(args.selector)?,
        events: args.events,
        kinds: args.kinds,
        min_change_pct: args.min_change,
        min_hosts: args.min_hosts,
    };
    let made: Value = client.call(client.request(Method::POST, &["webhooks"]).json(&new)).await?;
    let id = &made["id"];
    let _ = writeln!(std::io::stderr(), "Added webhook {id}. Try it: patchwatch webhook test {id}");
    made["secret"].as_str().map_or(Ok(()), print)
}
