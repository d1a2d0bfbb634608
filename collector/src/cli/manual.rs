//! `patchwatch manual`: man pages and shell completions, for packagers.

use std::path::PathBuf;

use anyhow::Context;
use clap_complete::Shell;

#[derive(Debug, clap::Args)]
pub(super) struct ManualArgs {
    /// The folder to write into
    dir: PathBuf,
}

pub(super) fn manual(ManualArgs { dir }: ManualArgs, command: clap::Command) -> anyhow::Result<()> {
    let write = || {
        std::fs::create_dir_all(&dir)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut command.clone(), "patchwatch", &dir)?;
        }
        clap_mangen::generate_to(command.clone(), &dir)
    };
    write().with_context(|| format!("cannot write to {dir:?}; name another folder"))
}
