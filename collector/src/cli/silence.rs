//! `patchwatch silence`.

#[derive(Debug, clap::Args)]
pub(super) struct SilenceArgs {}

pub(super) async fn silence(_args: SilenceArgs) -> anyhow::Result<()> {
    anyhow::bail!("not written yet")
}
