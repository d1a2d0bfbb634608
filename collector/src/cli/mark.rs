//! `patchwatch mark`: declaring a patch date.

use anyhow::anyhow;
use chrono::{SecondsFormat, Utc};
use patchwatch_analysis::words::list;
use patchwatch_formats::parse_when;
use patchwatch_service::rollouts::{DeclaredDate, NewMark, Rollout};
use patchwatch_service::{Labels, time_of};
use reqwest::Method;

use super::client::{Client, ClientArgs};
use super::webhook::selector;
use super::{inert, key_value, print};

#[derive(Debug, clap::Args)]
pub(super) struct MarkArgs {
    /// The rollout's name. Marking it again adds a wave
    name: String,
    /// When the patch was applied: `now`, a time, or a date, whose whole day is left out
    #[arg(long, value_name = "WHEN", required_unless_present = "remove")]
    at: Option<String>,
    /// Only hosts with this label; `host` and `instance_type` are labels too. May be repeated
    #[arg(long = "where", value_name = "K=V", value_parser = key_value)]
    selector: Vec<(String, String)>,
    /// Take back the dates declared under this name: all, or those with this --at or --where
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn mark(args: MarkArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let (at, selector) = (args.at.as_deref().map(spelled).transpose()?, selector(args.selector)?);
    let Some(at) = at.clone().filter(|_| !args.remove) else {
        return remove(&client, &args.name, at, &selector).await;
    };
    let mark = NewMark { name: args.name, at: at.clone(), selector };
    let rollout: Rollout =
        client.call(client.request(Method::POST, &["rollouts"]).json(&mark)).await?;
    let reach = match (rollout.hosts.patched, rollout.impacts.len()) {
        _ if rollout.scheduled => "it is scheduled, and counts from then".into(),
        (0, 0) => "no host or imported series matches it yet".into(),
        (0, _) => "it applies to imported series".into(),
        (patched, _) => format!("{patched} of {} hosts patched", rollout.hosts.total),
    };
    print(&format!("Marked rollout {} at {at}: {reach}.", rollout.id))
}

async fn remove(
    client: &Client,
    name: &str,
    at: Option<String>,
    selector: &Labels,
) -> anyhow::Result<()> {
    if at.is_none() && selector.is_empty() {
        client.call::<()>(client.request(Method::DELETE, &["rollouts", name, "marks"])).await?;
        return print("Removed.");
    }
    let all = client.list::<DeclaredDate>(&["rollouts", name, "marks"]).await?;
    let is_meant = |mark: &&DeclaredDate| {
        at.as_ref().is_none_or(|at| *at == mark.at)
            && (selector.is_empty() || *selector == mark.selector)
    };
    let known = Vec::from_iter(all.iter().map(DeclaredDate::in_words));
    anyhow::ensure!(
        all.iter().any(|mark| is_meant(&mark)),
        "it has no such mark; it has: {}",
        list(&known, 20, known.len())
    );
    for mark in all.iter().filter(is_meant) {
        client
            .call::<()>(
                client.request(Method::DELETE, &["rollouts", name, "marks", &mark.id.to_string()]),
            )
            .await?;
        print(&inert(&format!("Removed {}.", mark.in_words())))?;
    }
    Ok(())
}

fn spelled(text: &str) -> anyhow::Result<String> {
    if text.eq_ignore_ascii_case("now") {
        return Ok(Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true));
    }
    let when = parse_when(text, None).map_err(|_| {
        anyhow!("--at {text:?} is not a clear date; write now, 2018-01-03 or 2018-01-03T14:00:00Z")
    })?;
    let time = time_of(when.time);
    Ok(if when.whole_day {
        time.date_naive().to_string()
    } else {
        time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
    })
}
