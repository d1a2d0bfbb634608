//! How commands find a collector that the same user runs on this machine.
//!
//! A running collector keeps its URL and an admin token in a file that only its user can read, and
//! holds a lock on it. A file without a lock is left over from a crash, and its port may be
//! anyone's by now, so its token is never sent.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) url: String,
    pub(crate) token: String,
    /// Its private certificate authority, if it has one.
    pub(crate) ca_file: Option<PathBuf>,
}

/// Removes the file when dropped.
pub(crate) struct Published {
    path: PathBuf,
    _lock: File,
}

impl Login {
    /// A service without a home folder publishes nothing, and is reached with a token instead.
    pub(crate) fn publish(&self) -> Option<Published> {
        let folder = folder()?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        let path = folder
            .join(format!("{}.json", self.url.replace(|c: char| !c.is_ascii_alphanumeric(), "-")));
        let lock = write_private(&path, &serde_json::to_string(self).ok()?).ok()?;
        lock.lock().ok()?;
        Some(Published { path, _lock: lock })
    }

    pub(crate) fn running() -> Vec<Self> {
        let entries = folder().and_then(|folder| std::fs::read_dir(folder).ok());
        let read = |entry: std::fs::DirEntry| {
            let file =
                File::open(entry.path()).ok().filter(|file| file.try_lock_shared().is_err())?;
            serde_json::from_reader(file).ok()
        };
        entries.into_iter().flatten().flatten().filter_map(read).collect()
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// patchwatch's folder under an XDG base, which `variable` names or else lies below the home folder.
pub(crate) fn user_folder(variable: &str, below_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(below_home)))?.join("patchwatch"))
}

/// Replaces a file in one step with one that only this user can read.
pub(crate) fn write_private(path: &Path, text: &str) -> std::io::Result<File> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(path)?)
}

fn folder() -> Option<PathBuf> {
    user_folder("XDG_STATE_HOME", ".local/state")
}
