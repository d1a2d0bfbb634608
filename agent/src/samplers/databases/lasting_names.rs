//! Remembers on disk which database name belongs to which container or service, so that a reboot cannot swap names.
//!
//! Two containers can run the same engine on the same port, and either of them may start first.

use std::path::PathBuf;

/// The most names that are remembered. The oldest are forgotten first.
const REMEMBERED: usize = 64;

#[derive(Default)]
pub(super) struct LastingNames {
    /// Pairs of a [`place`] and a database name, with the newest last.
    names: Vec<(String, String)>,
    file: Option<PathBuf>,
}

impl LastingNames {
    /// A file that is missing or damaged holds no names.
    pub(super) fn load(file: Option<PathBuf>) -> Self {
        let text = file.as_ref().and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
        Self { names: serde_json::from_slice(&text).unwrap_or_default(), file }
    }

    pub(super) fn of(&self, place: &str) -> impl Iterator<Item = &String> {
        self.names.iter().rev().filter(move |(known, _)| known == place).map(|(_, name)| name)
    }

    pub(super) fn remember(&mut self, place: &str, name: &str) {
        if place.is_empty() || self.of(place).any(|known| known == name) {
            return;
        }
        self.names.retain(|(_, known)| known != name);
        self.names.push((place.into(), name.into()));
        self.names.drain(..self.names.len().saturating_sub(REMEMBERED));
        if let Some(file) = &self.file
            && let Err(error) = std::fs::write(file, serde_json::json!(self.names).to_string())
        {
            tracing::warn!(
                "cannot write {}: {error}; databases that share a port may swap names at a reboot",
                file.display()
            );
        }
    }
}

/// Identifies a process's container or service by its control group, given the text of `/proc/PID/cgroup`.
/// In Kubernetes the pod's group is used, because a pod survives a reboot and its containers do not.
pub(super) fn place(groups: &str) -> String {
    let paths = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let parts: Vec<_> =
        paths.max_by_key(|path| path.len()).unwrap_or_default().split('/').collect();
    let pod = parts.iter().position(|part| part.starts_with("pod") || part.contains("-pod"));
    parts[..pod.map_or(parts.len(), |at| at + 1)].join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_pod_or_else_the_whole_group() {
        let pod = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice";
        assert_eq!(place(&format!("0::{pod}/cri-containerd-9f.scope\n")), pod);
        assert_eq!(place("3:cpu:/docker/9f\n0::/\n"), "/docker/9f");
    }
}
