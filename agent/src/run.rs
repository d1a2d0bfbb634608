//! The main loop: sample, spool and send until a signal arrives.

use std::time::Duration;

use prost::Message;

use crate::config::AgentConfig;
use crate::metrics::AgentMetrics;
use crate::reporter::Reporter;
use crate::sender::{CollectorClient, ReportSender};
use crate::spool::Spool;
use crate::state::StateDir;
use crate::sys::memory;
use crate::sys::signals::Signals;

/// How long the last send may hold up a shutdown.
const LAST_SEND_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn run(config: &AgentConfig, signals: &Signals) -> anyhow::Result<()> {
    let metrics = AgentMetrics::new()?;
    let client = CollectorClient::new(config)?;
    let state = StateDir::open(&config.state_dir()?)?;
    let spool = Spool::open(&state.spool_dir(), config.spool_bytes())?;
    metrics.serve(config.metrics_listen)?;
    let mut stamp = config.file_stamp();
    let mut reporter = Reporter::start(config, &metrics)?;
    tracing::info!(
        "reporting as {} to {} every {}; {} reports wait in {}",
        config.host_name()?,
        client.collector(),
        humantime::format_duration(config.interval),
        spool.waiting(),
        state.spool_dir().display(),
    );
    let mut sender = ReportSender::start(config, client, state, spool, &metrics)?;
    memory::forget_start_up();
    loop {
        let whole = reporter.wait(signals);
        let before = std::mem::replace(&mut stamp, config.file_stamp());
        if signals.take_hang_up() || stamp != before {
            reload(&mut reporter);
        }
        let mut report = reporter.report();
        report.measurements.get_or_insert_default().dropped.extend(sender.take_dropped(!whole));
        sender.submit(report.encode_to_vec());
        if !whole {
            break;
        }
    }
    // Detach the kernel hooks before waiting for the last send.
    drop(reporter);
    sender.finish(LAST_SEND_TIMEOUT);
    Ok(())
}

fn reload(reporter: &mut Reporter) {
    match AgentConfig::load() {
        Ok(config) => {
            let outcome =
                if reporter.take_labels(&config) { "have changed" } else { "are as they were" };
            tracing::info!("the labels {outcome}; any other setting changes only at a restart");
        }
        Err(error) => tracing::warn!(
            "the labels stay as they were, since the settings cannot be read: {error:#}"
        ),
    }
}
