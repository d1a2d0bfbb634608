//! Catching misspelt environment variables, whose settings would otherwise be passed over.

use std::cell::LazyCell;

use anyhow::bail;
use clap::Command;

const PREFIX: &str = "PATCHWATCH_";
/// These have no flag, which would show in the process list.
const SECRETS: [&str; 2] = ["PATCHWATCH_TOKEN", "PATCHWATCH_ADMIN_TOKEN"];

/// Only near misses are refused: Kubernetes sets variables such as `PATCHWATCH_PORT`.
pub(super) fn refuse_misspelt(command: fn() -> Command) -> anyhow::Result<()> {
    let command = LazyCell::new(command);
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| name.starts_with(PREFIX)) {
        let flags = command.get_subcommands().flat_map(Command::get_arguments);
        let known = flags.filter_map(|flag| flag.get_env()?.to_str()).chain(SECRETS);
        let allowed = if name.len() > PREFIX.len() + 6 { 2 } else { 1 };
        if let Some((distance, meant)) = known.map(|k| (strsim::osa_distance(&name, k), k)).min()
            && (1..=allowed).contains(&distance)
        {
            bail!("unknown environment variable {name}; did you mean {meant}?");
        }
    }
    Ok(())
}
