//! The hosts that hold a permit, and what a permit needs to know of each host.

use crate::connection::{Lock, lock};
use crate::journal::{NewEntry, record};
use crate::{HostId, Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct LeaseRow {
    pub host_id: HostId,
    pub rollout_id: String,
    pub cluster: Option<String>,
    pub boot_id: String,
    pub was_serving: bool,
    pub rolls_back: bool,
    pub granted_at: Time,
    pub asked_at: Time,
    pub up_at: Time,
}

pub struct NewLease<'a> {
    pub host: HostId,
    pub cluster: Option<&'a str>,
    /// The other members of its cluster.
    pub others: &'a [HostId],
    pub boot_id: &'a str,
    pub was_serving: bool,
    pub rolls_back: bool,
    /// The most leases that its rollout may hold.
    pub at_once: i64,
}

#[derive(Clone, Debug, Default, sqlx::FromRow)]
pub struct HostFacts {
    pub id: HostId,
    pub kernel: Option<String>,
    pub boot_id: String,
    pub has_replicas: bool,
    pub needed_standbys: Option<String>,
    /// The cluster that it named until lately, if it now names none. An agent that starts beside a
    /// stopped database cannot tell.
    pub last_cluster: Option<String>,
}

impl Store {
    pub async fn leases(&self) -> Result<Vec<LeaseRow>> {
        let query = "SELECT host_id, rollout_id, cluster, boot_id, was_serving, rolls_back,
                granted_at, asked_at, up_at
             FROM leases ORDER BY granted_at";
        Ok(sqlx::query_as(query).fetch_all(&self.pool.get()).await?)
    }

    /// Grants a lease in the entry's rollout, or renews the one that the host holds. False if another
    /// lease, a pause or a rollback has come between.
    pub async fn lease(&self, new: &NewLease<'_>, entry: NewEntry<'_>) -> Result<bool> {
        let mut transaction = self.begin().await?;
        lock(&mut transaction, Lock::Leases).await?;
        let is_going = sqlx::query(
            "UPDATE starts SET revision = revision + 1
             WHERE rollout_id = $1 AND paused IS NULL AND rolling_back = $2",
        );
        let is_going = is_going.bind(entry.rollout).bind(new.rolls_back);
        if is_going.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let query = sqlx::query_scalar(
            "INSERT INTO leases AS old (host_id, rollout_id, cluster, boot_id, was_serving, rolls_back)
             SELECT $1, $2, $3, $4, $5, $8
             WHERE NOT EXISTS (SELECT FROM leases WHERE host_id <> $1 AND (cluster = $3 OR host_id = ANY($6)))
               AND (EXISTS (SELECT FROM leases WHERE host_id = $1) OR
                    (SELECT count(*) FROM leases WHERE rollout_id = $2) < $7)
             ON CONFLICT (host_id) DO UPDATE SET asked_at = now(), up_at = now(), boot_id = $4, rolls_back = $8
             WHERE old.rollout_id = $2
             RETURNING granted_at = asked_at",
        );
        let query = query.bind(new.host).bind(entry.rollout).bind(new.cluster).bind(new.boot_id);
        let query =
            query.bind(new.was_serving).bind(new.others).bind(new.at_once).bind(new.rolls_back);
        let Some(is_new) = query.fetch_optional(&mut *transaction).await? else { return Ok(false) };
        if is_new {
            record(&mut transaction, &[entry]).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }

    /// Ends a lease, unless its host has been told to go again since it was read.
    pub async fn end_lease(&self, lease: &LeaseRow, entry: NewEntry<'_>) -> Result<bool> {
        let mut transaction = self.begin().await?;
        let revise = sqlx::query("UPDATE starts SET revision = revision + 1 WHERE rollout_id = $1");
        revise.bind(&lease.rollout_id).execute(&mut *transaction).await?;
        let query = sqlx::query("DELETE FROM leases WHERE host_id = $1 AND asked_at = $2");
        let query = query.bind(lease.host_id).bind(lease.asked_at);
        if query.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        record(&mut transaction, &[entry]).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn note_up(&self, leased: HostId) -> Result<()> {
        let query = sqlx::query("UPDATE leases SET up_at = now() WHERE host_id = $1");
        query.bind(leased).execute(&self.pool.get()).await?;
        Ok(())
    }

    pub async fn host_facts(&self) -> Result<Vec<HostFacts>> {
        let query = sqlx::query_as(
            "SELECT id, description #>> '{fingerprint,kernel}' AS kernel,
                    coalesce(description ->> 'boot_id', '') AS boot_id,
                    description -> 'context' -> $1 IS NOT NULL AS has_replicas,
                    description -> 'context' ->> $2 AS needed_standbys,
                    CASE WHEN NOT labels ? 'cluster' AND EXISTS (
                        SELECT FROM host_states WHERE host_id = h.id AND time > now() - interval '7 days')
                    THEN (SELECT s.description #>> '{labels,cluster}' FROM host_states s
                          WHERE s.host_id = h.id AND s.description -> 'labels' ? 'cluster'
                          ORDER BY s.time DESC LIMIT 1) END AS last_cluster
             FROM hosts h",
        );
        let query =
            query.bind(patchwatch_proto::HAS_REPLICAS).bind(patchwatch_proto::NEEDED_STANDBYS);
        Ok(query.fetch_all(&self.pool.get()).await?)
    }
}
