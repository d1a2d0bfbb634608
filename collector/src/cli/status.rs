//! The commands that only look: `status`, `hosts` and `alerts`.

use std::time::Duration;

use console::Term;
use patchwatch_service::rollouts::History;
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::client::{CallError, Client, ClientArgs};
use super::{inert, key_value, print, print_json};
use crate::render::text::{self, Listing, Screen, Status};

const WATCH_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(super) struct StatusArgs {
    /// Only this rollout and its alerts, by id or name
    rollout: Option<String>,
    /// Show it again every 5 seconds, until Ctrl-C
    #[arg(long, conflicts_with = "json")]
    watch: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct HostsArgs {
    /// Only hosts whose name contains this
    name: Option<String>,
    /// Only hosts in this state
    #[arg(long, value_parser = ["reporting", "silent", "retired"])]
    state: Option<String>,
    /// Only hosts that run this kernel release
    #[arg(long, value_name = "RELEASE")]
    kernel: Option<String>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct AlertsArgs {
    /// Which alerts to list
    #[arg(long, default_value = "firing", value_parser = ["firing", "resolved", "all"])]
    state: String,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(Debug, clap::Args)]
struct ListArgs {
    /// Only those with this label, such as role=primary. May be repeated
    #[arg(long = "where", value_name = "K=V", value_parser = key_value)]
    selector: Vec<(String, String)>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn status(args: StatusArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let ask = async || gather(&client, args.rollout.as_deref()).await;
    let mut status = ask().await;
    if args.json {
        return print_json(&status?);
    }
    if !args.watch {
        return print(&text::status(&status?, Screen::of_stdout()));
    }
    status = Ok(status?);
    loop {
        // An old answer must not stay on the screen while the collector is away.
        let shown = match &status {
            Ok(status) => text::status(status, Screen::of_stdout()),
            Err(error) => format!("No answer: {}\n", inert(&format!("{error:#}"))),
        };
        let (terminal, now) = (Term::stdout(), chrono::Utc::now().format("%H:%M:%S"));
        if terminal.is_term() {
            terminal.clear_screen()?;
        }
        if terminal.write_line(&format!("{shown}\nAs of {now} UTC.")).is_err() {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
        status = ask().await;
    }
}

pub(super) async fn hosts(args: HostsArgs) -> anyhow::Result<()> {
    let mut hosts = args.list.fetch("hosts", None).await?;
    let is = |field: &Value, wanted: &Option<String>| wanted.iter().all(|text| field == text);
    hosts.retain(|host| {
        let name = host["name"].as_str().unwrap_or_default();
        is(&host["state"], &args.state)
            && is(&host["kernel"], &args.kernel)
            && args.name.iter().all(|part| name.contains(part))
    });
    print_list(&Listing::HOSTS, &hosts, args.list.json)
}

pub(super) async fn alerts(args: AlertsArgs) -> anyhow::Result<()> {
    let state = (args.state != "all").then_some(("state", args.state));
    print_list(&Listing::ALERTS, &args.list.fetch("alerts", state).await?, args.list.json)
}

pub(super) fn print_list(listing: &Listing, items: &[Value], json: bool) -> anyhow::Result<()> {
    if json { print_json(&items) } else { print(&listing.of(items, Screen::of_stdout())) }
}

impl ListArgs {
    async fn fetch(&self, route: &str, also: Option<(&str, String)>) -> anyhow::Result<Vec<Value>> {
        let labels = self.selector.iter().map(|(name, value)| ("label", format!("{name}={value}")));
        let query = Vec::from_iter(labels.chain(also));
        Ok(self.client.connect()?.list_where(&[route], &query).await?)
    }
}

async fn gather(client: &Client, only: Option<&str>) -> anyhow::Result<Status> {
    let get = |route: &[&str]| client.request(Method::GET, route);
    let mut rollouts = client.call::<History>(get(&["history"])).await?.rollouts;
    let mut query = vec![("state", "firing".to_owned())];
    if let Some(wanted) = only {
        rollouts.retain(|one| one.id == wanted || one.name == wanted);
        let Some(rollout) = rollouts.first() else {
            anyhow::bail!("there is no rollout {wanted:?}; `patchwatch rollouts` lists them");
        };
        query.push(("label", format!("rollout={}", rollout.id)));
    }
    rollouts.retain(|one| one.gate.is_some());
    rollouts.sort_by_key(|one| (one.simulated, one.gate.as_ref().map(|gate| gate.decision)));
    let mut started = Vec::new();
    for rollout in &rollouts {
        match client.call(get(&["rollouts", &rollout.id, "start"])).await {
            Err(CallError::Refused { status: StatusCode::NOT_FOUND, .. }) => {}
            plan => started.push(plan?),
        }
    }
    let coverage = client.call(get(&["coverage"])).await?;
    let alerts = client.list_where(&["alerts"], &query).await?;
    Ok(Status { rollouts, started, coverage, alerts })
}
