//! Hurrying the demo's hosts along, and removing them. They are known by their agent's id.

use crate::connection::{Lock, lock};
use crate::corrections::delete_hosts;
use crate::{HostId, Result, Store};

impl Store {
    /// Leaves an agent's hosts as if each report had come on time: last seen then, and due for rollup.
    pub async fn backdate_simulation(&self, agent_id: &str) -> Result<()> {
        let query = sqlx::query(
            "WITH seen AS (UPDATE ledgers SET last_seen = newest + interval_ms * interval '1 ms'
                           WHERE agent_id = $1 RETURNING host_id)
             UPDATE cursors c SET minutes_due = 'epoch' FROM seen WHERE seen.host_id = c.host_id",
        );
        query.bind(agent_id).execute(&self.pool.get()).await?;
        Ok(())
    }

    /// Removes an agent's hosts, and the marks, rollouts and alerts that were about them alone.
    pub async fn remove_simulation(&self, agent_id: &str) -> Result<()> {
        let mut transaction = self.begin().await?;
        let find = sqlx::query_scalar("SELECT host_id FROM ledgers WHERE agent_id = $1");
        let hosts: Vec<HostId> = find.bind(agent_id).fetch_all(&mut *transaction).await?;
        if hosts.is_empty() {
            return Ok(());
        }
        lock(&mut transaction, Lock::InstanceTypes).await?;
        let shared = [
            "WITH gone AS (
                 DELETE FROM rollouts r
                 WHERE (id IN (SELECT rollout_id FROM patch_events WHERE host_id = ANY($1))
                        OR id IN (SELECT rollout_id FROM marks WHERE selector ->> 'simulated' = 'true'))
                   AND NOT EXISTS (SELECT FROM patch_events WHERE rollout_id = r.id AND host_id <> ALL($1))
                   AND NOT EXISTS (SELECT FROM marks WHERE rollout_id = r.id AND NOT selector ? 'simulated')
                 RETURNING id)
             DELETE FROM alerts WHERE finding ->> 'rollout' IN (SELECT id FROM gone)
                OR finding ->> 'instance_type' IN (SELECT instance_type FROM hosts WHERE id = ANY($1))",

"WITH own AS (SELECT instance_type FROM hosts GROUP BY 1 HAVING bool_and(id = ANY($1))),
                  parts AS (DELETE FROM instance_type_parts WHERE instance_type IN (TABLE own)),
                  minutes AS (DELETE FROM instance_type_minutes WHERE instance_type IN (TABLE own))
             DELETE FROM instance_type_hours WHERE instance_type IN (TABLE own)",
        ];
        for statement in shared {
            sqlx::query(statement).bind(&hosts).execute(&mut *transaction).await?;
        }
        delete_hosts(&mut transaction, &hosts).await?;
        Ok(transaction.commit().await?)
    }
}
