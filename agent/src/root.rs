//! Reads the host's files, from `/` or from the tree named by `--root`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// No file that the agent reads whole is larger on a real host.
const FILE_BYTES: u64 = 4 << 20;

/// The folder that holds `proc` and `sys`. Paths below it are relative.
#[derive(Clone, Debug)]
pub(crate) struct Root(PathBuf);

/// The running kernel's files that [`Root::read_often`] keeps open.
static KEPT_OPEN: Mutex<BTreeMap<&str, File>> = Mutex::new(BTreeMap::new());

impl Root {
    pub(crate) fn new(dir: impl Into<PathBuf>) -> Self {
        Self(dir.into())
    }

    pub(crate) fn live() -> Self {
        Self::new("/")
    }

    pub(crate) fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// The root that holds the host's own `etc`, `run` and `var`. In a container, the folders at
    /// `/` belong to the image instead. `None` in a container that cannot reach the host's files.
    pub(crate) fn host_files(&self) -> Option<Self> {
        let first_process = Self(self.path("proc/1/root"));
        if !self.is_live() {
            Some(self.clone())
        } else if sees_host_processes() && first_process.path("proc").is_dir() {
            Some(first_process)
        } else {
            let marks = [".dockerenv", "run/.containerenv"].map(|mark| self.path(mark).exists());
            let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
            (!in_pod && marks == [false; 2]).then(|| self.clone())
        }
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.0.join(path)
    }

    pub(crate) fn read(&self, path: &str) -> io::Result<String> {
        self.read_start(path, FILE_BYTES)
    }

    /// For a file of `/proc` that is read every interval: opening it costs as much as reading it.
    pub(crate) fn read_often(&self, path: &'static str) -> io::Result<String> {
        if !self.is_live() {
            return self.read(path);
        }
        let mut kept = KEPT_OPEN.lock();
        let file = match kept.entry(path) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(File::open(self.path(path))?),
        };
        let (mut content, mut chunk) = (Vec::new(), [0; 4096]);
        while let length @ 1.. = file.read_at(&mut chunk, content.len() as u64)? {
            content.extend_from_slice(&chunk[..length]);
        }
        Ok(String::from_utf8_lossy(&content).into_owned())
    }

    /// The first `bytes` of a file. The kernel then formats no more of it than that.
    pub(crate) fn read_start(&self, path: &str, bytes: u64) -> io::Result<String> {
        let mut content = Vec::with_capacity(4096);
        File::open(self.path(path))?.take(bytes).read_to_end(&mut content)?;
        Ok(String::from_utf8_lossy(&content).into_owned())
    }

    /// The trimmed content of a file, unless it is unreadable or empty.
    pub(crate) fn value(&self, path: &str) -> Option<String> {
        let text = self.read(path).ok()?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// The sorted names in a folder.
    pub(crate) fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.path(path))?;
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    pub(crate) fn boot_id(&self) -> String {
        crate::text::name(&self.read_often("proc/sys/kernel/random/boot_id").unwrap_or_default())
    }
}

/// Whether the agent is in the host's PID namespace.
pub(crate) fn sees_host_processes() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
    fs::metadata("/proc/self/ns/pid").ok().is_none_or(|file| file.ino() == FIRST_PID_NAMESPACE)
}

/// The value on the first `key: value` line with that key.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

#[cfg(test)]
pub(crate) mod testing {
    use super::*;

    pub(crate) fn captured(name: &str) -> Root {
        Root::new(format!("{}/fixtures/hosts/{name}", env!("CARGO_MANIFEST_DIR")))
    }

    pub(crate) fn tree(files: &[(&str, &str)]) -> (tempfile::TempDir, Root) {
        let dir = tempfile::tempdir().unwrap();
        let root = Root::new(dir.path());
        files.iter().for_each(|(path, text)| write(&root, path, text));
        (dir, root)
    }

    pub(crate) fn write(root: &Root, path: &str, text: &str) {
        fs::create_dir_all(root.path(path).parent().unwrap()).unwrap();
        fs::write(root.path(path), text).unwrap();
    }
}
