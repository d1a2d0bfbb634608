//! `patchwatch follow`: the latencies that the collector reads from a Prometheus.

use std::time::Duration;

use anyhow::bail;
use patchwatch_analysis::words::count;
use patchwatch_service::follows::{Follow, FollowState, NewFollow, Preview};
use patchwatch_service::promql::Access;
use reqwest::Method;

use super::client::{Client, ClientArgs};
use super::files::progress_bar;
use super::prometheus_access::AccessArgs;
use super::{admin, inert, print};
use crate::render::text::Listing;

#[derive(Debug, clap::Args)]
pub(super) struct FollowArgs {
    #[command(subcommand)]
    action: FollowAction,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Subcommand)]
enum FollowAction {
    /// Take a latency's history from a Prometheus, and keep following it
    Add(Box<AddArgs>),
    /// List the follows as JSON, each with its state
    List(admin::Output),
    /// Stop following. What was stored stays
    Remove { name: String },
}

#[derive(Debug, clap::Args)]
struct AddArgs {
    /// What to call it
    name: String,
    #[command(flatten)]
    access: AccessArgs,
    /// A classic or native histogram, or a summary
    #[arg(long, value_name = "METRIC", required_unless_present = "query")]
    histogram: Option<String>,
    /// A counter of failed requests, with the same host label
    #[arg(long, value_name = "METRIC")]
    errors: Option<String>,
    /// Label matchers for both, such as 'job="api"'
    #[arg(long, value_name = "MATCHERS")]
    selector: Option<String>,
    /// In place of a histogram: each host's mean latency
    #[arg(long, value_name = "PROMQL", conflicts_with_all = ["histogram", "errors", "selector"])]
    query: Option<String>,
    /// With --query: each host's requests a second
    #[arg(long, value_name = "PROMQL", conflicts_with = "histogram")]
    load_query: Option<String>,
    /// s, ms, us or ns [default: the one in the histogram's name, else s]
    #[arg(long)]
    unit: Option<String>,
    /// The label that names the database host; a port is dropped [default: server_address, host and the like]
    #[arg(long, value_name = "LABEL")]
    host_label: Option<String>,
    /// The targets' label that names the instance type [default: instance_type and the like]
    #[arg(long, value_name = "LABEL")]
    instance_type_label: Option<String>,
    /// The one that names the host's role [default: role]
    #[arg(long, value_name = "LABEL")]
    role_label: Option<String>,
    /// The one that names the hosts that hold the same data [default: cluster]
    #[arg(long, value_name = "LABEL")]
    cluster_label: Option<String>,
    /// 1 for each replica and 0 for each primary [default: the usual exporters' series]
    #[arg(long, value_name = "PROMQL", conflicts_with = "role_label")]
    role_query: Option<String>,
    /// Series with the label `cluster`, for each host
    #[arg(long, value_name = "PROMQL", conflicts_with = "cluster_label")]
    cluster_query: Option<String>,
    /// Each replica's lag in seconds [default: the usual exporters' series]
    #[arg(long, value_name = "PROMQL")]
    lag_query: Option<String>,
    /// How far back to begin [default: 14d]
    #[arg(long, value_name = "TIME")]
    history: Option<String>,
    /// The time between points: 5m, 1m or seconds that divide a minute [default: 1m]
    #[arg(long, value_name = "TIME")]
    step: Option<String>,
    /// Return at once, while the collector takes the history
    #[arg(long)]
    no_wait: bool,
    /// Only show what it finds and what is missing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn follow(args: FollowArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    match args.action {
        FollowAction::Add(args) => add(&client, *args).await,
        FollowAction::List(output) => output.list(&args.client, "follows", &Listing::FOLLOWS).await,
        FollowAction::Remove { name } => {
            Ok(client.call(client.request(Method::DELETE, &["follows", &name])).await?)
        }
    }
}

async fn add(client: &Client, args: AddArgs) -> anyhow::Result<()> {
    let Access { url, token, headers, ca } = args.access.read()?;
    let new = NewFollow {
        name: args.name,
        url,
        token,
        headers,
        ca,
        histogram: args.histogram,
        errors: args.errors,
        selector: args.selector,
        query: args.query,
        load_query: args.load_query,
        unit: args.unit,
        host_label: args.host_label,
        instance_type_label: args.instance_type_label,
        role_label: args.role_label,
        cluster_label: args.cluster_label,
        role_query: args.role_query,
        cluster_query: args.cluster_query,
        lag_query: args.lag_query,
        history: args.history,
        step: args.step,
    };
    if args.dry_run {
        let found: Preview =
            client.call(client.request(Method::POST, &["follow-previews"]).json(&new)).await?;
        return print(&inert(&found.notes.join("\n")));
    }
    let mut follow: Follow =
        client.call(client.request(Method::POST, &["follows"]).json(&new)).await?;
    print(&inert(&follow.notes.join("\n")))?;
    if args.no_wait {
        return print(
            "The collector is taking its history. `patchwatch follow list` shows how far it has come.",
        );
    }
    print("The collector is taking its history, and goes on if you press Ctrl-C.")?;
    let progress = progress_bar(100, "{pos}%");
    while follow.caught_up_at.is_none() {
        if let Some(problem) = follow.problem.filter(|_| follow.state == FollowState::Failing) {
            bail!("{problem}. The follow is added, and keeps trying; see `patchwatch follow list`");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        follow = client.call(client.request(Method::GET, &["follows", &new.name])).await?;
        progress.set_position(follow.progress_pct as u64);
    }
    drop(progress);
    let problem =
        follow.problem.map(|problem| format!(" It holds the gate: {problem}.")).unwrap_or_default();
    print(&inert(&format!(
        "Following {}.{problem} `patchwatch report` shows any rollout.",
        count(follow.hosts, "host")
    )))
}
