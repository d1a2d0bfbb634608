//! Storing many agents' reports in one commit, each report once.

use std::collections::{HashMap, HashSet};

use patchwatch_proto::Host;
use prost::Message;
use prost::bytes::Bytes;
use ring::digest::{SHA256, digest};
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::admission::admit_plain_cases;
use crate::connection::BRIEF;
use crate::faults::{Fault, FaultRow, insert_faults};
use crate::incidents::{IncidentRow, Incidents, insert_incidents};
use crate::profiles::{ProfileRow, insert_profiles};
use crate::reports::{NewReport, insert_reports};
use crate::sequences::Sequences;
use crate::{HostId, Result, Span, Store, Tier, Time, time_of};

/// The reports of one request that give one host name.
pub struct Submission {
    pub sender: Sender,
    pub clock_skew_ms: Option<i64>,
    /// In time order, and not empty.
    pub reports: Vec<ValidReport>,
}

/// One boot of one agent, under one name. Only one sender at a time writes as a host.
pub struct Sender {
    pub(crate) name: String,
    pub(crate) agent_id: String,
    pub(crate) boot_id: String,
    pub(crate) key: Vec<u8>,
}

pub struct ValidReport {
    pub sequence: u64,
    /// Unix milliseconds, corrected for the host's clock.
    pub time: i64,
    pub description: Description,
    /// A protobuf `Measurements`.
    pub measurements: Bytes,
    pub incidents: Incidents,
    pub faults: Vec<Fault>,
    /// A protobuf `Profile`, and when it began and ended in milliseconds after `time`.
    pub profile: Option<(Bytes, Span)>,
    /// The other hosts that its streams are about.
    pub subjects: Vec<String>,
    /// A stream that lost its name or some tags, since the host has had too many.
    pub folded: Option<String>,
}

/// A valid host description, left encoded since it has seldom changed.
pub struct Description {
    pub name: String,
    pub instance_type: Option<String>,
    pub interval_ms: u32,
    pub digest: u128,
    /// A protobuf `Host`.
    pub encoded: Bytes,
}

/// What became of a submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    Committed {
        stored: u32,
        duplicates: u32,
        /// Reports that the agent says it has lost.
        lost: u64,
    },
    /// Nothing was stored: which host the sender is must first be settled by [`Store::admit`].
    UnknownSender,
}

impl Sender {
    pub fn new(name: String, agent_id: String, boot_id: String) -> Self {
        let joined = [&*name, &agent_id, &boot_id].join("\0");
        let key = digest(&SHA256, joined.as_bytes()).as_ref()[..16].to_vec();
        Self { name, agent_id, boot_id, key }
    }
}

impl Description {
    pub(crate) fn host(&self) -> Host {
        Host::decode(&*self.encoded).unwrap_or_default()
    }
}

#[derive(sqlx::FromRow)]
struct Ledger {
    host_id: HostId,
    holder: Vec<u8>,
    sequences: Vec<u8>,
    stored: i64,
    digest: Option<i64>,
    digest_since: Option<Time>,
    newest: Option<Time>,
    interval_ms: i32,
    clock_skew_ms: Option<i64>,
    instance_type: Option<String>,
}

/// A host that reports after a silence of this length has resumed.
pub(crate) const RESUMES_AFTER: chrono::TimeDelta = chrono::TimeDelta::minutes(6);

/// Rows to insert, as host, ordinal and report.
type Rows<'a> = Vec<(HostId, i64, &'a ValidReport)>;

impl Store {
    /// Stores all submissions or none, and returns a receipt for each once they are durable.
    pub async fn ingest(
        &self,
        submissions: &[&Submission],
        most_hosts: i64,
        now: Time,
    ) -> Result<Vec<Receipt>> {
        self.ensure_partition(Tier::Reports, now.timestamp_millis()).await?;
        let mut transaction = self.begin_indexed_with(BRIEF).await?;
        let mut ledgers = lock_ledgers(&mut transaction, submissions).await?;
        let known: HashSet<_> = ledgers.iter().map(|ledger| &ledger.holder).collect();
        let mut new = submissions.to_vec();
        new.retain(|submission| !known.contains(&submission.sender.key));
        if !new.is_empty() {
            let reporting = column(&ledgers, |ledger| ledger.host_id);
            admit_plain_cases(&mut transaction, &new, &reporting, most_hosts, now).await?;
            ledgers.extend(lock_ledgers(&mut transaction, &new).await?);
        }

        let mut by_holder: HashMap<_, _> =
            ledgers.iter_mut().map(|ledger| (std::mem::take(&mut ledger.holder), ledger)).collect();
        let (mut reports, mut states) = (Rows::new(), Rows::new());
        let receipts =
            column(submissions, |submission| match by_holder.get_mut(&submission.sender.key) {
                Some(ledger) => ledger.enter(submission, &mut reports, &mut states),
                None => Receipt::UnknownSender,
            });
        update_ledgers(&mut transaction, &ledgers, now).await?;
        let states =
            column(&states, |(host, _, report)| (*host, report.time, report.description.host()));
        insert_states(&mut transaction, &states).await?;
        let kinds =
            HashMap::<_, _>::from_iter(ledgers.iter().map(|one| (one.host_id, &one.instance_type)));
        let rows = column(&reports, |&(host, ordinal, report)| NewReport {
            host,
            ordinal,
            start: report.time,
            written: now,
            sequence: report.sequence as i64,
            instance_type: report
                .description
                .instance_type
                .clone()
                .or_else(|| kinds[&host].clone()),
            measurements: &report.measurements,
        });
        insert_reports(&mut transaction, rows).await?;
        note_subjects(&mut transaction, &reports).await?;
        note_folded(&mut transaction, &reports).await?;
        let profiles = reports.iter().filter_map(|&(host_id, _, report)| {
            let (profile, span) = report.profile.as_ref()?;
            let [start, finish] = [span.from, span.to].map(|after| time_of(report.time + after));
            Some(ProfileRow { host_id, start, finish, profile: profile.to_vec() })
        });
        insert_profiles(&mut transaction, 0, &Vec::from_iter(profiles)).await?;
        let faults = reports.iter().flat_map(|&(host_id, _, report)| {
            let time = time_of(report.time);
            report.faults.iter().map(move |fault| FaultRow { host_id, time, fault: fault.clone() })
        });
        insert_faults(&mut transaction, &Vec::from_iter(faults)).await?;
        reports.retain(|(.., report)| report.incidents != Incidents::default());
        let incidents = column(&reports, |&(host_id, _, report)| IncidentRow {
            host_id,
            time: time_of(report.time),
            incidents: report.incidents,
        });
        insert_incidents(&mut transaction, &incidents).await?;
        self.commit_rows(transaction).await?;
        Ok(receipts)
    }
}

impl Ledger {
    fn enter<'a>(
        &mut self,
        submission: &'a Submission,
        reports: &mut Rows<'a>,
        states: &mut Rows<'a>,
    ) -> Receipt {
        let mut sequences = Sequences::decode(&self.sequences);
        let agent = short_digest(submission.sender.agent_id.as_bytes());
        let (stored_before, mut previous, mut lost) = (self.stored, None, 0);
        for report in &submission.reports {
            if !sequences.insert(agent, report.sequence) {
                continue;
            }
            self.stored += 1;
            lost += u64::from(report.incidents.lost_reports.unsigned_abs());
            reports.push((self.host_id, self.stored, report));
            if self.is_new_state(report, previous) {
                states.push((self.host_id, self.stored, report));
            }
            previous = Some(report.description.digest as i64);
        }
        self.sequences = sequences.encode();
        self.clock_skew_ms = submission.clock_skew_ms;
        let stored = (self.stored - stored_before) as u32;
        Receipt::Committed { stored, duplicates: submission.reports.len() as u32 - stored, lost }
    }

    /// Whether the history of descriptions needs this report, in whatever order reports come.
    ///
    /// The first report after a gap is kept even if nothing changed, as the reports that later
    /// fill the gap may differ from both of its ends.
    fn is_new_state(&mut self, report: &ValidReport, previous: Option<i64>) -> bool {
        let (time, digest) = (time_of(report.time), Some(report.description.digest as i64));
        let ahead = self.newest.map(|newest| (time - newest).num_milliseconds());
        if ahead.is_some_and(|ahead| ahead <= 0) {
            let known = digest == self.digest && Some(time) >= self.digest_since;
            return !known && digest != previous;
        }
        let after_gap = ahead.is_none_or(|ahead| ahead > 3 * i64::from(self.interval_ms));
        let is_new = after_gap || digest != self.digest;
        if is_new {
            (self.digest, self.digest_since) = (digest, Some(time));
        }
        self.newest = Some(time);
        self.interval_ms = report.description.interval_ms as i32;
        is_new
    }
}

/// Locks in one order, so that two collectors do not deadlock.
async fn lock_ledgers(
    connection: &mut PgConnection,
    submissions: &[&Submission],
) -> Result<Vec<Ledger>> {
    let query = sqlx::query_as(
        "SELECT host_id, holder, sequences, stored, digest, digest_since, newest, interval_ms,
                clock_skew_ms, (SELECT instance_type FROM hosts WHERE id = host_id)
         FROM ledgers WHERE holder = ANY($1) ORDER BY holder FOR NO KEY UPDATE",
    );
    Ok(query.bind(column(submissions, |one| &*one.sender.key)).fetch_all(connection).await?)
}

async fn update_ledgers(
    connection: &mut PgConnection,
    ledgers: &[Ledger],
    now: Time,
) -> Result<()> {
    sqlx::query(
        "UPDATE ledgers l
         SET sequences = n.sequences, stored = n.stored, digest = n.digest,
             digest_since = n.digest_since, newest = n.newest, interval_ms = n.interval_ms,
             clock_skew_ms = n.clock_skew_ms, last_seen = $9,
             resumed_at = CASE WHEN last_seen < $9 - $10 THEN $9 ELSE resumed_at END
         FROM unnest($1::bigint[], $2::bytea[], $3::bigint[], $4::bigint[], $5::timestamptz[],
                     $6::timestamptz[], $7::integer[], $8::bigint[])
              n (host_id, sequences, stored, digest, digest_since, newest, interval_ms, clock_skew_ms)
         WHERE l.host_id = n.host_id",
    )
    .bind(column(ledgers, |ledger| ledger.host_id))
    .bind(column(ledgers, |ledger| &*ledger.sequences))
    .bind(column(ledgers, |ledger| ledger.stored))
    .bind(column(ledgers, |ledger| ledger.digest))
    .bind(column(ledgers, |ledger| ledger.digest_since))
    .bind(column(ledgers, |ledger| ledger.newest))
    .bind(column(ledgers, |ledger| ledger.interval_ms))
    .bind(column(ledgers, |ledger| ledger.clock_skew_ms))
    .bind(now).bind(RESUMES_AFTER)
    .execute(connection)
    .await?;
    Ok(())
}

/// In the same commit, so that a verdict which follows the acknowledgement finds these streams.
async fn note_subjects(connection: &mut PgConnection, rows: &Rows<'_>) -> Result<()> {
    let pairs = rows
        .iter()
        .flat_map(|(host, _, report)| report.subjects.iter().map(|name| (*host, name.as_str())));
    let pairs = Vec::from_iter(pairs.collect::<HashSet<_>>());
    if pairs.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "UPDATE hosts h SET observes = ARRAY(SELECT DISTINCT unnest(observes || n.names) LIMIT 4096)
         FROM (SELECT id, array_agg(name) AS names FROM unnest($1::bigint[], $2::text[]) p (id, name)
               GROUP BY id) n
         WHERE h.id = n.id AND NOT observes @> n.names AND cardinality(observes) < 4096",
).bind(column(&pairs, |pair| pair.0)).bind(column(&pairs, |pair| pair.1)).execute(connection).await?;
    Ok(())
}

async fn note_folded(connection: &mut PgConnection, rows: &Rows<'_>) -> Result<()> {
    let folded: HashMap<_, _> = rows
        .iter()
        .filter_map(|(host, _, report)| Some((*host, report.folded.as_deref()?)))
        .collect();
    if folded.is_empty() {
        return Ok(());
    }
    let (hosts, streams): (Vec<_>, Vec<_>) = folded.into_iter().unzip();
    let query = sqlx::query(
"UPDATE hosts h SET folded_at = now(), folded_stream = n.stream FROM unnest($1::bigint[], $2::text[]) n (id, stream)
         WHERE h.id = n.id AND coalesce(folded_at < now() - interval '10 minutes', true)");
    query.bind(hosts).bind(streams).execute(connection).await?;
    Ok(())
}

pub(crate) async fn insert_states(
    connection: &mut PgConnection,
    rows: &[(HostId, i64, Host)],
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "INSERT INTO host_states (host_id, time, description)
         SELECT * FROM unnest($1::bigint[], $2::timestamptz[], $3::jsonb[]) ON CONFLICT DO NOTHING",
    )
    .bind(column(rows, |(host, ..)| *host))
    .bind(column(rows, |(_, time, _)| time_of(*time)))
    .bind(column(rows, |(.., description)| Json(description)))
    .execute(connection)
    .await?;
    Ok(())
}

/// One field of each row, to bind as an array for `unnest`.
pub(crate) fn column<'a, T, U>(rows: &'a [T], field: impl FnMut(&'a T) -> U) -> Vec<U> {
    rows.iter().map(field).collect()
}

fn short_digest(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}
