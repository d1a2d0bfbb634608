//! Starting and stopping a collector, with the Postgres and the agent that it may bring along.

mod args;
mod child;
mod config;
mod connection;
mod data_dir;
mod demo;
mod follows;
mod listener;
mod local_agent;
mod login;
mod postgres;
mod tls;
mod webhooks;

use std::path::PathBuf;

use anyhow::Context as _;
use patchwatch_service::access::{Access, Scope, new_token};
use patchwatch_service::{Service, jobs};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub(crate) use self::args::{LocalArgs, ServeArgs, UpArgs};
pub(crate) use self::config::Config;
use self::data_dir::DataDir;
use self::demo::Demo;
use self::listener::Listener;
use self::local_agent::LocalAgent;
pub(crate) use self::login::Login;
use self::postgres::Postgres;
use self::tls::Tls;
pub(crate) use self::webhooks::read_secret;
use crate::http;

const JOB_CONNECTIONS: u32 = 10;

/// Runs until SIGINT or SIGTERM. With `local`, this machine is the first host.
///
/// Must be called on the main thread: children die with the thread that started them.
pub(crate) async fn run(
    args: ServeArgs,
    config: Config,
    local: Option<LocalArgs>,
) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let listener = Listener::bind(&args).await?;
    let needs_folder = args.database_url.is_none()
        || local.is_some()
        || args.data_dir.is_some()
        || !args.tls_name.is_empty();
    let folder = needs_folder.then(|| DataDir::open(args.data_dir.clone())).transpose()?;
    let (acceptor, ca_file) = Tls::of(&args, listener.ip(), folder.as_ref())?
        .map(|tls| (tls.acceptor, tls.ca_file))
        .unzip();
    let listener = (listener.with_tls(acceptor), ca_file.flatten());
    let (mut postgres, database_url) = match (&args.database_url, &folder) {
        (Some(url), _) => (None, url.clone()),
        (None, folder) => {
            let postgres = Postgres::start(folder.as_ref().context("no data folder")?).await?;
            let url = postgres.url();
            (Some(postgres), url)
        }
    };
    let collector =
        collect((&args, config), listener, (&database_url, folder.as_ref()), local, stop);
    let Some(postgres) = &mut postgres else { return collector.await };
    let outcome = tokio::select! {
        outcome = collector => outcome,
        failure = postgres.supervise() => Err(failure),
    };
    postgres.stop().await;
    outcome
}

async fn collect(
    (args, mut config): (&ServeArgs, Config),
    (listener, ca_file): (Listener, Option<PathBuf>),
    (database_url, folder): (&str, Option<&DataDir>),
    local: Option<LocalArgs>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let has_demo = local.is_some_and(|local| local.demo);
    config.prices.extend(demo::prices().filter(|_| has_demo));
    let service = Service::open(database_url, args.settings(config.prices, listener.url())).await?;
    if args.config.is_some() {
        webhooks::declare(&service, config.webhooks).await?;
        follows::declare(&service, config.follows).await?;
    }
    if local.is_some() {
        demo::remove(&service).await?;
    }
    let admin_token = folder.map_or_else(|| Ok(new_token()?), DataDir::admin_token)?;
    let (agent_token, link_token) = (new_token()?, new_token()?);
    let given = std::env::var("PATCHWATCH_ADMIN_TOKEN").ok().map(|token| token.trim().to_owned());
    let given = given
        .filter(|token| !token.is_empty())
        .map(|token| (token, "PATCHWATCH_ADMIN_TOKEN", Scope::Admin));
    let own = [
        (admin_token.clone(), "local admin", Scope::Admin),
        (agent_token.clone(), "local agent", Scope::Ingest),
        (link_token.clone(), "sign-in link", Scope::Read),
    ];
    let access = Access::new(&service, given.into_iter().chain(own));

    let url = listener.url();

    let closing = CancellationToken::new();
    let router = http::router(service.clone(), access);
    let serving = tokio::spawn(listener.serve(router.clone(), service.clone(), closing.clone()));
    let login = Login { url: url.clone(), token: admin_token.clone(), ca_file };
    let _published = login.publish();
    let mut agent = match (local, folder) {
        (Some(LocalArgs { interval, .. }), Some(folder)) => {
            let login = Login { token: agent_token, ..login.clone() };
            Some(LocalAgent::start(folder, &login, database_url, interval)?)
        }
        _ => None,
    };
    let background = service.with_own_pool(JOB_CONNECTIONS);
    // Before the jobs, which would judge half of a history.
    let demo = match has_demo {
        true => stop.run_until_cancelled(Demo::load(&background, router, admin_token)).await,
        false => None,
    };
    let demo = demo.transpose().context("cannot load the demo; run `up` without --demo")?;
    let mut jobs = jobs::start(&background)?;
    if let Some(demo) = demo {
        jobs.spawn(demo.run());
    }
    // `serve` writes to a log that others read, so its link does not sign in.
    let link = if local.is_some() { http::sign_in_link(&url, &link_token) } else { url.clone() };
    greet(&login, &link, folder, has_demo);

    let outcome = match &mut agent {
        None => {
            stop.cancelled().await;
            Ok(())
        }
        Some(agent) => agent.run_until(&stop).await,
    };
    drop(jobs);
    closing.cancel();
    serving.await??;
    outcome
}

fn greet(Login { url, ca_file, .. }: &Login, link: &str, folder: Option<&DataDir>, has_demo: bool) {
    use std::io::Write;
    let mut text = format!("patchwatch is listening on {url}\n  dashboard     {link}\n");
    let rollout = if has_demo { format!(" {}", demo::MAIN_KERNEL) } else { String::new() };
    if let Some(folder) = folder {
        text += &format!("  data          {}\n", folder.path().display());
        text += &format!("  admin token   {}\n", folder.token_file().display());
    }
    if let Some(file) = ca_file {
        text += &format!("  give hosts    {}, as --ca-file\n", file.display());
    }
    text += &format!(
        "  overview      patchwatch status\n  verdicts      patchwatch report{rollout}\n  \
         API           {url}/api/v1/openapi.json\nCtrl-C stops it.\n"
    );
    // A closed standard output is no reason to stop collecting.
    let _ = std::io::stdout().write_all(text.as_bytes());
}

fn stop_signal() -> anyhow::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
