//! `patchwatch mark`: declaring a patch date.

use anyhow::anyhow;
use chrono::{SecondsFormat, Utc};
use patchwatch_formats::parse_when;
use patchwatch_service::rollouts::{NewMark, Rollout};
use patchwatch_service::time_of;
use reqwest::Method;

use super::client::ClientArgs;
use super::{key_value, print};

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
    /// Take back every date declared under this name
    #[arg(long, conflicts_with_all = ["at", "selector"])]
    remove: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn mark(args: MarkArgs) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let Some(at) = args.at else {
        client
            .call::<()>(client.request(Method::DELETE, &["rollouts", &args.name, "marks"]))
            .await?;
        return print("Removed.");
    };
    let at = spelled(&at)?;
    let count = args.selector.len();
    let mark =
        NewMark { name: args.name, at: at.clone(), selector: args.selector.into_iter().collect() };
    anyhow::ensure!(
        mark.selector.len() == count,
        "--where repeats a label; mark once for each value"
    );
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
