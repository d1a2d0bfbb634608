//! `patchwatch report`: a rollout's verdicts for a person.

use std::path::PathBuf;

use anyhow::{Context, bail};
use patchwatch_analysis::cohort_name;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, ClientArgs};
use super::{print, print_json};
use crate::api::Rollout;
use crate::explain::{Coverage, hosts_in_words, some_among};
use crate::offline::{Style, impacts_table};

#[derive(Debug, clap::Args)]
pub(super) struct ReportArgs {
    /// The rollout's id or name [default: the one in progress]
    rollout: Option<String>,
    /// Form cohorts by this label. May be repeated [default: instance_type]
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    by: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Write one self-contained page, with charts, to this file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "markdown"])]
    html: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

const CHANGES_SHOWN: usize = 6;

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
    let json: Value =
        client.call(client.request(Method::GET, &["rollouts", &id]).query(&by)).await?;
    if args.json {
        return print_json(&json);
    }
    let rollout = Rollout::deserialize(json)?;
    let simulated = rollout.simulated.then_some(("label", "simulated=true"));
    let coverage = client.request(Method::GET, &["coverage"]).query(simulated.as_slice());
    let style = if args.markdown { Style::Markdown } else { Style::Text };
    print(&render(&rollout, &client.call(coverage).await?, style))
}

async fn default_rollout(client: &Client) -> anyhow::Result<String> {
    if let Some(id) = client.rollout_in_progress().await? {
        return Ok(id);
    }
    let ids: Vec<_> =
        client.list::<Rollout>("rollouts").await?.into_iter().map(|rollout| rollout.id).collect();
    if ids.is_empty() {
        bail!(
            "there is no rollout yet; one starts when a host's kernel, microcode or mitigations \
             change, or with `patchwatch mark NAME --at WHEN`"
        );
    }
    bail!("no real rollout is in progress; name one of: {}", ids.join(", "))
}

fn render(rollout: &Rollout, coverage: &Coverage, style: Style) -> String {
    let mut lists = vec![(rollout.name.clone(), facts(rollout))];
    let why = rollout.explanations.iter();
    lists.extend(why.map(|why| (format!("why: {}", cohort_name(&why.cohort)), why.text.clone())));
    lists.push(("who is next".into(), rollout.forecast.text.clone()));
    for advice in rollout.advice.chunk_by(|a, b| a.cohort == b.cohort) {
        let lines = advice.iter().map(|one| format!("{} {}", one.text, one.measurement));
        lists.push((format!("what to do: {}", cohort_name(&advice[0].cohort)), lines.collect()));
    }
    lists.push((format!("coverage of {}", hosts_in_words(coverage.hosts)), exposed(coverage)));
    lists.retain(|(_, lines)| !lines.is_empty());
    let lists = lists.iter().map(|(title, lines)| style.list(title, lines));
    let blocks: Vec<_> =
        [impacts_table(&rollout.impacts, style)].into_iter().chain(lists).collect();
    blocks.join("\n").trim_start().into()
}

fn exposed(coverage: &Coverage) -> Vec<String> {
    let mut lists = Vec::new();
    for flaw in &coverage.flaws {
        lists.push((format!("vulnerable to {}", flaw.name), &flaw.vulnerable));
        lists.push((format!("partly exposed to {}", flaw.name), &flaw.partial));
        lists.push((format!("state of {} unknown", flaw.name), &flaw.unknown));
    }
    lists.push(("silent".into(), &coverage.silent));
    lists.push(("kernel reports no flaws".into(), &coverage.unreported));
    lists.retain(|(_, hosts)| hosts.count > 0);
    lists
        .iter()
        .map(|(what, hosts)| format!("{what}: {}", some_among(&hosts.names, hosts.count)))
        .collect()
}

fn facts(rollout: &Rollout) -> Vec<String> {
    let hosts = rollout.hosts;
    let mut facts = vec![format!("began {}", rollout.started_at.format("%Y-%m-%d %H:%M UTC"))];
    facts.extend(
        (hosts.total > 0).then(|| format!("{} of {} hosts patched", hosts.patched, hosts.total)),
    );
    facts.extend((hosts.rolled_back > 0).then(|| format!("{} rolled back", hosts.rolled_back)));
    facts.extend(rollout.simulated.then(|| "all simulated".into()));
    let mut lines = vec![facts.join(", ")];
    lines.extend(rollout.fingerprint_changes.iter().take(CHANGES_SHOWN).map(ToString::to_string));
    let more = rollout.fingerprint_changes.len().saturating_sub(CHANGES_SHOWN);
    lines.extend((more > 0).then(|| format!("and {more} more changes, which --json lists")));
    if rollout.impacts.is_empty() {
        lines.push("no host or imported series has had this patch yet".into());
    }
    lines
}
