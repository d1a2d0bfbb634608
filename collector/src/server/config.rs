//! The collector's TOML file: defaults for its flags, and what no flag can say.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail};
use serde::Deserialize;

use super::{follows, webhooks};

#[derive(Default, Deserialize)]
pub(crate) struct Config {
    #[serde(default, rename = "webhook")]
    pub(super) webhooks: Vec<webhooks::Declared>,
    #[serde(default, rename = "follow")]
    pub(super) follows: Vec<follows::Declared>,
    /// The price of an hour of each instance type.
    #[serde(default)]
    pub(super) prices: BTreeMap<String, f64>,
    /// Any flag of `serve`, with underscores for its hyphens.
    #[serde(flatten)]
    flags: toml::Table,
}

impl Config {
    pub(crate) fn read(file: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(file)
            .with_context(|| format!("cannot read --config {file:?}"))?;
        // The parser's own message quotes the line, which may hold a secret.
        let config: Self = toml::from_str(&text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(start).filter(|byte| *byte == b'\n').count() + 1;
            anyhow::anyhow!("{file:?}, near line {line}: {}", error.message())
        })?;
        if let Some((kind, _)) = config.prices.iter().find(|(_, p)| !(0.0..1e9).contains(*p)) {
            bail!("{file:?}: give the price of {kind:?} as a number from 0 up, for one hour");
        }
        Ok(config)
    }

    /// `command` with this file's values as its defaults, so that flags and variables still win.
    pub(crate) fn as_defaults_of(
        &self,
        mut command: clap::Command,
    ) -> anyhow::Result<clap::Command> {
        let settable = command.get_arguments().filter(|arg| arg.get_env().is_some());
        let mut known: Vec<_> = settable.map(|arg| arg.get_id().to_string()).collect();
        known.retain(|key| key != "config");
        for (key, value) in &self.flags {
            if !known.contains(key) {
                bail!(
                    "--config has no setting {key:?}; there are {}, [prices], [[follow]] and [[webhook]]",
                    known.join(", ")
                );
            }
            let text = match value {
                toml::Value::String(text) => text.clone(),
                toml::Value::Integer(_) | toml::Value::Float(_) => value.to_string(),
                _ => bail!("give {key} in --config as a string or a number"),
            };
            command = command.mut_arg(key, |arg| arg.default_value(text));
        }
        Ok(command)
    }
}
