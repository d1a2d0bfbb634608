//! Real Patroni clusters under load, whose members each have an agent and a kernel release of their own.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::{as_server, give_to_server, postgres_program, psql};
use crate::collector::{ADMIN_TOKEN, Collector};
use crate::fleet::OLD_KERNEL;
use crate::http::Client;
use crate::process::{Process, Signal, descendants, free_port, program, signal};
use crate::until;

/// A request takes as long as `commit_siblings` says, 10 ms at first. On a primary it also commits.
const QUERY: &str = "SELECT pg_sleep(current_setting('commit_siblings')::int / 500.0),
    CASE WHEN NOT pg_is_in_recovery() THEN pg_logical_emit_message(true, 'test', '') END;";

pub struct Clusters {
    pub members: Vec<Member>,
    _etcd: Process,
    pub folder: TempDir,
}

pub struct Member {
    pub name: String,
    pub cluster: usize,
    pub port: u16,
    pub api: Client,
    /// What its agent reads as the kernel's release.
    pub release: PathBuf,
    patroni: (Command, Process),
    helpers: Vec<Process>,
}

impl Clusters {
    /// Each has three members.
    pub fn start(count: usize, collector: &Collector) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        give_to_server(folder.path());
        let [client, peer] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let flags = format!(
            "--enable-v2 --data-dir etcd --listen-client-urls http://{client} \
             --advertise-client-urls http://{client} --listen-peer-urls http://{peer} \
             --initial-advertise-peer-urls http://{peer} --initial-cluster default=http://{peer}"
        );
        let mut etcd = Command::new("etcd");
        let etcd = Process::spawn(etcd.current_dir(&folder).args(flags.split_whitespace()));
        std::fs::write(folder.path().join("query.sql"), QUERY).unwrap();
        let member = |at: usize| Member::start((at / 3, at % 3), folder.path(), &client);
        let mut members = Vec::from_iter((0..3 * count).map(member));
        for member in &mut members {
            until("a member is up", || member.is("primary") || member.is("replica"));
        }
        members.iter_mut().for_each(|member| member.watch_and_load(folder.path(), collector));
        Self { members, _etcd: etcd, folder }
    }
}

impl Member {
    fn start((cluster, number): (usize, usize), folder: &Path, etcd: &str) -> Self {
        let (name, port) = (format!("pg{cluster}-{number}"), free_port());
        let (api, address) = (format!("127.0.0.1:{}", free_port()), format!("127.0.0.1:{port}"));
        let user = json!({"username": "patchwatch"});
        let settings = json!({
            "scope": format!("orders-{cluster}"),
            "name": name,
            "restapi": {"listen": api, "connect_address": api},
            "etcd": {"host": etcd},
            "bootstrap": {"dcs": {"loop_wait": 2, "ttl": 60, "retry_timeout": 20}, "initdb": ["no-sync", {"auth": "trust"}]},
            "watchdog": {"mode": "off"},
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": folder.join(&name),
                "bin_dir": postgres_program("postgres").parent(),
                "pgpass": folder.join(format!("{name}.pgpass")),
                "authentication": {"superuser": user, "replication": {"username": "replicator", "password": "none"}},
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"fsync": "off", "shared_buffers": "16MB", "unix_socket_directories": "", "wal_retrieve_retry_interval": "500ms"},
            },
        });
        let file = folder.join(format!("{name}.yml"));
        std::fs::write(&file, settings.to_string()).unwrap();
        let mut command = as_server("patroni".into());
        let process = Process::spawn(command.arg(file));
        let release = folder.join(format!("{name}.release"));
        std::fs::write(&release, OLD_KERNEL).unwrap();
        let api = Client::new(&format!("http://{api}"), None);
        Self { name, cluster, port, api, release, patroni: (command, process), helpers: Vec::new() }
    }

    fn watch_and_load(&mut self, folder: &Path, collector: &Collector) {
        let mut agent = Command::new("unshare");
        // What the whole machine does is no reading of one member.
        let script = r#"mount --bind "$0" /proc/sys/kernel/osrelease &&
            for file in stat diskstats meminfo vmstat pressure/io; do mount --bind /dev/null /proc/$file; done
            exec "$@""#;
        agent.args(["-m", "sh", "-c", script]).arg(&self.release);
        agent.arg(program("patchwatch-agent", folder).get_program());
        let flags = format!(
            "--name {0} --state-dir {0}.state --collector {1} --interval 500ms --metrics-listen off \
             --no-discovery --no-canaries --no-profile --syscall-counter off --overhead-budget off \
             --watch-port postgres={2} --probe postgres={3}",
            self.name,
            collector.url,
            self.port,
            self.url()
        );
        agent.args(flags.split_whitespace()).env("PATCHWATCH_TOKEN", ADMIN_TOKEN);
        let mut load = Command::new("sh");
        let script = r#"while :; do "$0" -n -c 2 -R 30 -T 3000 -f query.sql "$1"; sleep 0.5; done"#;
        load.args(["-c", script]).arg(postgres_program("pgbench")).arg(self.url());
        self.helpers = [agent, load].map(|mut one| Process::spawn(one.current_dir(folder))).into();
    }

    pub fn url(&self) -> String {
        format!("postgres://patchwatch@127.0.0.1:{}/postgres", self.port)
    }

    /// Whether Patroni says that it is a running `primary` or `replica`.
    pub fn is(&self, role: &str) -> bool {
        self.api
            .try_send("GET", &format!("/{role}"), &[], b"")
            .is_ok_and(|reply| reply.status == 200)
    }

    pub fn answers(&self) -> bool {
        psql(&self.url(), "SELECT 1").is_ok()
    }

    /// Patroni takes its Postgres down with it.
    pub fn stop(&mut self) {
        self.patroni.1.stop(Signal::SIGTERM);
    }

    pub fn resume(&mut self) {
        self.patroni.1 = Process::spawn(&mut self.patroni.0);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Patroni's Postgres is no child of it.
        let pid = std::fs::read_to_string(self.release.with_extension("").join("postmaster.pid"));
        let postgres = pid.ok().and_then(|text| text.lines().next()?.parse().ok());
        signal(self.patroni.1.pid(), Signal::SIGKILL);
        postgres.into_iter().for_each(|pid| signal(pid, Signal::SIGQUIT));
        for helper in &self.helpers {
            signal(helper.pid(), Signal::SIGSTOP);
            descendants(helper.pid()).into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
        }
    }
}
