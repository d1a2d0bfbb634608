//! Connecting, migrating, and starting transactions.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, Postgres};

use crate::pool::{CONNECT_TIMEOUT, Pool};
use crate::{Error, Result, Tier};

/// A pool of connections to the collector's database.
#[derive(Clone)]
pub struct Store {
    pub(crate) pool: Pool,
    /// Partitions known to exist, by tier and start.
    pub(crate) partitions: Arc<Mutex<BTreeSet<(Tier, i64)>>>,
    distributed: bool,
}

pub(crate) type Transaction = sqlx::Transaction<'static, Postgres>;

/// Advisory locks, in a key space of their own.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    Schema = 1,
    Alerts,
    HostHistory,
    InstanceTypes,
    Imports,
    Commits,
    Leases,
}

const LOCK_SPACE: i32 = 0x7077_0001;

/// Behind a proxy that has stopped forwarding, Postgres would keep a transaction's locks for good.
const BOUNDED: &[&str] =
    &["idle_in_transaction_session_timeout = '1min'", "statement_timeout = '10min'"];
/// For the transactions that lock what ingest needs.
pub(crate) const BRIEF: &[&str] =
    &["idle_in_transaction_session_timeout = '10s'", "statement_timeout = '15s'"];
/// A new partition has no statistics, and the planner would scan it whole for every lookup.
/// Without bitmap scans, an OR of two indexed columns reads the whole table, so write it as a UNION.
const INDEXED: &[&str] = &[
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "enable_material = off",
    "jit = off",
    "max_parallel_workers_per_gather = 0",
];

impl Store {
    /// Connects, brings the tables up to date, and distributes them if the database has Citus.
    pub async fn open(url: &str, connections: u32) -> Result<Self> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(Error::BadUrl("it does not start with postgres://".into()));
        }
        let options: PgConnectOptions = url.parse().map_err(|e| Error::BadUrl(format!("{e}")))?;
        // PgBouncer refuses `extra_float_digits`, and Postgres returns exact floats without it.
        let options = options
            .application_name("patchwatch")
            .extra_float_digits(None)
            .disable_statement_logging();
        let place = match options.get_socket() {
            Some(socket) => socket.display().to_string(),
            None => format!("{}:{}", options.get_host(), options.get_port()),
        };
        let unreachable = |cause: String| Error::Unreachable { place: place.clone(), cause };
        let connect = async || {
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
            connected
                .map_err(|_| unreachable(format!("no answer in {CONNECT_TIMEOUT:?}")))?
                .map_err(|error| unreachable(error.to_string()))
        };
        let (mut connection, other) = (connect().await?, connect().await?);
        check_prepared_statements(&mut connection, other).await?;

        let mut setup = connection.begin().await?;
        lock(&mut setup, Lock::Schema).await?;
        let mut migrator = sqlx::migrate!("./migrations");
        migrator.set_locking(false);
        migrator.run_direct(None, &mut *setup, false).await.map_err(Error::Migration)?;
        let distributed = distribute(&mut setup).await?;
        setup.commit().await?;
        connection.close().await?;
        let pool = Pool::new(options, connections);
        let store = Self { pool, partitions: Arc::default(), distributed };
        store.pack_old_tables().await?;
        Ok(store)
    }

    /// The same database through connections of its own, so that one kind of work cannot starve
    /// another.
    pub fn with_own_pool(&self, connections: u32) -> Self {
        let options = PgConnectOptions::clone(&self.pool.get().connect_options());
        Self { pool: Pool::new(options, connections), ..self.clone() }
    }

    pub(crate) async fn begin(&self) -> Result<Transaction> {
        self.begin_with(&[]).await
    }

    /// Each of `settings` is "NAME = VALUE".
    pub(crate) async fn begin_with(&self, settings: &[&str]) -> Result<Transaction> {
        let settings = BOUNDED.iter().chain(settings).map(|one| format!("SET LOCAL {one};"));
        if !self.distributed {
            let begin = format!("BEGIN; {}", String::from_iter(settings));
            return Ok(self.pool.get().begin_with(AssertSqlSafe(begin)).await?);
        }
        // Citus passes settings on to its workers only on request, and only if each comes alone.
        let begin = "BEGIN; SET LOCAL citus.propagate_set_commands = 'local'";
        let mut transaction = self.pool.get().begin_with(begin).await?;
        for setting in settings {
            sqlx::raw_sql(AssertSqlSafe(setting)).execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }

    /// All of its statements see the database as it was at the first.
    pub(crate) async fn begin_snapshot(&self) -> Result<Transaction> {
        self.begin_with(&["transaction_isolation = 'repeatable read'"]).await
    }

    /// A transaction for statements that look rows up by key.
    pub(crate) async fn begin_indexed(&self) -> Result<Transaction> {
        self.begin_indexed_with(&[]).await
    }

    pub(crate) async fn begin_indexed_with(&self, settings: &[&str]) -> Result<Transaction> {
        // The plans never depend on the values, but Citus needs those to find the shards.
        let plans: &[_] =
            if self.distributed { &[] } else { &["plan_cache_mode = force_generic_plan"] };
        self.begin_with(&[INDEXED, plans, settings].concat()).await
    }

    /// Commits a transaction that has written to a tier, so that [`Self::await_commits`] can wait for it.
    pub(crate) async fn commit_rows(&self, mut transaction: Transaction) -> Result<()> {
        if self.distributed {
            let query = sqlx::query("SELECT pg_advisory_xact_lock_shared($1, $2)");
            query.bind(LOCK_SPACE).bind(Lock::Commits as i32).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Waits until every row that the cursors and ledgers read so far refer to is visible in the tiers.
    ///
    /// Citus commits on its coordinator first and on its workers after, and frees locks last of all.
    pub(crate) async fn await_commits(&self, transaction: &mut Transaction) -> Result<()> {
        if self.distributed {
            let mut savepoint = transaction.begin().await?;
            lock(&mut savepoint, Lock::Commits).await?;
            savepoint.rollback().await?;
        }
        Ok(())
    }
}

/// Fails behind a pooler that hands a client's prepared statements to another, or loses them.
async fn check_prepared_statements(one: &mut PgConnection, mut other: PgConnection) -> Result<()> {
    let probe = || sqlx::query("SELECT 1");
    probe().execute(&mut *one).await?;
    let mut busy = other.begin().await?;
    probe().execute(&mut *busy).await?;
    probe().execute(one).await?;
    busy.commit().await?;
    Ok(other.close().await?)
}

/// Waits for a lock that the end of the transaction releases.
pub(crate) async fn lock(connection: &mut PgConnection, lock: Lock) -> Result<()> {
    let query = sqlx::query("SELECT pg_advisory_xact_lock($1, $2)");
    query.bind(LOCK_SPACE).bind(lock as i32).execute(connection).await?;
    Ok(())
}

/// Like [`lock`], but false at once if another collector holds it.
pub(crate) async fn try_lock(connection: &mut PgConnection, lock: Lock) -> Result<bool> {
    let query = sqlx::query_scalar("SELECT pg_try_advisory_xact_lock($1, $2)");
    Ok(query.bind(LOCK_SPACE).bind(lock as i32).fetch_one(connection).await?)
}

/// Returns whether the database has Citus.
async fn distribute(connection: &mut PgConnection) -> Result<bool> {
    let has_citus = "SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')";
    if !sqlx::query_scalar::<_, bool>(has_citus).fetch_one(&mut *connection).await? {
        return Ok(false);
    }
    for tier in Tier::ALL {
        sqlx::query(
            "SELECT create_distributed_table($1::regclass, 'host_id')
             WHERE NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = $1::regclass)",
        )
        .bind(tier.table())
        .execute(&mut *connection)
        .await?;
    }
    Ok(true)
}
