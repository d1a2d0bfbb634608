//! Follows that the collector's file declares.

use std::path::PathBuf;

use patchwatch_service::Service;
use patchwatch_service::follows::{self, NewFollow};

use super::webhooks::fill_from_file;

/// A `[[follow]]` table: the API's fields, of which each secret one may come from a file instead.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Declared {
    url_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(flatten)]
    follow: NewFollow,
}

/// Makes these the declared follows, removing any others.
pub(crate) async fn declare(service: &Service, declared: Vec<Declared>) -> anyhow::Result<()> {
    let read = |Declared { url_file, token_file, ca_file, mut follow }| {
        let mut url = Some(follow.url).filter(|url| !url.is_empty());
        fill_from_file("url", &mut url, url_file)?;
        fill_from_file("token", &mut follow.token, token_file)?;
        fill_from_file("ca", &mut follow.ca, ca_file)?;
        anyhow::Ok(NewFollow { url: url.unwrap_or_default(), ..follow })
    };
    let all = declared.into_iter().map(read).collect::<Result<_, _>>();
    Ok(follows::declare(service, all.map_err(|error| error.context("a [[follow]] in --config"))?)
        .await?)
}
