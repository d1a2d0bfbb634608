//! The commands that decide: `policy`, `accept`, `waive`, `dismiss`, `restore` and `note`.

use std::time::Duration;

use anyhow::ensure;
use patchwatch_analysis::{CheckName, USUAL_COST_PCT};
use patchwatch_service::labels;
use patchwatch_service::policy::{Allowance, NewRule};
use patchwatch_service::rollouts::decisions::{Dismissal, NewAcceptance, Note};
use patchwatch_service::rollouts::waivers::{NewWaiver, Waiver};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Client, ClientArgs};
use super::gate::percent;
use super::webhook::selector;
use super::{inert, key_value, one_of, print};
use crate::render::text::{self, Listing, Screen};

#[derive(Debug, clap::Args)]
pub(super) struct PolicyArgs {
    #[command(subcommand)]
    action: PolicyAction,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Subcommand)]
enum PolicyAction {
    /// Set the allowed cost. A host takes the matching rule that has the most labels
    Set {
        /// The cost allowed, in percent
        #[arg(long, value_name = "PCT", value_parser = percent)]
        max_change: f64,
        /// A latency may always grow by this many microseconds, whatever share of it they are
        #[arg(long, value_name = "US", value_parser = microseconds)]
        floor_us: Option<f64>,
        /// Only hosts with this label. May be repeated
        #[arg(long = "where", value_name = "K=V", value_parser = key_value)]
        selector: Vec<(String, String)>,
    },
    /// List the rules
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a rule by its id
    Remove { id: u64 },
}

#[derive(Debug, clap::Args)]
pub(super) struct AcceptArgs {
    /// The rollout's id or name
    rollout: String,
    /// The largest cost that is accepted, in percent
    #[arg(long, value_name = "PCT", value_parser = percent, required_unless_present = "withdraw")]
    up_to: Option<f64>,
    /// Only for cohorts whose hosts all have this label, or for one role. May be repeated
    #[arg(long = "where", value_name = "K=V", value_parser = key_value)]
    selector: Vec<(String, String)>,
    /// Why, for the timeline
    #[arg(long, value_name = "TEXT", required_unless_present = "withdraw")]
    reason: Option<String>,
    /// Take back the acceptance with this --where, or without one, all of the rollout's
    #[arg(long, conflicts_with_all = ["up_to", "reason"])]
    withdraw: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct WaiveArgs {
    #[command(flatten)]
    target: RolloutArgs,
    /// The check to set aside
    #[arg(long, value_name = "NAME", value_parser = one_of::<CheckName>())]
    check: CheckName,
    /// Only for what it finds on hosts with this label. May be repeated
    #[arg(long = "where", value_name = "K=V", value_parser = key_value)]
    selector: Vec<(String, String)>,
    /// How long, such as 24h. 0s ends a waiver
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    length: Duration,
    /// Why, for the timeline
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

#[derive(Debug, clap::Args)]
pub(super) struct DismissArgs {
    #[command(flatten)]
    target: RolloutArgs,
    /// Why, for the timeline
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

#[derive(Debug, clap::Args)]
pub(super) struct NoteArgs {
    #[command(flatten)]
    target: RolloutArgs,
    /// What to add to its timeline
    text: String,
}

#[derive(Debug, clap::Args)]
pub(super) struct RolloutArgs {
    /// The rollout's id or name
    rollout: String,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn policy(args: PolicyArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    match args.action {
        PolicyAction::Set { max_change, floor_us, selector: pairs } => {
            let new = NewRule { selector: selector(pairs)?, max_change_pct: max_change, floor_us };
            let rule: Allowance =
                client.call(client.request(Method::POST, &["policy"]).json(&new)).await?;
            // A rule may well come before its hosts, so this is no error.
            let labels =
                new.selector.iter().map(|(name, value)| ("label", format!("{name}={value}")));
            let query = Vec::from_iter(labels.chain([("limit", "1".into())]));
            let hosts: serde_json::Value =
                client.call(client.request(Method::GET, &["hosts"]).query(&query)).await?;
            let is_idle = !new.selector.is_empty() && hosts["items"][0].is_null();
            let doubt =
                if is_idle { " No host has those labels yet; check their spelling." } else { "" };
            print(&inert(&format!("Rule {} allows {}.{doubt}", rule.id, rule.in_words())))
        }
        PolicyAction::List { json } => {
            let rules: Vec<Value> = client.list(&["policy"]).await?;
            super::status::print_list(&Listing::RULES, &rules, json)?;
            if json || rules.iter().any(|rule| rule["where"] == json!({})) {
                return Ok(());
            }
            print(&format!("Where no rule applies: {USUAL_COST_PCT}%"))
        }
        PolicyAction::Remove { id } => super::admin::delete(&args.client, "policy", id).await,
    }
}

/// Ends with the gate's answer, since an acceptance may cover less than was meant.
pub(super) async fn accept(args: AcceptArgs) -> anyhow::Result<()> {
    let (client, selector) = (args.client.connect()?, selector(args.selector)?);
    let route = ["rollouts", &args.rollout, "acceptances"];
    if let Some((up_to_pct, reason)) = args.up_to.zip(args.reason) {
        let request = client.request(Method::POST, &route).json(&NewAcceptance {
            up_to_pct,
            selector,
            reason,
        });
        print(&inert(&format!(
            "Accepted up to {}.",
            client.call::<Allowance>(request).await?.in_words()
        )))?;
    } else {
        let mut all = client.list::<Allowance>(&route).await?;
        all.retain(|one| selector.is_empty() || one.selector == selector);
        ensure!(
            !all.is_empty(),
            "nothing was accepted{}; `patchwatch rollouts` shows what was",
            labels::narrowing(&selector)
        );
        for one in all {
            client
                .call::<()>(
                    client.request(Method::DELETE, &[&route[..], &[&one.id.to_string()]].concat()),
                )
                .await?;
            print(&inert(&format!("Withdrew {}.", one.in_words())))?;
        }
    }
    print_gate(&client, &args.rollout).await
}

/// Ends with the gate's answer too.
pub(super) async fn waive(args: WaiveArgs) -> anyhow::Result<()> {
    let WaiveArgs { target, check, selector: pairs, length, reason } = args;
    let (client, seconds) =
        (target.client.connect()?, length.as_secs().try_into().unwrap_or(u32::MAX));
    let new = NewWaiver { check, selector: selector(pairs)?, seconds, reason };
    let request = client.request(Method::POST, &["rollouts", &target.rollout, "waivers"]);
    client.call::<Waiver>(request.json(&new)).await?;
    print_gate(&client, &target.rollout).await
}

async fn print_gate(client: &Client, rollout: &str) -> anyhow::Result<()> {
    let answer: text::Answer =
        client.call(client.request(Method::GET, &["rollouts", rollout, "gate"])).await?;
    let decision = answer.gate.decision;
    print(&text::gate(&[answer], decision, false, Screen::of_stdout()))
}

pub(super) async fn dismiss(DismissArgs { target, reason }: DismissArgs) -> anyhow::Result<()> {
    let client = target.client.connect()?;
    client
        .call::<()>(
            client
                .request(Method::POST, &["rollouts", &target.rollout, "dismissal"])
                .json(&Dismissal { reason }),
        )
        .await?;
    print("Dismissed. It raises no alert until `patchwatch restore`, or until it has spread.")
}

pub(super) async fn restore(target: RolloutArgs) -> anyhow::Result<()> {
    let client = target.client.connect()?;
    client
        .call::<()>(client.request(Method::DELETE, &["rollouts", &target.rollout, "dismissal"]))
        .await?;
    print("Restored.")
}

pub(super) async fn note(NoteArgs { target, text }: NoteArgs) -> anyhow::Result<()> {
    let client = target.client.connect()?;
    client
        .call::<()>(
            client
                .request(Method::POST, &["rollouts", &target.rollout, "timeline"])
                .json(&Note { text }),
        )
        .await?;
    print("Noted.")
}

fn microseconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|us: &f64| us.is_finite() && *us >= 0.0)
        .ok_or("give microseconds from 0 up, with no unit")
}
