//! `start`, `next`, `pause` and `resume`: a rollout that runs itself.

use std::process::ExitCode;
use std::time::Duration;

use chrono::{DateTime, Utc};
use patchwatch_analysis::Labels;
use patchwatch_analysis::words::some_of;
use patchwatch_formats::parse_when;
use patchwatch_plan::{Next, Step, Window};
use patchwatch_service::rollouts::steer::{NewStart, Pause, StartTerms, Started};
use patchwatch_service::time_of;
use reqwest::Method;

use super::client::{Client, ClientArgs, keep_asking};
use super::gate::percent;
use super::webhook::selector;
use super::{inert, key_value, print, print_json};
use crate::render::text;

#[derive(Debug, clap::Args)]
pub(super) struct StartArgs {
    /// The rollout's id or name, such as the new kernel's release
    rollout: String,
    /// Only hosts with this label. May be repeated
    #[arg(long = "where", value_name = "K=V", value_parser = key_value)]
    selector: Vec<(String, String)>,
    /// Only this host. May be repeated
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Hosts with this label go before all others. May be repeated, in order
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    first: Vec<(String, String)>,
    /// A deadline, as a time or a length such as 5d. Near it, weaker evidence will do
    #[arg(long, value_name = "WHEN", value_parser = deadline)]
    finish_by: Option<DateTime<Utc>>,
    /// When hosts may go, such as "Mon-Fri 22:00-04:00 Europe/Berlin". May be repeated
    #[arg(long, value_name = "SPEC")]
    window: Vec<Window>,
    /// The cost allowed, in percent. It overrides any acceptance too [default: the stored policy, or 5]
    #[arg(long, value_name = "PCT", value_parser = percent)]
    max_change: Option<f64>,
    /// How far a replica may be behind and count as caught up [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_lag: Option<Duration>,
    /// The most hosts that may be away together [default: a tenth and at least 3, or 1 where a standalone host has no role]
    #[arg(long, value_name = "COUNT")]
    at_once: Option<u32>,
    /// Let hosts that are in no cluster go, although their databases are then down
    #[arg(long)]
    standalone: bool,
    /// Let hosts with this label go where nothing shows that their cluster can spare them. May be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    unchecked: Vec<(String, String)>,
    /// Replicas with this label are behind on purpose. May be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    delayed: Vec<(String, String)>,
    /// Take in hosts that run a kernel of another distribution or flavour too
    #[arg(long)]
    any_kernel: bool,
    /// A different number picks different canary hosts
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    seed: u64,
    /// Leave a rollout that was started as it is
    #[arg(long)]
    if_new: bool,
    /// Hand out permits to go back to the earlier level
    #[arg(long)]
    roll_back: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct NextArgs {
    /// The id or name of each started rollout. One that has stopped stops all
    #[arg(value_name = "ROLLOUT", required = true)]
    rollouts: Vec<String>,
    /// Ask about the rollback
    #[arg(long)]
    back: bool,
    /// Ask only about this host. May be repeated
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Keep asking this long while no host may go
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct PauseArgs {
    /// Why, for the timeline
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    target: ResumeArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct ResumeArgs {
    /// The rollout's id or name
    rollout: String,
    #[command(flatten)]
    client: ClientArgs,
}

pub(super) async fn start(args: StartArgs) -> anyhow::Result<()> {
    let each = |pairs: Vec<_>| Vec::from_iter(pairs.into_iter().map(|pair| Labels::from([pair])));
    let terms = StartTerms {
        selector: selector(args.selector)?,
        hosts: args.host,
        first: each(args.first),
        finish_by: args.finish_by,
        windows: args.window.iter().map(Window::to_string).collect(),
        max_change_pct: args.max_change,
        max_lag_ms: args.max_lag.map(|lag| lag.as_millis().try_into().unwrap_or(u32::MAX)),
        at_once: args.at_once,
        standalone: args.standalone,
        unchecked: each(args.unchecked),
        delayed: each(args.delayed),
        any_kernel: args.any_kernel,
        seed: args.seed,
    };
    let new = NewStart { terms, if_new: args.if_new, roll_back: args.roll_back };
    let client = args.client.connect()?;
    let request = client.request(Method::POST, &["rollouts", &args.rollout, "start"]).json(&new);
    let started: Started = client.call(request).await?;
    if args.json { print_json(&started) } else { print(&text::started(&started)) }
}

pub(super) async fn next(args: NextArgs) -> anyhow::Result<ExitCode> {
    let client = args.client.connect()?;
    let is_open = |(next, _): &(Next, _)| next.decision == Step::Wait;
    let why = |(next, _): &(Next, _)| next.reason.clone();
    let (next, all) =
        keep_asking(args.wait, async || ask(&client, &args).await, is_open, why).await?;
    match args.json {
        true => print_json(&next)?,
        false => {
            let mut blocks = Vec::from_iter(all.iter().map(text::started));
            if all.iter().any(|started| started.back.is_some() != args.back) {
                blocks
                    .insert(0, format!("Stopped. {} --back asks about a rollback.\n", next.reason));
            }
            print(&blocks.join("\n"))?;
        }
    }
    Ok(ExitCode::from(match next.decision {
        Step::Go => 0,
        Step::Stop => 1,
        Step::Wait => 3,
        Step::Done => 4,
    }))
}

async fn ask(client: &Client, args: &NextArgs) -> anyhow::Result<(Next, Vec<Started>)> {
    let mut all = Vec::<Started>::new();
    for id in &args.rollouts {
        all.push(client.call(client.request(Method::GET, &["rollouts", id, "start"])).await?);
    }
    let mut steps = Vec::from_iter(all.iter().map(|started| narrowed(started, args)));
    let order = [Step::Stop, Step::Go, Step::Wait, Step::Done];
    steps.sort_by_key(|step| order.iter().position(|one| *one == step.decision));
    let merge = |mut first: Next, other: Next| {
        first.hosts.extend(other.hosts.into_iter().filter(|_| first.decision == Step::Go));
        first
    };
    Ok((steps.into_iter().reduce(merge).unwrap_or_default(), all))
}

/// A rollout's step in the direction, and for the hosts, that were asked about.
fn narrowed(started: &Started, args: &NextArgs) -> Next {
    let forward = || Next::without_hosts(Step::Stop, "The rollout is not being rolled back.");
    let mut step =
        if args.back { started.back.clone().unwrap_or_else(forward) } else { started.next.clone() };
    if args.host.is_empty() || step.decision == Step::Stop {
        return step;
    }
    let asked = std::collections::BTreeSet::from_iter(&args.host);
    let mut open = started.waiting.iter().chain(started.leases.iter().map(|lease| &lease.host));
    if !open.any(|host| asked.contains(host)) {
        return Next::without_hosts(Step::Done, "There is nothing left to do on these hosts.");
    }
    let (own, others): (_, Vec<_>) = step.hosts.into_iter().partition(|host| asked.contains(host));
    step.hosts = own;
    if step.decision == Step::Go && step.hosts.is_empty() {
        let reason = format!("Hosts that were not asked about go first: {}.", some_of(&others));
        (step.decision, step.reason) = (Step::Wait, reason);
    }
    step
}

pub(super) async fn pause(PauseArgs { reason, target }: PauseArgs) -> anyhow::Result<()> {
    let client = target.client.connect()?;
    let request = client.request(Method::POST, &["rollouts", &target.rollout, "pause"]);
    client.call::<()>(request.json(&Pause { reason })).await?;
    print(&inert(&format!("Paused. No host goes until `patchwatch resume {}`.", target.rollout)))
}

pub(super) async fn resume(target: ResumeArgs) -> anyhow::Result<()> {
    let client = target.client.connect()?;
    let route = |last| ["rollouts", &target.rollout, last];
    client.call::<()>(client.request(Method::DELETE, &route("pause"))).await?;
    print(&text::started(&client.call(client.request(Method::GET, &route("start"))).await?))
}

/// A date stands for its beginning.
pub(super) fn deadline(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let after = |length| Utc::now().checked_add_signed(chrono::TimeDelta::from_std(length).ok()?);
    let time = humantime::parse_duration(text).ok().and_then(after);
    time.or_else(|| Some(time_of(parse_when(text, None).ok()?.time)))
        .ok_or("write 5d, 2018-01-10 or 2018-01-10T14:00:00Z")
}
