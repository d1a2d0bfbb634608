//! `patchwatch permit`: whether one host may go now, as an exit status.

use std::process::ExitCode;
use std::time::Duration;

use patchwatch_proto::{Permit, PermitDecision};
use patchwatch_service::rollouts::steer::PermitQuery;
use reqwest::Method;

use super::client::{ClientArgs, keep_asking};
use super::{inert, print, print_json};

#[derive(Debug, clap::Args)]
pub(super) struct PermitArgs {
    /// The host's name
    host: String,
    /// The rollout's id or name [default: the latest started one that has the host still to patch]
    #[arg(long)]
    rollout: Option<String>,
    /// Ask for a permit to roll the host back
    #[arg(long)]
    back: bool,
    /// Ask whether the host has returned and its permit is over: exit 0 yes, 1 it is lost, 3 not yet
    #[arg(long, conflicts_with_all = ["rollout", "back"])]
    returned: bool,
    /// End the host's permit, whatever its state
    #[arg(long, conflicts_with_all = ["rollout", "back", "returned", "wait", "json"])]
    release: bool,
    /// Keep asking this long while the answer is "not now"
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn permit(args: PermitArgs) -> anyhow::Result<ExitCode> {
    let (client, route) = (args.client.connect()?, ["hosts", &args.host, "permit"]);
    if args.release {
        client.call::<()>(client.request(Method::DELETE, &route)).await?;
        return print(&inert(&format!("{} holds no permit now.", args.host)))
            .map(|()| ExitCode::SUCCESS);
    }
    let query = PermitQuery { rollout: args.rollout, back: args.back };
    let ask = async || {
        let request = match args.returned {
            true => client.request(Method::GET, &route),
            false => client.request(Method::POST, &route).query(&query),
        };
        Ok(client.call::<Permit>(request).await?)
    };
    let is_open = |one: &Permit| one.decision == PermitDecision::Wait;
    let permit = keep_asking(args.wait, ask, is_open, |one| one.reason.clone()).await?;
    let has_returned = args.returned && permit.decision == PermitDecision::Done;
    match args.json {
        true => print_json(&permit)?,
        false => {
            print(&inert(&if has_returned { permit.reason.clone() } else { permit.in_words() }))?
        }
    }
    Ok(ExitCode::from(if has_returned { 0 } else { permit.exit_code() }))
}
