//! `patchwatch plan`: the waves in which to patch, for a person, a program or Ansible.

use std::io::Write;
use std::path::PathBuf;

use patchwatch_formats::ReadOptions;
use patchwatch_service::rollouts::{Plan, PlanQuery, plan_history};
use reqwest::Method;

use super::client::ClientArgs;
use super::files::read_all;
use super::{print, print_json};
use crate::render::text::{self, Style};

#[derive(Debug, clap::Args)]
pub(super) struct PlanArgs {
    /// Plan the rest of this rollout [default: the one in progress, if there is just one]
    rollout: Option<String>,
    /// Plan a new rollout over every host, whatever is in progress
    #[arg(long, conflicts_with = "rollout")]
    new: bool,
    /// The cost that the gate will allow, in percent [default: the stored policy's strictest, or 5]
    #[arg(long, value_name = "PCT", value_parser = super::gate::percent)]
    max_change: Option<f64>,
    /// Estimate each host's least cost from this patched test host
    #[arg(long, value_name = "HOST")]
    like: Option<String>,
    /// Only hosts with this label. May be repeated
    #[arg(long = "where", value_name = "LABEL=VALUE", value_parser = super::key_value)]
    selector: Vec<(String, String)>,
    /// A different number picks different canary hosts
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    seed: u64,
    /// A deadline for the next step, as a time or a length such as 5d. A started rollout has its own
    #[arg(long, value_name = "WHEN", value_parser = super::start::deadline)]
    finish_by: Option<chrono::DateTime<chrono::Utc>>,
    /// Plan from the history in these files, with no server
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "like")]
    from: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print an inventory for the play patch-in-waves.yml
    #[arg(long, conflicts_with = "json")]
    ansible: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn plan(args: PlanArgs) -> anyhow::Result<()> {
    let query = PlanQuery {
        rollout: args.rollout,
        new: args.new,
        max_change_pct: args.max_change,
        like: args.like,
        label: args.selector.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        seed: args.seed,
        finish_by: args.finish_by,
    };
    let plan: Plan = if args.from.is_empty() {
        let client = args.client.connect()?;
        let labels: Vec<_> = query.label.iter().map(|label| ("label", label)).collect();
        let request = client.request(Method::GET, &["plan"]).query(&labels);
        let request = request.query(&[("rollout", &query.rollout), ("like", &query.like)]);
        let request = request.query(&[("new", query.new)]).query(&[("seed", query.seed)]);
        let request = request.query(&[("finish_by", query.finish_by)]);
        client.call(request.query(&[("max_change_pct", args.max_change)])).await?
    } else {
        plan_history(read_all(&args.from, &ReadOptions::default(), false)?.to_dataset(), &query)?
    };
    match (args.json, args.ansible) {
        (true, _) => print_json(&plan),
        (_, true) => {
            // The inventory goes to a file, and what it leaves out must still be seen.
            let (inventory, notes) =
                (text::inventory(&plan)?, Style::Text.list("note:", &plan.notes));
            if !plan.notes.is_empty() {
                let _ = write!(std::io::stderr(), "{notes}");
            }
            print(&inventory)
        }
        _ => print(&text::plan(&plan, Style::Text)),
    }
}
