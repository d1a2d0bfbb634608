//! `patchwatch compare`.

#[derive(Debug, clap::Args)]
pub(super) struct CompareArgs {}

pub(super) async fn compare(_args: CompareArgs) -> anyhow::Result<()> {
    anyhow::bail!("not written yet")
}
