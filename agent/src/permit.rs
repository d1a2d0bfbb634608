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
    (wait, back): (Duration, bool),
    signals: &Signals,
) -> anyhow::Result<ExitCode> {
    let (mut client, name, began) =
        (CollectorClient::new(config)?, config.host_name()?, Instant::now());
    let permit = loop {
        let asked = client.ask_permit(&name, back);
        let is_open = match &asked {
            Ok(permit) => permit.decision == PermitDecision::Wait,
            Err(error) => error.may_pass(),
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
