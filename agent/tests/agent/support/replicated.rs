//! A real primary, with or without a replica, and its own command-line client as the load.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::agent::{self, Agent};
use super::servers::{DatabaseServer, PASSWORD, RedisClient, command};
use super::{Process, eventually, free_port, open_dir, program, run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Engine {
    Postgres,
    Redis,
    Mariadb,
    Mongodb,
}

pub(crate) struct Replicated {
    engine: Engine,
    /// Dropped in this order, so that no server waits for a client.
    client: Client,
    pub(crate) replica: Option<DatabaseServer>,
    pub(crate) primary: DatabaseServer,
}

/// A program that reads statements, and prints one line for each.
struct Client {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    _process: Process,
}

/// Runs each line as Python, with the official driver connected to the replica set.
const PYMONGO: &str = "import pymongo, sys, time
admin = pymongo.MongoClient(sys.argv[1], directConnection=True).admin
members = [{'_id': n, 'host': host, 'priority': int(n == 0)} for n, host in enumerate(sys.argv[1:])]
admin.command('replSetInitiate', {'_id': 'orders', 'members': members})
while any(one['state'] > 2 for one in admin.command('replSetGetStatus')['members']): time.sleep(0.1)
admin.client.close()
db = pymongo.MongoClient(sys.argv[1], replicaSet='orders', w=1).test
for line in sys.stdin: print(str(eval(line))[:9], flush=True)";

impl Replicated {
    pub(crate) fn start(engine: Engine, with_replica: bool) -> Option<Self> {
        let (primary, replica, mut client) = match engine {
            Engine::Postgres => postgres(with_replica),
            Engine::Redis => redis(with_replica),
            Engine::Mariadb => mariadb(with_replica),
            Engine::Mongodb => mongodb(with_replica),
        }?;
        let mut child = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (input, output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut all = Self {
            engine,
            client: Client { input, output, _process: Process(child) },
            replica,
            primary,
        };
        all.load(40);
        Some(all)
    }

    /// Makes so many requests, 300 a second, of which one in twenty writes. Returns how long the
    /// client took over each.
    pub(crate) fn load(&mut self, requests: u32) -> Vec<Duration> {
        let [write, read] = match self.engine {
            Engine::Postgres => ["UPDATE t SET n = n + 1 RETURNING n;", "SELECT n FROM t;"],
            Engine::Redis => ["INCR n", "GET n"],
            Engine::Mariadb => {
                ["REPLACE INTO t VALUES (1, rand() * 1000) RETURNING n;", "SELECT n FROM t;"]
            }
            Engine::Mongodb => [
                "db.t.update_one({'_id': 1}, {'$inc': {'n': 1}}, True)",
                "db.t.find_one({'_id': 1})",
            ],
        };
        let began = Instant::now();
        let request = |number: u32| {
            std::thread::sleep(
                (Duration::from_secs(number.into()) / 300).saturating_sub(began.elapsed()),
            );
            let asked = Instant::now();
            self.ask(if number.is_multiple_of(20) { write } else { read });
            asked.elapsed()
        };
        (0..requests).map(request).collect()
    }

    /// One request that keeps the server busy for a second and a half.
    pub(crate) fn slow_query(&mut self) {
        self.ask(match self.engine {
            Engine::Postgres => "SELECT pg_sleep(1.5);",
            Engine::Redis => "DEBUG SLEEP 1.5",
            Engine::Mariadb => "SELECT sleep(1.5);",
            Engine::Mongodb => "db.t.find_one({'$where': 'sleep(1500) || true'})",
        });
    }

    fn ask(&mut self, statement: &str) {
        self.client.input.write_all(format!("{statement}\n").as_bytes()).unwrap();
        assert!(self.client.output.read_line(&mut String::new()).unwrap() > 0, "{statement}");
    }

    /// Makes the replica apply each change two minutes late. Redis cannot.
    pub(crate) fn delay_replica(&mut self) {
        let Some(replica) = &self.replica else { return };
        match self.engine {
            Engine::Postgres => {
                let delay = ["-c", "ALTER SYSTEM SET recovery_min_apply_delay = '2min'", "-c", "SELECT pg_reload_conf()"];
                run(replica.postgres_client("psql", "-XAtq").unwrap().args(delay));
            }
            Engine::Mariadb => {
                let mut client = Command::new(program("mariadb").unwrap());
                client.args(["--no-defaults", "-S"]).arg(replica.path().join("sock"));
                run(client.args(["-e", "STOP SLAVE; CHANGE MASTER TO master_delay = 120; START SLAVE"]));
            }
            Engine::Mongodb => self.ask(&format!(
                "pymongo.MongoClient('127.0.0.1:{}', directConnection=True).admin.command('fsync', lock=True)",
                replica.port
            )),
            Engine::Redis => {}
        }
    }

    /// Leaves the replica with no primary.
    pub(crate) fn into_replica(self) -> Option<DatabaseServer> {
        self.replica
    }

    /// An agent's flags for one of the servers. Only Postgres shows its role without a probe.
    pub(crate) fn flags(&self, server: &DatabaseServer) -> String {
        let port = server.port;
        let probe = match self.engine {
            Engine::Postgres => String::new(),
            Engine::Redis => format!("--probe db=redis://127.0.0.1:{port}"),
            Engine::Mariadb => format!("--probe db=mysql://probe:{PASSWORD}@127.0.0.1:{port}"),
            Engine::Mongodb => format!("--probe db=mongodb://127.0.0.1:{port}"),
        };
        format!("--no-discovery --no-canaries --watch-port main={port} --probe-period 1s {probe}")
    }

    /// The primary's report of an interval with this work in it.
    pub(crate) fn report(&mut self, flags: &str, work: impl FnOnce(&mut Self)) -> Value {
        Agent::once_around(
            &mut agent::command(&format!("{} {flags}", self.flags(&self.primary))),
            |_| {
                // The agent learns of replicas from its probe once a second.
                std::thread::sleep(Duration::from_millis(1200));
                work(self);
            },
        )
    }
}

type Started = Option<(DatabaseServer, Option<DatabaseServer>, Command)>;

fn postgres(with_replica: bool) -> Started {
    let primary = DatabaseServer::postgres()?;
    let sql = |statement: &str| {
        run(primary.postgres_client("psql", "-XAtq").unwrap().args(["-c", statement]))
    };
    sql("CREATE TABLE t AS SELECT 0 AS n");
    let replica = with_replica.then(|| {
        let (dir, port) = (open_dir(), free_port());
        let copy = format!("-h 127.0.0.1 -p {} -U postgres -D data -R -N -c fast", primary.port);
        run(command("pg_basebackup", &dir, &copy).unwrap().uid(1));
        let flags = format!("-D data -p {port} -h 127.0.0.1 -k {} -F", dir.path().display());
        let replica =
            DatabaseServer::start(command("postgres", &dir, &flags).unwrap().uid(1), port, dir);
        eventually("streaming", || {
            sql("SELECT state FROM pg_stat_replication").contains("streaming").then_some(())
        });
        replica
    });
    let client = primary.postgres_client("psql", "-XAtq")?;
    Some((primary, replica, client))
}

fn redis(with_replica: bool) -> Started {
    let primary = DatabaseServer::redis(
        free_port(),
        "--enable-debug-command yes --repl-diskless-sync-delay 0",
    )?;
    let replica = with_replica.then(|| {
        let replica =
            DatabaseServer::redis(free_port(), &format!("--replicaof 127.0.0.1 {}", primary.port))
                .unwrap();
        let mut client = RedisClient::connect("127.0.0.1", primary.port);
        eventually("the replica", || (client.ask("WAIT 1 100") == ":1\r\n").then_some(()));
        replica
    });
    let mut client = Command::new(program("redis-cli")?);
    client.args(["-p", &primary.port.to_string()]);
    Some((primary, replica, client))
}

/// The replica is semi-synchronous, so that it answers each event as a client would.
fn mariadb(with_replica: bool) -> Started {
    let fast = "--innodb-flush-log-at-trx-commit=0 --skip-name-resolve";
    let primary = DatabaseServer::mariadb_with(&format!(
        "{fast} --log-bin --server-id=1 --rpl-semi-sync-master-enabled --rpl-semi-sync-master-wait-no-slave=0"
    ))?;
    let sql = |server: &DatabaseServer, statement: &str| {
        run(Command::new(program("mariadb").unwrap())
            .args(["--no-defaults", "-S"])
            .arg(server.path().join("sock"))
            .args(["-e", statement]))
    };
    sql(&primary, "SET sql_log_bin = 0; GRANT ALL ON *.* TO probe@'%'");
    sql(&primary, "CREATE DATABASE d; CREATE TABLE d.t (id int PRIMARY KEY, n int)");
    let replica = with_replica.then(|| {
        let replica = DatabaseServer::mariadb_with(&format!("{fast} --server-id=2 --rpl-semi-sync-slave-enabled")).unwrap();
        let source = format!("master_host = '127.0.0.1', master_port = {}, master_user = 'probe', master_password = '{PASSWORD}'", primary.port);
        sql(&replica, "GRANT SLAVE MONITOR ON *.* TO probe@'%'; SET GLOBAL read_only = 1");
        sql(&replica, &format!("CHANGE MASTER TO {source}; START SLAVE"));
        eventually("the replica", || sql(&replica, "SHOW DATABASES LIKE 'd'").contains("\nd").then_some(()));
        replica
    });
    let mut client = Command::new(program("mariadb")?);
    client.args(
        format!("--no-defaults -nN -h 127.0.0.1 -P {} -u probe -p{PASSWORD} d", primary.port)
            .split(' '),
    );
    Some((primary, replica, client))
}

fn mongodb(with_replica: bool) -> Started {
    let member = || {
        let (dir, port) = (open_dir(), free_port());
        let flags =
            format!("--dbpath . --port {port} --bind_ip 127.0.0.1 --nounixsocket --replSet orders");
        Some(DatabaseServer::start(&mut command("mongod", &dir, &flags)?, port, dir))
    };
    let (primary, replica) = (member()?, with_replica.then(member).flatten());
    let mut client = Command::new(program("python3")?);
    client
        .args(["-c", PYMONGO])
        .args([&primary].into_iter().chain(&replica).map(|one| format!("127.0.0.1:{}", one.port)));
    Some((primary, replica, client))
}

/// The stream that the kernel timed.
pub(crate) fn server_stream(report: &Value) -> &Value {
    let found =
        report["streams"].as_array().unwrap().iter().find(|stream| stream["source"] == "server");
    found.unwrap_or_else(|| panic!("no server stream in {report:#}"))
}
