//! What every HTTP client of the program has in common.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use reqwest::{Certificate, Client, ClientBuilder, redirect};

/// A client that follows no redirect, and trusts `ca_file` beside the system's authorities.
pub(crate) fn client(
    ca_file: Option<&Path>,
    settings: impl Fn(ClientBuilder) -> ClientBuilder,
) -> anyhow::Result<Client> {
    let read = |file: &Path| -> anyhow::Result<_> {
        Ok(Certificate::from_pem_bundle(&std::fs::read(file)?)?)
    };
    let own = ca_file.map(|file| {
        read(file).with_context(|| format!("cannot read a PEM certificate from {file:?}"))
    });
    let own = own.transpose()?.unwrap_or_default();
    let builder = || {
        let builder =
            Client::builder().user_agent(concat!("patchwatch/", env!("CARGO_PKG_VERSION")));
        settings(
            builder.connect_timeout(Duration::from_secs(10)).redirect(redirect::Policy::none()),
        )
    };
    // A minimal system has no authorities, which must fail only the connections that need one.
    Ok(builder()
        .tls_certs_merge(own.clone())
        .build()
        .or_else(|_| builder().tls_certs_only(own).build())?)
}
