//! `patchwatch gate`: whether a rollout may continue, as an exit status.

use std::process::ExitCode;
use std::time::Duration;

use patchwatch_analysis::{Decision, Finding, Gate};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Client, ClientArgs, keep_asking};
use super::{print, print_json};
use crate::render::text::{self, Answer, Screen};

#[derive(Debug, clap::Args)]
pub(super) struct GateArgs {
    /// The id or name of each rollout. The worst decides [default: the one in progress]
    #[arg(value_name = "ROLLOUT")]
    rollouts: Vec<String>,
    /// Ask about every rollout in progress
    #[arg(long)]
    all: bool,
    /// The cost allowed, in percent. It overrides any acceptance too [default: the stored policy, or 5]
    #[arg(long, value_name = "PCT", value_parser = percent)]
    max_change: Option<f64>,
    /// The share of a cohort's patched hosts that may be silent, in percent
    #[arg(long, value_name = "PCT", default_value_t = 10.0, value_parser = percent)]
    max_silent: f64,
    /// Keep asking this long while the answer is not known
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Form cohorts by this label. May be repeated [default: instance_type]
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    by: Vec<String>,
    /// Ask only about hosts with this label, such as env=staging. May be repeated
    #[arg(long = "where", value_name = "K=V", value_parser = super::key_value)]
    selector: Vec<(String, String)>,
    /// No pass until a patched host has this label, such as role=primary. May be repeated
    #[arg(long, value_name = "LABEL=VALUE", value_parser = super::key_value)]
    require: Vec<(String, String)>,
    /// Show every finding, and not only those that decide
    #[arg(long)]
    full: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn gate(args: GateArgs) -> anyhow::Result<ExitCode> {
    let client = args.client.connect()?;
    let is_open = |json: &Value| json["decision"] == "unknown";
    let why = |json: &Value| json["reasons"][0].as_str().unwrap_or_default().to_owned();
    let json = keep_asking(args.wait, async || ask(&client, &args).await, is_open, why).await?;
    let decision = Decision::deserialize(&json["decision"])?;
    let code = match decision {
        Decision::Pass => 0,
        Decision::Fail => 1,
        Decision::Unknown => 3,
    };
    if args.json {
        print_json(&json)?;
    } else {
        print(&in_words(&json, decision, args.full))?;
    }
    Ok(ExitCode::from(code))
}

fn in_words(json: &Value, decision: Decision, full: bool) -> String {
    let each = json["rollouts"].as_array().filter(|each| !each.is_empty());
    let each = each.map_or(std::slice::from_ref(json), Vec::as_slice);
    match each.iter().map(Answer::deserialize).collect::<Result<Vec<_>, _>>() {
        Ok(mut answers) => {
            answers.sort_by_key(|one| one.gate.decision);
            text::gate(&answers, decision, full, Screen::of_stdout())
        }
        // A newer collector may have checks that this program does not know. Its sentences still serve.
        Err(_) => {
            let reasons =
                json["reasons"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let lines = reasons.map(|reason| Screen::of_stdout().paragraph("  ", reason));
            format!("{}.\n{}", decision.in_words(), String::from_iter(lines))
        }
    }
}

async fn ask(client: &Client, args: &GateArgs) -> anyhow::Result<Value> {
    let ids = match &args.rollouts[..] {
        [] if !args.all => Vec::from_iter(client.rollout_in_progress().await?),
        named => named.to_vec(),
    };
    let request = match &ids[..] {
        [] if !args.all => {
            let gate = Gate { decision: Decision::Unknown, findings: vec![Finding::no_rollout()] };
            return Ok(
                json!({"rollout": null, "decision": gate.decision, "reasons": gate.reasons(), "checks": [], "findings": gate.findings}),
            );
        }
        [id] if !args.all => client.request(Method::GET, &["rollouts", id, "gate"]),
        _ => client
            .request(Method::GET, &["gate"])
            .query(&[("all", args.all)])
            .query(&Vec::from_iter(ids.iter().map(|id| ("rollout", id)))),
    };
    let required = args.require.iter().map(|(name, value)| ("require", format!("{name}={value}")));
    let only = args.selector.iter().map(|(name, value)| ("label", format!("{name}={value}")));
    let labels: Vec<_> =
        args.by.iter().map(|label| ("by", label.clone())).chain(required).chain(only).collect();
    let limits = [("max_change_pct", args.max_change), ("max_silent_pct", Some(args.max_silent))];
    Ok(client.call(request.query(&limits).query(&labels)).await?)
}

pub(super) fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage from 0 up")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_that_only_a_newer_collector_knows_is_still_told() {
        let finding =
            json!({"check": "power", "decision": "fail", "hosts": [], "fact": {"kind": "hot"}});
        let json = json!({"decision": "fail", "reasons": ["It runs hot."], "findings": [finding]});
        assert_eq!(in_words(&json, Decision::Fail, false), "The gate fails.\n  It runs hot.\n");
    }
}
