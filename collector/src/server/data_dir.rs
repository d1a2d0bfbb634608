//! The folder that holds a private Postgres, the admin token and the local agent's state.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::login::{user_folder, write_private};

pub(super) struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Creates the folder if need be, and keeps other collectors out of it.
    pub(super) fn open(path: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = path.or_else(|| user_folder("XDG_DATA_HOME", ".local/share"));
        let path = std::path::absolute(path.context("there is no home folder; give --data-dir")?)?;
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        let lock = created
            .and_then(|()| File::create(path.join("lock")))
            .with_context(|| format!("cannot write to {path:?}; give a --data-dir that you own"))?;
        if lock.try_lock().is_err() {
            bail!("another patchwatch is using {path:?}; stop it, or give another --data-dir");
        }
        Ok(Self { path, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn token_file(&self) -> PathBuf {
        self.path.join("admin-token")
    }

    /// The token made on the first start. Deleting its file replaces it on the next.
    pub(super) fn admin_token(&self) -> anyhow::Result<String> {
        let file = self.token_file();
        let kept = std::fs::read_to_string(&file).unwrap_or_default();
        if !kept.trim().is_empty() {
            return Ok(kept.trim().to_owned());
        }
        let token = patchwatch_service::access::new_token()?;
        write_private(&file, &format!("{token}\n"))
            .with_context(|| format!("cannot write {file:?}"))?;
        Ok(token)
    }
}
