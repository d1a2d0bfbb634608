//! `manual`: man pages and shell completions, for packagers.

use std::path::Path;

use anyhow::Context;
use clap_complete::Shell;

pub(crate) fn write(dir: &Path) -> anyhow::Result<()> {
    let write = || {
        std::fs::create_dir_all(dir)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(
                shell,
                &mut crate::config::command(),
                "patchwatch-agent",
                dir,
            )?;
        }
        clap_mangen::generate_to(crate::config::command(), dir)
    };
    write().with_context(|| format!("cannot write to {}; name another folder", dir.display()))
}
