//! Finding hosts, and retiring them.

use patchwatch_proto::{Host, Unavailable};
use sqlx::types::Json;

use crate::journal::{NewEntry, record};
use crate::{HostId, Labels, Result, Store, Time};

/// A host without its description.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct HostRow {
    pub id: HostId,
    pub name: String,
    pub claimed_name: String,
    pub instance_type: Option<String>,
    /// The agent's labels, with `host` and `instance_type`.
    #[sqlx(json)]
    pub labels: Labels,
    /// The database hosts that its streams are about.
    pub observes: Vec<String>,
    pub first_seen: Time,
    /// When a report last arrived, and when the latest one that has arrived ended.
    pub last_seen: Time,
    pub newest: Time,
    pub retired: bool,
    /// A person retired it, and not its own silence.
    pub retired_by_hand: bool,
    pub interval_ms: i32,
    pub clock_skew_ms: Option<i64>,
    pub reports: i64,
    /// It is known only from a Prometheus.
    pub agentless: bool,
    /// A stream that lost its name or some tags in the last day, since the host has had too many.
    pub folded_stream: Option<String>,
}

impl HostRow {
    /// Whether `new`, a member of the same cluster, appeared late enough to be this host's replacement. A replacement
    /// may run beside the old host for a day while it copies the data. Hosts that appeared earlier are just its peers.
    pub fn may_be_replaced_by(&self, new: &Self) -> bool {
        let midlife = self.first_seen + (self.newest - self.first_seen) / 2;
        new.first_seen > midlife.max(self.newest - chrono::TimeDelta::days(1))
    }
}

/// How many hosts run one kernel, microcode and PTI setting.
#[derive(sqlx::FromRow)]
pub struct LevelCount {
    pub kernel: Option<String>,
    pub microcode: Option<String>,
    pub pti: Option<bool>,
    pub hosts: i64,
}

/// How many hosts had one kind of event in one rollout, and between which times.
#[derive(sqlx::FromRow)]
pub struct EventCount {
    pub rollout_id: String,
    #[sqlx(try_from = "String")]
    pub kind: patchwatch_summary::EventKind,
    pub hosts: i64,
    pub first: Time,
    pub last: Time,
}

/// Which hosts to list, in the order of their names.
#[derive(Debug, Default)]
pub struct HostFilter<'a> {
    pub labels: Labels,
    pub after: Option<&'a str>,
    pub limit: Option<i64>,
}

macro_rules! select_hosts {
    ($rest:literal) => {
        concat!(
            "SELECT h.id, h.name, h.claimed_name, h.instance_type, h.labels, h.observes,
                    h.retired_by IS NOT NULL AS retired_by_hand, h.first_seen, l.last_seen, l.interval_ms, l.agentless, l.clock_skew_ms, l.stored AS reports,
                    CASE WHEN h.folded_at > now() - interval '1 day' THEN h.folded_stream END AS folded_stream,
                    coalesce(l.newest + l.interval_ms * interval '1 ms', l.last_seen) AS newest,
                    coalesce(h.retired_at >= l.last_seen, false) AS retired
             FROM hosts h JOIN ledgers l ON l.host_id = h.id ",
            $rest
        )
    };
}

impl Store {
    pub async fn host(&self, name: &str) -> Result<Option<HostRow>> {
        let query = sqlx::query_as(select_hosts!("WHERE h.name = $1"));
        Ok(query.bind(name).fetch_optional(&self.pool.get()).await?)
    }

    pub async fn hosts(&self, filter: &HostFilter<'_>) -> Result<Vec<HostRow>> {
        let query = sqlx::query_as(select_hosts!(
            "WHERE h.labels @> $1 AND h.name > $2 ORDER BY h.name LIMIT $3"
        ));
        let query = query.bind(Json(&filter.labels)).bind(filter.after.unwrap_or(""));
        Ok(query.bind(filter.limit).fetch_all(&self.pool.get()).await?)
    }

    /// Whether any host in service that is in a cluster has not been heard from `since`.
    pub async fn has_silent_member(&self, since: Time) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT FROM hosts h JOIN ledgers l ON l.host_id = h.id
            WHERE l.last_seen < $1 AND h.labels ?| '{cluster,cluster_name}' AND (h.retired_at >= l.last_seen) IS NOT TRUE)";
        Ok(sqlx::query_scalar(query).bind(since).fetch_one(&self.pool.get()).await?)
    }

    /// The hosts whose agents give this name.
    pub async fn hosts_claiming(&self, name: &str) -> Result<Vec<HostRow>> {
        let query = sqlx::query_as(select_hosts!("WHERE h.claimed_name = $1"));
        Ok(query.bind(name).fetch_all(&self.pool.get()).await?)
    }

    pub async fn hosts_by_id(&self, ids: &[HostId]) -> Result<Vec<HostRow>> {
        let query = sqlx::query_as(select_hosts!("WHERE h.id = ANY($1)"));
        Ok(query.bind(ids).fetch_all(&self.pool.get()).await?)
    }

    /// The hosts that record streams about any of the hosts that have these `names`.
    pub async fn observers(&self, names: &[&str]) -> Result<Vec<HostId>> {
        let query = "SELECT id FROM hosts WHERE observes <> '{}' AND array_remove(observes, name COLLATE \"default\") && $1";
        Ok(sqlx::query_scalar(query).bind(names).fetch_all(&self.pool.get()).await?)
    }

    /// Those of these names that no host has.
    pub async fn unknown_hosts(&self, names: &[&str]) -> Result<Vec<String>> {
        let query = "SELECT DISTINCT n FROM unnest($1::text[]) n WHERE NOT EXISTS (SELECT FROM hosts WHERE name = n)";
        Ok(sqlx::query_scalar(query).bind(names).fetch_all(&self.pool.get()).await?)
    }

    /// The latest description of each of `hosts`, and the other hosts that claim its name.
    pub async fn descriptions(&self, hosts: &[HostId]) -> Result<Vec<(Host, Vec<String>)>> {
        let rows: Vec<(Json<Host>, Vec<String>)> = sqlx::query_as(
            "SELECT h.description,
                    ARRAY(SELECT o.name FROM hosts o
                          WHERE o.claimed_name = h.claimed_name AND o.id <> h.id ORDER BY 1 LIMIT 20)
             FROM unnest($1::bigint[]) WITH ORDINALITY w (id, n) JOIN hosts h USING (id) ORDER BY w.n",
        )
        .bind(hosts)
        .fetch_all(&self.pool.get())
        .await?;
        Ok(rows.into_iter().map(|(Json(host), namesakes)| (host, namesakes)).collect())
    }

    /// The hosts whose latest description says that they keep losing timings, each with why.
    pub async fn hosts_losing_timings(&self) -> Result<Vec<(HostId, Unavailable)>> {
        let query = "SELECT id, description #> '{unavailable,timings}' FROM hosts WHERE description -> 'unavailable' ? 'timings'";
        let rows: Vec<(HostId, Json<Unavailable>)> =
            sqlx::query_as(query).fetch_all(&self.pool.get()).await?;
        Ok(rows.into_iter().map(|(id, Json(why))| (id, why)).collect())
    }

    /// Kernel, microcode and PTI, each with how many of `hosts` run them, the commonest first.
    pub async fn levels(&self, hosts: &[HostId], limit: i64) -> Result<Vec<LevelCount>> {
        let query = sqlx::query_as(
            "SELECT description #>> '{fingerprint,kernel}' AS kernel,
                    description #>> '{fingerprint,microcode}' AS microcode,
                    (description #>> '{fingerprint,pti}')::boolean AS pti, count(*) AS hosts
             FROM hosts WHERE id = ANY($1) GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT $2",
        );
        Ok(query.bind(hosts).bind(limit).fetch_all(&self.pool.get()).await?)
    }

    /// Each rollout and kind of event that `hosts` have had: how many of them, and the first and
    /// last time. The latest comes first.
    pub async fn level_changes(&self, hosts: &[HostId], limit: i64) -> Result<Vec<EventCount>> {
        let query = sqlx::query_as(
            "SELECT rollout_id, kind, count(DISTINCT host_id) AS hosts, min(time) AS first,
                    max(time) AS last
             FROM patch_events WHERE host_id = ANY($1) AND rollout_id IS NOT NULL
             GROUP BY 1, 2 ORDER BY 5 DESC, 1, 2 LIMIT $2",
        );
        Ok(query.bind(hosts).bind(limit).fetch_all(&self.pool.get()).await?)
    }

    /// Retires a host until it reports again.
    pub async fn retire_host(
        &self,
        host: HostId,
        actor: &str,
        entries: &[NewEntry<'_>],
    ) -> Result<()> {
        let mut transaction = self.begin().await?;
        let query = sqlx::query(
            "WITH revised AS (UPDATE rollouts SET revision = revision + 1 WHERE id = ANY($4))
             UPDATE hosts h SET retired_at = greatest($2, l.last_seen), retired_by = $3
             FROM ledgers l WHERE h.id = $1 AND l.host_id = h.id",
        );
        let rollouts = Vec::from_iter(entries.iter().map(|entry| entry.rollout));
        let query = query.bind(host).bind(chrono::Utc::now()).bind(actor).bind(rollouts);
        query.execute(&mut *transaction).await?;
        record(&mut transaction, entries).await?;
        Ok(transaction.commit().await?)
    }

    /// Retires every host that has not reported since `time`.
    pub async fn retire_hosts_silent_since(&self, time: Time) -> Result<()> {
        let query = sqlx::query(
            "UPDATE hosts h SET retired_at = $1, retired_by = NULL FROM ledgers l
             WHERE l.host_id = h.id AND l.last_seen < $1
               AND (h.retired_at IS NULL OR h.retired_at < l.last_seen)",
        );
        query.bind(time).execute(&self.pool.get()).await?;
        Ok(())
    }
}

pub(crate) fn filter_labels(name: &str, host: &Host) -> Labels {
    let mut labels = host.labels.clone();
    labels.insert("host".into(), name.into());
    labels.extend(host.instance_type.clone().map(|kind| ("instance_type".into(), kind)));
    labels
}
