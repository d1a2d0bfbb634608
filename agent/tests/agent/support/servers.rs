//! Real databases on loopback, each in a folder of its own and never run as root.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::collector::Certificates;
use super::{Process, eventually, free_port, is_root, open_dir, program, run};

/// Not the user that unprivileged agents run as, so the servers' descriptors are hidden from them.
const SERVER_USER: u32 = 65533;
pub(crate) const PASSWORD: &str = "hunter2";

pub(crate) struct DatabaseServer {
    pub(crate) process: Process,
    pub(crate) port: u16,
    pub(crate) dir: TempDir,
}

impl DatabaseServer {
    pub(crate) fn redis(port: u16, flags: &str) -> Option<Self> {
        let dir = open_dir();
        let mut redis =
            command("redis-server", &dir, &format!("--port {port} --bind 127.0.0.1 -::1 {flags}"))?;
        let server = Self::start(redis.args(["--save", ""]), port, dir);
        // It listens before it has finished starting.
        RedisClient::connect("127.0.0.1", port).ask("PING");
        Some(server)
    }

    /// The role `postgres` is trusted. `scram`, `md5` and `clear` log in with [`PASSWORD`].
    pub(crate) fn postgres() -> Option<Self> {
        let (dir, port) = (open_dir(), free_port());
        // Postgres wants a user that has a name.
        let user = if is_root() { 1 } else { rustix::process::geteuid().as_raw() };
        run(command("initdb", &dir, "-N -A trust -U postgres -D data")?.uid(user));
        let rules = "local all all trust\nhost all postgres 127.0.0.1/32 trust\n\
                     host replication postgres 127.0.0.1/32 trust\n\
                     host all clear 127.0.0.1/32 password\nhost all all 127.0.0.1/32 md5\n";
        std::fs::write(dir.path().join("data/pg_hba.conf"), rules).unwrap();
        let key = Certificates::new(dir.path()).key;
        std::fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(key, Some(user), None).unwrap();
        let flags = format!(
            "-D data -p {port} -h 127.0.0.1 -k {} -F --autovacuum=off --ssl=on \
             --ssl_cert_file=../server.pem --ssl_key_file=../server.key",
            dir.path().display()
        );
        let server = Self::start(command("postgres", &dir, &flags)?.uid(user), port, dir);
        let roles = format!(
            "CREATE ROLE scram LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE clear LOGIN PASSWORD '{PASSWORD}'; \
             SET password_encryption = md5; CREATE ROLE md5 LOGIN PASSWORD '{PASSWORD}'"
        );
        let mut psql = server.postgres_client("psql", "-X")?;
        psql.args(["-c", &roles]);
        eventually("Postgres", || psql.output().unwrap().status.success().then_some(()));
        Some(server)
    }

    pub(crate) fn postgres_client(&self, name: &str, flags: &str) -> Option<Command> {
        let flags = format!("-h 127.0.0.1 -p {} -U postgres {flags}", self.port);
        let mut client = Command::new(program(name)?);
        client
            .args(flags.split_ascii_whitespace())
            .envs([("PGSSLMODE", "disable"), ("PGDATABASE", "postgres")]);
        Some(client)
    }

    /// The user `probe` logs in with [`PASSWORD`].
    pub(crate) fn mariadb() -> Option<Self> {
        Self::mariadb_with("")
    }

    pub(super) fn mariadb_with(more: &str) -> Option<Self> {
        let (dir, port) = (open_dir(), free_port());
        let at = dir.path().display();
        run(&mut command(
            "mariadb-install-db",
            &dir,
            &format!("--no-defaults --datadir={at}/data --skip-test-db"),
        )?);
        Certificates::new(dir.path());
        let user =
            format!("SET sql_log_bin = 0;\nCREATE USER probe@'%' IDENTIFIED BY '{PASSWORD}';\n");
        std::fs::write(dir.path().join("init.sql"), user).unwrap();
        let flags = format!(
            "--no-defaults --datadir={at}/data --port={port} --bind-address=127.0.0.1 --socket={at}/sock \
             --init-file={at}/init.sql --ssl-cert={at}/server.pem --ssl-key={at}/server.key {more}"
        );
        let server = Self::start(&mut command("mariadbd", &dir, &flags)?, port, dir);
        // It listens before it is ready, and greets once it is.
        BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap()).fill_buf().unwrap();
        Some(server)
    }

    /// MySQL with its own certificate, in `data/`. The users `probe0` to `probe3` log in with
    /// [`PASSWORD`], and the server has cached none of their logins.
    pub(crate) fn mysql() -> Option<Self> {
        let (dir, port) = (open_dir(), free_port());
        let at = dir.path().display();
        let data = format!("--no-defaults --datadir={at}/data --innodb-flush-method=nosync");
        // MariaDB's package has a `mysqld` too.
        run(&mut command("oracle-mysqld", &dir, &format!("{data} --initialize-insecure"))?);
        let user = |n| format!("CREATE USER probe{n}@'%' IDENTIFIED BY '{PASSWORD}';\n");
        std::fs::write(dir.path().join("init.sql"), String::from_iter((0..4).map(user))).unwrap();
        let flags = format!(
            "{data} --port={port} --bind-address=127.0.0.1 --socket={at}/sock --mysqlx=OFF \
             --init-file={at}/init.sql --log-error={at}/log.err --log-error-verbosity=3"
        );
        let server = Self::start(&mut command("oracle-mysqld", &dir, &flags)?, port, dir);
        eventually("MySQL", || server.log().contains("ready for connections").then_some(()));
        Some(server)
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.path().join("log.err")).unwrap_or_default()
    }

    pub(crate) fn mongodb() -> Option<Self> {
        let (dir, port) = (open_dir(), free_port());
        let flags = format!("--dbpath . --port {port} --bind_ip 127.0.0.1 --nounixsocket --auth");
        Some(Self::start(&mut command("mongod", &dir, &flags)?, port, dir))
    }

    pub(crate) fn path(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn start(command: &mut Command, port: u16, dir: TempDir) -> Self {
        let mut process = Process::quiet(command);
        eventually("a server to listen", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} ended");
            TcpStream::connect(("127.0.0.1", port)).ok()
        });
        Self { process, port, dir }
    }
}

pub(super) fn command(name: &str, dir: &TempDir, flags: &str) -> Option<Command> {
    let mut command = Command::new(program(name)?);
    command.args(flags.split_ascii_whitespace()).current_dir(dir.path());
    if is_root() {
        command.uid(SERVER_USER).gid(SERVER_USER);
    }
    Some(command)
}

/// A Redis client for commands whose reply is one line.
pub(crate) struct RedisClient(BufReader<TcpStream>);

impl RedisClient {
    pub(crate) fn connect(host: &str, port: u16) -> Self {
        Self(BufReader::new(TcpStream::connect((host, port)).unwrap()))
    }

    pub(crate) fn ask(&mut self, command: &str) -> String {
        self.0.get_mut().write_all(format!("{command}\r\n").as_bytes()).unwrap();
        let mut reply = String::new();
        self.0.read_line(&mut reply).unwrap();
        reply
    }
}
