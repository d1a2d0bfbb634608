//! Real replicas that keep up, fall behind, and lose their primary.

use serde_json::Value;

use crate::support::replicated::{Engine, Replicated};
use crate::support::servers::PASSWORD;
use crate::support::{agent, eventually, have_root};
use crate::{machine, number};

fn is_followed_through(engine: Engine) {
    let _machine = machine();
    let Some(mut all) = have_root().then(|| Replicated::start(engine, true)).flatten() else {
        return;
    };
    let replica = all.replica.as_ref().unwrap();
    let (plain, mut probing) = (all.flags(replica), all.flags(replica));
    if engine == Engine::Postgres {
        probing += &format!(" --probe db=postgres://scram:{PASSWORD}@127.0.0.1:{}", replica.port);
    }
    let seen = |flags: &str| -> Value {
        let flags = flags.replace("--probe-period 1s", "");
        agent::once(&format!("{flags} --interval 2500ms"))["databases"][0].take()
    };
    // The primary has been idle for seconds by the end of this, which is no lag.
    let idle = eventually("it replicates", || {
        Some(seen(&probing)).filter(|one| one["replicating"] == true)
    });
    assert_eq!(number(&idle["replication_lag_ms"]), 0.0, "{idle:#}");
    assert_eq!(seen(&plain)["replicating"], true);

    all.delay_replica();
    if engine != Engine::Redis {
        eventually("it is behind", || {
            all.load(40);
            seen(&probing)["replication_lag_ms"].as_f64().filter(|lag| *lag >= 2000.0)
        });
    }

    let _replica = all.into_replica();
    for flags in [&plain, &probing] {
        eventually("it has stopped", || (seen(flags)["replicating"] == false).then_some(()));
    }
}

#[test]
fn a_postgres_standby() {
    is_followed_through(Engine::Postgres);
}

#[test]
fn a_redis_replica() {
    is_followed_through(Engine::Redis);
}

#[test]
#[ignore = "needs MariaDB; agent/ci.sh runs it"]
fn a_mariadb_replica() {
    is_followed_through(Engine::Mariadb);
}

#[test]
#[ignore = "needs MongoDB and its Python driver; agent/ci.sh runs it"]
fn a_mongodb_secondary() {
    is_followed_through(Engine::Mongodb);
}
