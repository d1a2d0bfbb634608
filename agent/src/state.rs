//! The state folder: its lock, and the agent's id.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

const ID_FILE: &str = "agent-id";

/// Holds the folder's lock until it is dropped or the process dies.
pub(crate) struct StateDir {
    dir: PathBuf,
    folder: File,
    agent_id: String,
}

#[derive(Debug, thiserror::Error)]
#[error("another agent is using {}; stop it, or give this one its own --state-dir", .0.display())]
pub(crate) struct InUse(PathBuf);

impl StateDir {
    pub(crate) fn open(dir: &Path) -> anyhow::Result<Self> {
        let unusable = || {
            format!(
                "cannot write to {}; fix its owner, or choose another --state-dir",
                dir.display()
            )
        };
        DirBuilder::new().recursive(true).mode(0o700).create(dir).with_context(unusable)?;
        let folder = File::open(dir).with_context(unusable)?;
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(InUse(dir.into())),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        let saved = match fs::read(dir.join(ID_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other.with_context(unusable)?,
        };
        let agent_id = String::from_utf8_lossy(&saved).trim().to_owned();
        let mut state = Self { dir: dir.into(), folder, agent_id };
        if patchwatch_proto::check_name("the id", &state.agent_id).is_err() {
            state.renew_agent_id().with_context(unusable)?;
        }
        Ok(state)
    }

    pub(crate) fn agent_id(&self) -> &str {
        &self.agent_id
    }

    pub(crate) fn spool_dir(&self) -> PathBuf {
        self.dir.join("spool")
    }

    /// Chooses a new id. It is in use from now on, even if saving it fails.
    pub(crate) fn renew_agent_id(&mut self) -> io::Result<()> {
        self.agent_id = random_id()?;
        let draft = self.dir.join("agent-id.new");
        let mut file = File::create(&draft)?;
        writeln!(file, "{}", self.agent_id)?;
        file.sync_all()?;
        fs::rename(draft, self.dir.join(ID_FILE))?;
        self.folder.sync_all()
    }
}

pub(crate) fn random_id() -> io::Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}
