//! `permit`: asks whether this host may be patched now. The exit status is the answer.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use patchwatch_proto::{PermitDecision, pause_after};

use crate::config::AgentConfig;
use crate::sender::CollectorClient;
use crate::sys::signals::Signals;
use crate::text;

pub(crate) fn run(
    config: &AgentConfig,
    (wait, rollout, back): (Duration, Option<&str>, bool),
    signals: &Signals,
) -> anyhow::Result<ExitCode> {
    let (mut client, name, began) =
        (CollectorClient::new(config)?, config.host_name()?, Instant::now());
    let query = [rollout.map(|id| ("rollout", id)), back.then_some(("back", "true"))];
    let query = Vec::from_iter(query.into_iter().flatten());
    let permit = loop {
        let asked = client.ask_permit(&name, &query);
        let is_open = match &asked {
            Ok(permit) => permit.decision == PermitDecision::Wait,
            Err(error) => error.is_retryable(),
        };
        let left = wait.saturating_sub(began.elapsed());
        let again = Instant::now() + pause_after(began.elapsed()).min(left);
        if !is_open || left.is_zero() || signals.arrives_by(again) {
            break asked?;
        }
    };
    writeln!(std::io::stdout(), "{}", text::sentence(&permit.in_words()))?;
    Ok(ExitCode::from(permit.exit_code()))
}
