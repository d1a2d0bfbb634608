//! The command line.

mod admin;
mod analyze;
mod client;
mod compare;
mod decide;
mod files;
mod follow;
mod gate;
mod host;
mod import;
mod manual;
mod mark;
mod permit;
mod plan;
mod prometheus_access;
mod read;
mod report;
mod rollouts;
mod silence;
mod start;
mod status;
mod variables;
mod webhook;

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::str::FromStr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use strum::{EnumMessage, VariantArray};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::server::{self, Config};

/// Tells what a kernel, microcode or hypervisor patch costs a database fleet.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a collector with this machine as its first host
    Up(server::UpArgs),
    /// Run a collector
    Serve(server::ServeArgs),
    /// Show the rollouts in progress, silent hosts and firing alerts
    Status(status::StatusArgs),
    /// List the hosts
    Hosts(status::HostsArgs),
    /// List the alerts
    Alerts(status::AlertsArgs),
    /// Find steps and judge rollouts in files, with no server
    Analyze(analyze::AnalyzeArgs),
    /// Judge two sets of benchmark runs, with no server and no dates
    Compare(compare::CompareArgs),
    /// Load files, or history from Prometheus, into the collector
    Import(import::ImportArgs),
    /// Judge a latency that a Prometheus has, with or without agents
    Follow(follow::FollowArgs),
    /// Declare the date of a patch that hosts cannot see
    Mark(mark::MarkArgs),
    /// Order the fleet into waves, and say how long the gate will need
    Plan(plan::PlanArgs),
    /// Start a rollout that hands out permits, or turn it round
    Start(start::StartArgs),
    /// Say which hosts may go next: exit 0 some may, 1 stopped, 3 none yet, 4 done, 2 error
    Next(start::NextArgs),
    /// Lease one host: exit 0 go, 1 stopped, 3 not now, 4 already patched, 5 switch over first, 2 error
    Permit(permit::PermitArgs),
    /// Give no more permits for a rollout
    Pause(start::PauseArgs),
    /// Give permits again
    Resume(start::ResumeArgs),
    /// Show what a rollout costs each cohort
    Report(report::ReportArgs),
    /// Say whether a rollout may continue: exit 0 pass, 1 fail, 3 not yet known, 2 error
    Gate(gate::GateArgs),
    /// List every rollout, and what they have cost each instance type in all
    Rollouts(rollouts::RolloutsArgs),
    /// Set the cost that the gate, the alerts and the dashboard allow
    Policy(decide::PolicyArgs),
    /// Allow one rollout's cost up to a size, which opens its gate and resolves its alert
    Accept(decide::AcceptArgs),
    /// Set one check of a rollout's gate aside for a time
    Waive(decide::WaiveArgs),
    /// Stop watching a rollout that is of no interest
    Dismiss(decide::DismissArgs),
    /// Watch a dismissed rollout again
    Restore(decide::RolloutArgs),
    /// Add a note to a rollout's timeline
    Note(decide::NoteArgs),
    /// Show, rename, merge or delete a host
    Host(host::HostArgs),
    /// Retire hosts that were removed or replaced, so that their silence holds up no gate
    Retire(admin::RetireArgs),
    /// Make, list and revoke tokens
    Token(admin::TokenArgs),
    /// Look after the webhooks that alerts are sent to
    Webhook(webhook::WebhookArgs),
    /// Hold alerts back for a time
    Silence(silence::SilenceArgs),
    /// Print the answer of a route below /api/v1, such as `hosts` or `hosts/db-1/latency`
    Api(admin::ApiArgs),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Manual(manual::ManualArgs),
}

/// Every error exits with 2, as a usage error does, since 1 is a gate that failed.
const ERROR: u8 = 2;

pub(crate) fn run() -> ExitCode {
    parse().and_then(execute).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {}", inert(&format!("{error:#}")));
        ExitCode::from(ERROR)
    })
}

/// A collector's flags are read twice: the first time only finds the file that holds their defaults.
fn parse() -> anyhow::Result<(Command, Config)> {
    let command = Cli::parse().command;
    variables::refuse_misspelt(Cli::command)?;
    let (name, file) = match &command {
        Command::Up(args) => ("up", &args.serve.config),
        Command::Serve(args) => ("serve", &args.config),
        _ => ("", &None),
    };
    let (Some(file), Some(plain)) = (file, Cli::command().find_subcommand(name).cloned()) else {
        return Ok((command, Config::default()));
    };
    let config = Config::read(file)?;
    let configured = config.as_defaults_of(plain)?;
    let matches = Cli::command().mut_subcommand(name, |_| configured).get_matches();
    Ok((Cli::from_arg_matches(&matches)?.command, config))
}

fn execute((command, config): (Command, Config)) -> anyhow::Result<ExitCode> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // sqlx repeats, once for each connection, what the collector says better itself.
    let levels = Targets::new().with_default(Level::INFO).with_target("sqlx", Level::ERROR);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.log_internal_errors(false).finish().with(levels).init();
    // Threads would only add to the start of a command that waits for nothing.
    let mut runtime = match command {
        Command::Analyze(_) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Gate(args) => return gate::gate(args).await,
            Command::Next(args) => return start::next(args).await,
            Command::Permit(args) => return permit::permit(args).await,
            Command::Start(args) => start::start(args).await,
            Command::Pause(args) => start::pause(args).await,
            Command::Resume(args) => start::resume(args).await,
            Command::Up(args) => server::run(args.serve, config, Some(args.local)).await,
            Command::Serve(args) => server::run(args, config, None).await,
            Command::Analyze(args) => analyze::analyze(args),
            Command::Status(args) => status::status(args).await,
            Command::Hosts(args) => status::hosts(args).await,
            Command::Alerts(args) => status::alerts(args).await,
            Command::Import(args) => import::import(args).await,
            Command::Follow(args) => follow::follow(args).await,
            Command::Mark(args) => mark::mark(args).await,
            Command::Plan(args) => plan::plan(args).await,
            Command::Report(args) => report::report(args).await,
            Command::Rollouts(args) => rollouts::rollouts(args).await,
            Command::Policy(args) => decide::policy(args).await,
            Command::Accept(args) => decide::accept(args).await,
            Command::Waive(args) => decide::waive(args).await,
            Command::Dismiss(args) => decide::dismiss(args).await,
            Command::Restore(args) => decide::restore(args).await,
            Command::Note(args) => decide::note(args).await,
            Command::Host(args) => host::host(args).await,
            Command::Retire(args) => admin::retire(args).await,
            Command::Token(args) => admin::token(args).await,
            Command::Webhook(args) => webhook::webhook(args).await,
            Command::Silence(args) => silence::silence(args).await,
            Command::Compare(args) => compare::compare(args).await,
            Command::Manual(args) => manual::manual(args, Cli::command()),
            Command::Api(args) => admin::api(args).await,
        }
        .map(|()| ExitCode::SUCCESS)
    });
    // An analysis still running has nothing to save.
    runtime.shutdown_background();
    outcome
}

/// Prints a line or more. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Text that cannot steer a terminal.
fn inert(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, value)| !key.is_empty() && !value.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("write it as NAME=VALUE")
}

/// A flag's parser for one of the service's enums, with each variant's comment as its help.
fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray
        + EnumMessage
        + Display
        + FromStr<Err = strum::ParseError>
        + Clone
        + Send
        + Sync,
{
    let value = |one: &T| PossibleValue::new(one.to_string()).help(one.get_documentation());
    PossibleValuesParser::new(T::VARIANTS.iter().map(value)).try_map(|text| text.parse())
}
