//! The gate of a started rollout, shared between the many hosts that ask at once.

use std::time::{Duration, Instant};

use patchwatch_analysis::Gate;

use super::terms::StartTerms;
use crate::rollouts::gate::{LONGEST_JUDGEMENT, gate_of};
use crate::rollouts::judge::{Judged, Terms, current, find};
use crate::service::LastGate;
use crate::{Result, Service, with_deadline};

/// A cached answer is reused for this many times as long as it took to compute. It can refuse a
/// permit, never grant one.
pub(super) const GOOD_FOR: u32 = 20;
pub(super) const LONGEST_GOOD_FOR: Duration = Duration::from_secs(30);

/// The gate's answer. With `afresh`, it includes every report that arrived before the call.
pub(super) async fn ask_gate(
    service: &Service,
    id: &str,
    terms: &StartTerms,
    afresh: bool,
) -> Result<Gate> {
    let (selector, max_change_pct) = (terms.selector.clone(), terms.max_change_pct);
    let (terms, asked) = (Terms { selector, max_change_pct, ..Terms::default() }, Instant::now());
    if !afresh && terms == Terms::default() {
        let row = current(service, find(service, id).await?).await?;
        return gate_of(&service.store, &Judged::stored(service, row, &terms).await?).await;
    }
    let mut gates = service.last_gates.lock().await;
    let (row, began) = (find(service, id).await?, Instant::now());
    let is_good = |last: &&LastGate| {
        last.revision == row.revision && (last.began >= asked || !afresh && began < last.good_until)
    };
    if let Some(last) = gates.get(&row.id).filter(is_good) {
        return Ok(last.gate.clone());
    }
    let judged = with_deadline(LONGEST_JUDGEMENT, Judged::now(service, id, &terms)).await?;
    let gate = gate_of(&service.store, &judged).await?;
    let good_until = Instant::now() + (began.elapsed() * GOOD_FOR).min(LONGEST_GOOD_FOR);
    gates.retain(|_, last| began < last.good_until);
    gates
        .insert(row.id, LastGate { gate: gate.clone(), revision: row.revision, began, good_until });
    Ok(gate)
}
