//! `patchwatch report`: a rollout's verdicts for a person.

use anyhow::bail;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, ClientArgs};
use super::{print, print_json};
use crate::api::Rollout;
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
    let json: Value =
        client.call(client.request(Method::GET, &["rollouts", &id]).query(&by)).await?;
    if args.json {
        return print_json(&json);
    }
    print(&render(
        &Rollout::deserialize(json)?,
        if args.markdown { Style::Markdown } else { Style::Text },
    ))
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
    bail!("no rollout is in progress; name one of: {}", ids.join(", "))
}

fn render(rollout: &Rollout, style: Style) -> String {
    let hosts = rollout.hosts;
    let mut facts = vec![format!("began {}", rollout.started_at.format("%Y-%m-%d %H:%M UTC"))];
    facts.extend(
        (hosts.total > 0).then(|| format!("{} of {} hosts patched", hosts.patched, hosts.total)),
    );
    facts.extend((hosts.rolled_back > 0).then(|| format!("{} rolled back", hosts.rolled_back)));
    let mut lines = vec![facts.join(", ")];
    lines.extend(rollout.fingerprint_changes.iter().take(CHANGES_SHOWN).map(ToString::to_string));
    let more = rollout.fingerprint_changes.len().saturating_sub(CHANGES_SHOWN);
    lines.extend((more > 0).then(|| format!("and {more} more changes, which --json lists")));
    if rollout.impacts.is_empty() {
        lines.push("no host or imported series has had this patch yet".into());
    }
    format!("{}\n{}", impacts_table(&rollout.impacts, style), style.list(&rollout.name, &lines))
        .trim_start()
        .into()
}
