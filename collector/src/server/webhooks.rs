//! Webhooks that the collector's file declares.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use patchwatch_service::Service;
use patchwatch_service::webhooks::{self, NewWebhook, WebhookFormat, WebhookSettings};

/// A `[[webhook]]` table: the API's fields, of which each secret one may come from a file instead.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Declared {
    url_file: Option<PathBuf>,
    routing_key_file: Option<PathBuf>,
    secret_file: Option<PathBuf>,
    #[serde(flatten)]
    webhook: NewWebhook,
}

/// Makes these the declared webhooks, removing any others. If one is wrong, nothing changes.
pub(crate) async fn declare(service: &Service, declared: Vec<Declared>) -> anyhow::Result<()> {
    let mut all = Vec::<WebhookSettings>::new();
    for (index, table) in declared.into_iter().enumerate() {
        let place = || format!("[[webhook]] number {} in --config", index + 1);
        let settings = table.check().with_context(place)?;
        let is_new = all.iter().all(|other| other.name != settings.name);
        ensure!(is_new, "{} has the name of an earlier one; rename it", place());
        all.push(settings);
    }
    Ok(webhooks::declare(service, &all).await?)
}

/// A file's text, without the space around it.
pub(crate) fn read_secret(file: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
    Ok(text.trim().into())
}

/// Takes the setting `key` from its file, if one is named.
pub(super) fn fill_from_file(
    key: &str,
    value: &mut Option<String>,
    file: Option<PathBuf>,
) -> anyhow::Result<()> {
    match (&value, file) {
        (_, None) => {}
        (None, Some(file)) => *value = Some(read_secret(&file)?),
        (Some(_), Some(_)) => bail!("it has both {key} and {key}_file; keep one"),
    }
    Ok(())
}

impl Declared {
    fn check(self) -> anyhow::Result<WebhookSettings> {
        let mut webhook = self.webhook;
        fill_from_file("url", &mut webhook.url, self.url_file)?;
        fill_from_file("routing_key", &mut webhook.routing_key, self.routing_key_file)?;
        fill_from_file("secret", &mut webhook.secret, self.secret_file)?;
        ensure!(webhook.name.is_some(), "name is missing; give one, to know it by across restarts");
        let has_secret = webhook.secret.is_some();
        let settings = webhook.check()?;
        ensure!(
            has_secret || settings.format != WebhookFormat::Json.to_string(),
            "json needs a secret or secret_file; `echo whsec_$(openssl rand -base64 32)` makes one"
        );
        Ok(settings)
    }
}
