//! `patchwatch manual`: man pages and shell completions, for packagers.

#[derive(Debug, clap::Args)]
pub(super) struct ManualArgs {}

pub(super) fn manual(_args: ManualArgs, _command: clap::Command) -> anyhow::Result<()> {
    anyhow::bail!("not written yet")
}
