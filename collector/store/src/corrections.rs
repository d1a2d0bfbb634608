//! Renaming, merging and deleting hosts.

use sqlx::{AssertSqlSafe, PgConnection};

use crate::connection::{BRIEF, Lock, Transaction, lock};
use crate::journal::{NewEntry, record};
use crate::{HostId, HostRow, Result, Store};

/// How many rows of a host's two logs are rolled up, and how many there are.
#[derive(sqlx::FromRow)]
struct Ordinals {
    reports_rolled: i64,
    stored: i64,
    minutes_rolled: i64,
    minutes_written: i64,
}

const ROLLUP_COLUMNS: &str =
    "start, written, millis, streams, host_metrics, stream_metrics, samples, packed";

impl Store {
    /// False if the name is taken. The host's agent may report under either name.
    pub async fn rename_host(&self, host: &HostRow, name: &str) -> Result<bool> {
        let mut transaction = self.begin_correction(&[host.id]).await?;
        let rename = sqlx::query(
            "UPDATE hosts SET name = $2, labels = labels || jsonb_build_object('host', $2)
             WHERE id = $1 AND NOT EXISTS (SELECT FROM hosts WHERE id <> $1 AND $2 IN (name, claimed_name))",
        );
        if rename.bind(host.id).bind(name).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        rename_in_selectors(&mut transaction, &host.name, name).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Gives all of `old`'s history to `kept`, and deletes `old`.
    pub async fn merge_hosts(&self, old: &HostRow, kept: &HostRow) -> Result<()> {
        let mut transaction = self.begin_correction(&[old.id, kept.id]).await?;
        let [theirs, own] =
            [ordinals(&mut transaction, old.id).await?, ordinals(&mut transaction, kept.id).await?];
        let (from, to) = (old.id, kept.id);
        // Rows that are rolled up go before the kept host's, and those that wait go after them,
        // as late reports would. They are copied, since Citus cannot move a row to another shard.
        let logs = [
            ("reports", "start, written, sequence, packed", theirs.reports_rolled, own.stored),
            ("minutes", ROLLUP_COLUMNS, theirs.minutes_rolled, own.minutes_written),
            ("hours", ROLLUP_COLUMNS, theirs.minutes_rolled, 0),
        ];
        let mut statements = Vec::new();
        for (table, columns, rolled, own_rows) in logs {
            statements.push(format!(
                "UPDATE {table} SET ordinal = ordinal + {rolled} WHERE host_id = {to}"
            ));
            statements.push(format!(
                "INSERT INTO {table} (host_id, ordinal, {columns})
                 SELECT {to}, ordinal + (ordinal > {rolled})::int * {own_rows}, {columns}
                 FROM {table} WHERE host_id = {from}"
            ));
        }
        let Ordinals { reports_rolled, stored, minutes_rolled, minutes_written } = theirs;
        statements.extend([
            format!("UPDATE ledgers SET stored = stored + {stored} WHERE host_id = {to}"),
            format!(
                "UPDATE cursors SET reports_rolled = reports_rolled + {reports_rolled},
                     minutes_rolled = minutes_rolled + {minutes_rolled},
                     minutes_written = minutes_written + {minutes_written}, minutes_due = now(), hours_due = now(),
                        generation = generation + 1
                 WHERE host_id = {to}"
            ),
            format!(
                "INSERT INTO host_states (host_id, time, description)
                 SELECT {to}, time, description FROM host_states WHERE host_id = {from} ON CONFLICT DO NOTHING"
            ),
            // Examining the merged states finds any event between the two names. The existing
            // events are copied, so that they do not look new.
            format!(
                "INSERT INTO patch_events SELECT {to}, time, kind, rollout_id, changes
                 FROM patch_events WHERE host_id = {from}"
            ),
            format!(
                "INSERT INTO kernel_faults SELECT {to}, hour, kind, time, function
                 FROM kernel_faults WHERE host_id = {from} ON CONFLICT DO NOTHING"
            ),
            format!("UPDATE host_states SET examined = false WHERE host_id = {to}"),
            format!("UPDATE steps SET subject_id = {to} WHERE subject_id = {from}"),
        ]);
        let moved = ["incidents", "profiles", "steps", "followed_streams"];
        statements.extend(
            moved.map(|table| format!("UPDATE {table} SET host_id = {to} WHERE host_id = {from}")),
        );
        for statement in statements {
            sqlx::query(AssertSqlSafe(statement))
                .persistent(false)
                .execute(&mut *transaction)
                .await?;
        }
        rename_in_selectors(&mut transaction, &old.name, &kept.name).await?;
        delete_hosts(&mut transaction, &[from]).await?;
        self.commit_rows(transaction).await
    }

    /// Also deletes the rollouts that only this host showed.
    pub async fn delete_host(&self, host: HostId, entries: &[NewEntry<'_>]) -> Result<()> {
        let mut transaction = self.begin_correction(&[host]).await?;
        let query = sqlx::query(
            "DELETE FROM rollouts r WHERE id IN (SELECT rollout_id FROM patch_events WHERE host_id = $1)
               AND NOT EXISTS (SELECT FROM patch_events WHERE rollout_id = r.id AND host_id <> $1)
               AND NOT EXISTS (SELECT FROM marks WHERE rollout_id = r.id)
               AND NOT EXISTS (SELECT FROM starts WHERE rollout_id = r.id)
               AND NOT EXISTS (SELECT FROM imported_points WHERE patch = r.name)",
        );
        query.bind(host).execute(&mut *transaction).await?;
        record(&mut transaction, entries).await?;
        delete_hosts(&mut transaction, &[host]).await?;
        Ok(transaction.commit().await?)
    }

    /// Locks the hosts against ingest, rollups and the search for events. Every rollout whose
    /// verdict may name them is marked to be judged again.
    async fn begin_correction(&self, hosts: &[HostId]) -> Result<Transaction> {
        let mut transaction = self.begin_with(BRIEF).await?;
        lock(&mut transaction, Lock::HostHistory).await?;
        // Lock the ledgers last, after any wait for a rollup, because holding them blocks all of ingest.
        for statement in [
            "SELECT FROM cursors WHERE host_id = ANY($1) FOR NO KEY UPDATE",
            "SELECT FROM ledgers WHERE host_id = ANY($1) ORDER BY holder FOR NO KEY UPDATE",
            "UPDATE rollouts SET revision = revision + 1, judge_due = least(judge_due, now())
             WHERE judge_due > now() - interval '1 day' OR id IN (SELECT rollout_id FROM patch_events WHERE host_id = ANY($1))",
        ] {
            sqlx::query(statement).bind(hosts).execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }
}

async fn ordinals(connection: &mut PgConnection, host: HostId) -> Result<Ordinals> {
    let query = sqlx::query_as(
        "SELECT reports_rolled, stored, minutes_rolled, minutes_written
         FROM cursors JOIN ledgers USING (host_id) WHERE host_id = $1",
    );
    Ok(query.bind(host).fetch_one(connection).await?)
}

/// Renames the host in marks, silences, allowances and waivers. A mark or allowance is left
/// unchanged if renaming it would duplicate an existing one.
async fn rename_in_selectors(connection: &mut PgConnection, old: &str, new: &str) -> Result<()> {
    const RENAMED: &str = "t.selector || jsonb_build_object('host', $2::text)";
    for (table, key) in [
        ("marks", "(o.rollout_id, o.time) = (t.rollout_id, t.time)"),
        ("allowances", "o.rollout_id IS NOT DISTINCT FROM t.rollout_id"),
        ("silences", "false"),
        ("waivers", "false"),
    ] {
        let statement = format!(
            "UPDATE {table} t SET selector = {RENAMED} WHERE selector ->> 'host' = $1
               AND NOT EXISTS (SELECT FROM {table} o WHERE {key} AND o.selector = {RENAMED})"
        );
        sqlx::query(AssertSqlSafe(statement)).bind(old).bind(new).execute(&mut *connection).await?;
    }
    Ok(())
}

pub(crate) async fn delete_hosts(connection: &mut PgConnection, hosts: &[HostId]) -> Result<()> {
    let tables = [
        "reports",
        "minutes",
        "hours",
        "host_states",
        "incidents",
        "kernel_faults",
        "profiles",
        "patch_events",
        "steps",
        "cursors",
        "ledgers",
    ];
    let own = tables.map(|table| format!("DELETE FROM {table} WHERE host_id = ANY($1)"));
    let last =
        ["DELETE FROM steps WHERE subject_id = ANY($1)", "DELETE FROM hosts WHERE id = ANY($1)"];
    for statement in own.iter().map(String::as_str).chain(last) {
        sqlx::query(AssertSqlSafe(statement)).bind(hosts).execute(&mut *connection).await?;
    }
    Ok(())
}
