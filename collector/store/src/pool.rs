//! A connection pool that recovers when a dead connection blocks one of its slots.
//!
//! sqlx pings each connection that is handed back, with no deadline and no way to cancel. If the connection
//! dies silently at that moment, it never becomes idle and is never closed. The whole pool is then replaced.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection that takes longer to answer a ping is closed, and another is made.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// Pinging before every use would cost a round trip each. Pinging only after such a pause still
/// finds the connections that a restart of Postgres has closed.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

/// Postgres keeps plans and caches for each connection, which only its end frees.
const LIFETIME: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub(crate) struct Pool(Arc<Mutex<(PgPool, Arc<Mutex<Returns>>)>>);

/// The connections that were handed back, and not taken again.
struct Returns {
    count: usize,
    latest: Instant,
}

impl Pool {
    pub(crate) fn new(options: PgConnectOptions, connections: u32) -> Self {
        Self(Arc::new(Mutex::new(counting_pool(options, connections))))
    }

    pub(crate) fn get(&self) -> PgPool {
        let mut current = locked(&self.0);
        let (pool, returns) = &*current;
        if locked(returns).is_any_stuck(pool) {
            // Let current users of the old pool finish. Closing it would wait for the dead
            // connection, so set a deadline.
            let old = pool.clone();
            tokio::spawn(async move {
                tokio::time::sleep(CONNECT_TIMEOUT).await;
                while let Some(idle) = old.try_acquire() {
                    drop(idle.detach());
                }
                tokio::time::timeout(CONNECT_TIMEOUT, old.close()).await
            });
            let options = PgConnectOptions::clone(&pool.connect_options());
            *current = counting_pool(options, pool.options().get_max_connections());
        }
        current.0.clone()
    }
}

impl Returns {
    /// Whether a returned connection has failed to become idle. This can be wrongly true just as a
    /// connection is taken, which only causes a needless new pool.
    fn is_any_stuck(&self, pool: &PgPool) -> bool {
        self.latest.elapsed() > PING_TIMEOUT && self.count > pool.num_idle()
    }
}

fn counting_pool(options: PgConnectOptions, connections: u32) -> (PgPool, Arc<Mutex<Returns>>) {
    let returns = Arc::new(Mutex::new(Returns { count: 0, latest: Instant::now() }));
    let (taken, given) = (Arc::clone(&returns), Arc::clone(&returns));
    let pool = PgPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(CONNECT_TIMEOUT)
        .test_before_acquire(false)
        // The pool would close these without telling, and the count would be wrong.
        .idle_timeout(None)
        .max_lifetime(None)
        .before_acquire(move |connection, state| {
            let mut returns = locked(&taken);
            returns.count = returns.count.saturating_sub(1);
            Box::pin(async move {
                if state.idle_for > TRUSTED_FOR {
                    ping(connection).await?;
                }
                Ok(state.age < LIFETIME)
            })
        })
        .after_release(move |connection, _| {
            // Or each connection would keep buffers as large as the largest rollup that it carried.
            connection.shrink_buffers();
            let given = Arc::clone(&given);
            Box::pin(async move {
                // This finds most dead connections, so that the pool seldom has to be replaced.
                ping(connection).await?;
                let mut returns = locked(&given);
                *returns = Returns { count: returns.count + 1, latest: Instant::now() };
                Ok(true)
            })
        })
        .connect_lazy_with(options);
    (pool, returns)
}

async fn ping(connection: &mut PgConnection) -> sqlx::Result<()> {
    tokio::time::timeout(PING_TIMEOUT, connection.ping()).await.map_err(std::io::Error::from)?
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
