//! Rolling reports into minutes, and minutes into hours.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_store::{HostId, Pending, Rolled, RollupRow, Store, Tier, time_of, unpack};
use patchwatch_summary::{FIVE_MINUTES, HOUR, Kept, MINUTE, Sample, Total, floor};

use crate::Result;
use crate::service::compute;

/// A host's reports are rolled up, and watched for steps, once in this many intervals.
const INTERVALS_PER_ROUND: i64 = 18;

/// What one round found for one host.
pub(crate) struct RolledUp {
    pub(crate) host: HostId,
    pub(crate) interval_ms: i64,
    /// One for each report read, including those of the unfinished minute.
    pub(crate) samples: Vec<Sample>,
}

/// How much one round took on.
#[derive(Default)]
pub(crate) struct Round {
    pub(crate) hosts: usize,
    pub(crate) rows: usize,
    pub(crate) has_more: bool,
}

/// Rolls up one batch of the hosts that are due.
///
/// `look` is given the results before they are committed, so that a crash cannot make it miss a report.
pub(crate) async fn roll<F: Future<Output = Result<()>>>(
    store: &Store,
    from: Tier,
    look: impl FnOnce(Vec<RolledUp>) -> F,
) -> Result<Round> {
    let now = Utc::now();
    let Some((batch, hosts)) = store.claim_rollups(from, now).await? else {
        return Ok(Round::default());
    };
    let round = Round {
        hosts: hosts.len(),
        rows: hosts.iter().map(|host| host.rows.len()).sum(),
        has_more: hosts.iter().any(Pending::has_more),
    };
    let fold = if from == Tier::Reports { into_minutes } else { into_hours };
    let folded = hosts.into_iter().map(move |mut pending| {
        let (rolled, samples) = fold(&pending, now.timestamp_millis())?;
        let fresh =
            RolledUp { host: pending.host_id, interval_ms: pending.interval_ms.into(), samples };
        pending.rows.clear();
        Ok(((pending, rolled), fresh))
    });
    let (hosts, fresh) = compute(|| folded.collect::<Result<_>>()).await??;
    look(fresh).await?;
    batch.commit(hosts, now).await?;
    Ok(round)
}

type Folded = Result<(Rolled, Vec<Sample>)>;

fn into_minutes(pending: &Pending, now: i64) -> Folded {
    let round = (INTERVALS_PER_ROUND * i64::from(pending.interval_ms)).min(10 * MINUTE);
    // A fast agent's verdicts cannot wait for the minute to end.
    let unfinished =
        if round > MINUTE { floor(now - i64::from(pending.interval_ms), MINUTE) } else { i64::MAX };
    let consumed = consumable(pending, unfinished);
    let mut minutes = BTreeMap::<i64, (Total, Vec<Sample>)>::new();
    let mut samples = Vec::new();
    for (index, (start, bytes)) in pending.rows.iter().enumerate() {
        let report = unpack(bytes)?;
        let sample = Sample::of(*start, &report, Kept::Report);
        if index < consumed {
            let (total, samples) = minutes.entry(floor(*start, MINUTE)).or_default();
            total.merge(&report);
            samples.push(sample.clone());
        }
        samples.push(sample);
    }
    let due = time_of(if pending.has_more() { now } else { now + round });
    Ok((Rolled { consumed, rows: rows(minutes), due }, samples))
}

fn into_hours(pending: &Pending, now: i64) -> Folded {
    let consumed = consumable(pending, floor(now, HOUR));
    let mut blocks = BTreeMap::<i64, Total>::new();
    for (start, bytes) in &pending.rows[..consumed] {
        blocks.entry(floor(*start, FIVE_MINUTES)).or_default().merge(&unpack(bytes)?);
    }
    let mut hours = BTreeMap::<i64, (Total, Vec<Sample>)>::new();
    for (start, block) in blocks {
        let (total, samples) = hours.entry(floor(start, HOUR)).or_default();
        total.merge(&block);
        samples.push(Sample::of(start, &block, Kept::Minute));
    }
    // Hosts take their turns over ten minutes, once the hour's last minutes are written.
    let turn = 4 * MINUTE + pending.host_id % 10 * MINUTE;
    let due = time_of(if pending.has_more() { now } else { floor(now, HOUR) + HOUR + turn });
    Ok((Rolled { consumed, rows: rows(hours), due }, Vec::new()))
}

/// How many rows to take. Those at the end that belong to an unfinished block wait for the rest of
/// it, so that a block usually becomes one row.
fn consumable(pending: &Pending, unfinished: i64) -> usize {
    if pending.has_more() {
        return pending.rows.len();
    }
    pending.rows.iter().rposition(|(start, _)| *start < unfinished).map_or(0, |last| last + 1)
}

fn rows(blocks: BTreeMap<i64, (Total, Vec<Sample>)>) -> Vec<RollupRow> {
    let row = |(start, (total, samples)): (i64, (Total, Vec<Sample>))| {
        RollupRow::new(Sample::of(start, &total, Kept::Minute), &samples, total)
    };
    blocks.into_iter().map(row).collect()
}
