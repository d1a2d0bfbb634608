//! A private Postgres: the system's binaries, on a Unix socket in a folder closed to others.
//!
//! Postgres will not run as root, and its user may be unable to reach a folder below root's home.
//! So it gets the folder as an open descriptor, and names it through `/proc/self/fd`. That name is
//! short as well, as a socket's path must be; clients get a short one from a link.

use std::fs::{DirBuilder, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::child;
use super::data_dir::DataDir;

pub(super) struct Postgres {
    cluster: Cluster,
    server: Child,
    socket_folder: PathBuf,
    _link: Option<TempDir>,
}

struct Cluster {
    path: PathBuf,
    handle: File,
    binaries: PathBuf,
    /// User and group to run as, when the collector is root.
    owner: Option<(u32, u32)>,
}

const OLDEST_MAJOR: u32 = 14;
/// A socket's path has room for 107 bytes, of which the socket's own name takes 14.
const LONGEST_SOCKET_FOLDER: usize = 90;
/// How long the processes of a server that was killed may keep a new one from starting.
const LEFTOVERS: Duration = Duration::from_secs(15);
const SETTINGS: [&str; 6] = [
    "listen_addresses=",
    "shared_buffers=256MB",
    "max_wal_size=2GB",
    "checkpoint_timeout=15min",
    "log_checkpoints=off",
    "log_min_error_statement=fatal",
];

impl Postgres {
    pub(super) async fn start(folder: &DataDir) -> anyhow::Result<Self> {
        let cluster = Cluster::open(folder.path().join("postgres"))?;
        cluster.initialise().await?;
        let is_plain = |path: &str| path.len() <= LONGEST_SOCKET_FOLDER && !path.contains(',');
        let (socket_folder, link) = if cluster.path.to_str().is_some_and(is_plain) {
            (cluster.path.clone(), None)
        } else {
            let link = tempfile::Builder::new().prefix("patchwatch-").tempdir_in("/tmp")?;
            symlink(&cluster.path, link.path().join("postgres"))?;
            (link.path().join("postgres"), Some(link))
        };
        Ok(Self { server: cluster.launch().await?, cluster, socket_folder, _link: link })
    }

    pub(super) fn url(&self) -> String {
        let folder = self.socket_folder.to_string_lossy();
        let host: String = url::form_urlencoded::byte_serialize(folder.as_bytes()).collect();
        format!("postgres://patchwatch@{}:5432/postgres", host.replace('+', "%20"))
    }

    /// Restarts the server whenever it dies. Returns only when that fails.
    pub(super) async fn supervise(&mut self) -> anyhow::Error {
        loop {
            let _ = self.server.wait().await;
            tracing::warn!("the private Postgres has stopped; starting it again");
            match self.cluster.launch().await {
                Ok(server) => self.server = server,
                Err(error) => return error,
            }
        }
    }

    pub(super) async fn stop(&mut self) {
        child::stop(&mut self.server, &[Signal::SIGINT, Signal::SIGQUIT], Duration::from_secs(30))
            .await;
    }
}

impl Cluster {
    fn open(path: PathBuf) -> anyhow::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let handle =
            File::open(&path).with_context(|| format!("cannot open {path:?}; run as its owner"))?;
        let mut owner = None;
        if Uid::effective().is_root() {
            let metadata = handle.metadata()?;
            let user =
                ["postgres", "nobody"].iter().find_map(|name| User::from_name(name).ok().flatten());
            let ids = match (metadata.uid(), user) {
                (0, Some(user)) => (user.uid.as_raw(), user.gid.as_raw()),
                (0, None) => {
                    bail!("Postgres will not run as root; add a user `postgres`, or run as another")
                }
                (uid, _) => (uid, metadata.gid()),
            };
            chown(&path, Some(ids.0), Some(ids.1))
                .with_context(|| format!("cannot hand {path:?} to Postgres"))?;
            owner = Some(ids);
        }
        let version = std::fs::read_to_string(path.join("data/PG_VERSION")).ok();
        let binaries = find_binaries(version.and_then(|text| text.trim().parse().ok()))?;
        Ok(Self { path, handle, binaries, owner })
    }

    /// Made under another name and then renamed, so that an interrupted start leaves no half.
    async fn initialise(&self) -> anyhow::Result<()> {
        if self.path.join("data").exists() {
            return Ok(());
        }
        let _ = std::fs::remove_dir_all(self.path.join("new"));
        let mut initdb = self.command("initdb");
        initdb.args(["--username=patchwatch", "--auth=trust", "--encoding=UTF8", "--locale=C"]);
        let output = initdb.arg(format!("--pgdata={}/new", self.inner_path())).output().await?;
        let output_text = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "cannot create a database in {:?}: {}",
            self.path,
            output_text.trim()
        );
        std::fs::rename(self.path.join("new"), self.path.join("data"))?;
        Ok(self.handle.sync_all()?)
    }

    async fn launch(&self) -> anyhow::Result<Child> {
        let (log_path, started) = (self.path.with_extension("log"), Instant::now());
        loop {
            let log = File::options().create(true).append(true).open(&log_path)?;
            let mut postgres = self.command("postgres");
            postgres.args(["-D", &format!("{}/data", self.inner_path()), "-k", &self.inner_path()]);
            postgres.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
            let mut server = postgres.stdout(Stdio::null()).stderr(log).spawn()?;
            while server.try_wait()?.is_none() {
                if self.is_ready(&server) {
                    return Ok(server);
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            if started.elapsed() > LEFTOVERS {
                let log = std::fs::read_to_string(&log_path).unwrap_or_default();
                let last =
                    log.lines().rfind(|line| line.contains("FATAL") || line.contains("PANIC"));
                bail!(
                    "the private Postgres does not start ({}); see {log_path:?}",
                    last.unwrap_or_default()
                );
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// The first line of `postmaster.pid` is the server's process, and the eighth its state.
    fn is_ready(&self, server: &Child) -> bool {
        let text =
            std::fs::read_to_string(self.path.join("data/postmaster.pid")).unwrap_or_default();
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        lines.get(7) == Some(&"ready") && lines[0].parse().ok() == server.id()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.binaries.join(program));
        command.env_clear().current_dir("/");
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        child::inherit(child::die_with_parent(&mut command, Signal::SIGINT), self.handle.as_fd());
        command
    }

    fn inner_path(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }
}

/// The folder of the binaries for `major`, or of the newest.
fn find_binaries(major: Option<u32>) -> anyhow::Result<PathBuf> {
    let versioned =
        ["/usr/lib/postgresql", "/usr"].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        versioned.map(|entry| entry.path().join("bin")).chain(std::env::split_paths(&path));
    let found = folders.filter(|folder| folder.join("initdb").exists());
    let found = found.filter_map(|folder| Some((major_of(&folder)?, folder)));
    let fitting =
        found.filter(|(found, _)| major.map_or(*found >= OLDEST_MAJOR, |major| major == *found));
    fitting.max().map(|(_, folder)| folder).ok_or_else(|| match major {
        Some(major) => anyhow!(
            "the data folder was made by Postgres {major}, which is not installed; install \
             postgresql-{major}. To move to a newer one after that, see \"A newer Postgres\" in the collector's manual"
        ),
        None => anyhow!(
            "no Postgres {OLDEST_MAJOR} or later is installed; run `apt-get install postgresql`, or \
             give --database-url"
        ),
    })
}

/// Reads "postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)".
fn major_of(folder: &Path) -> Option<u32> {
    let output =
        std::process::Command::new(folder.join("postgres")).arg("--version").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    text.split_whitespace().nth(2)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
