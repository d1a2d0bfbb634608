//! `patchwatch report`: a rollout's verdicts for a person.

use std::path::PathBuf;

use anyhow::{Context, bail};
use patchwatch_service::rollouts::{Entry, Rollout};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, ClientArgs};
use super::{print, print_json};
use crate::render::text::{self, Answer, Screen, Style};

#[derive(Debug, clap::Args)]
pub(super) struct ReportArgs {
    /// The rollout's id or name [default: the one in progress]
    rollout: Option<String>,
    /// Form cohorts by this label. May be repeated [default: instance_type]
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    by: Vec<String>,
    /// Show all the evidence: every cohort, kernel functions, who is next, coverage and the timeline
    #[arg(long)]
    full: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the full report as Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Write one self-contained page, with charts, to this file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "markdown"])]
    html: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn report(args: ReportArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let id = match args.rollout {
        Some(id) => id,
        None => default_rollout(&client).await?,
    };
    let by: Vec<_> = args.by.iter().map(|label| ("by", label)).collect();
    if let Some(file) = &args.html {
        let request = client.request(Method::GET, &["rollouts", &id, "report"]).query(&by);
        let page = client.fetch(request).await?;
        std::fs::write(file, page).with_context(|| format!("cannot write {file:?}"))?;
        return print(&format!("Wrote {}.", file.display()));
    }
    // Asked first, since it brings the verdicts up to date.
    let gate: Value = client.call(client.request(Method::GET, &["rollouts", &id, "gate"])).await?;
    let mut json: Value =
        client.call(client.request(Method::GET, &["rollouts", &id]).query(&by)).await?;
    let timeline = async || client.list::<Entry>(&["rollouts", &id, "timeline"]).await;
    if args.json {
        json["gate"] = gate;
        json["timeline"] = serde_json::to_value(timeline().await?)?;
        return print_json(&json);
    }
    let rollout = Rollout::deserialize(json)?;
    let answer = Answer::deserialize(gate)?;
    if !args.full && !args.markdown {
        return print(&text::summary(&rollout, &answer, Screen::of_stdout()));
    }
    let simulated = rollout.simulated.then_some(("label", "simulated=true"));
    let coverage = client.request(Method::GET, &["coverage"]).query(simulated.as_slice());
    let style = if args.markdown { Style::Markdown } else { Style::Text };
    print(&text::report(
        &rollout,
        &answer.gate,
        &client.call(coverage).await?,
        &timeline().await?,
        style,
    ))
}

async fn default_rollout(client: &Client) -> anyhow::Result<String> {
    if let Some(id) = client.rollout_in_progress().await? {
        return Ok(id);
    }
    let ids: Vec<_> = client
        .list::<Rollout>(&["rollouts"])
        .await?
        .into_iter()
        .map(|rollout| rollout.id)
        .collect();
    if ids.is_empty() {
        bail!(
            "there is no rollout yet; one starts when a host's kernel, microcode or mitigations \
             change, or with `patchwatch mark NAME --at WHEN`"
        );
    }
    bail!("no real rollout is in progress; name one of: {}", ids.join(", "))
}
