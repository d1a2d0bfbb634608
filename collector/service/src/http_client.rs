//! What every HTTP client of the program has in common.

use std::path::Path;
use std::time::Duration;

use reqwest::{Certificate, Client, ClientBuilder, redirect};
use url::{Host, Url};

use crate::{Error, Result};

/// The text of a file of certificate authorities, if one is named.
pub fn read_authorities(file: Option<&Path>) -> Result<Option<String>> {
    let read = |file: &Path| {
        std::fs::read_to_string(file).map_err(|cause| {
            Error::invalid(format!("cannot read a PEM certificate from {file:?}: {cause}"))
        })
    };
    file.map(read).transpose()
}

/// A client that follows no redirect, and trusts the PEM `authorities` beside the system's.
pub fn client(
    authorities: Option<&str>,
    settings: impl Fn(ClientBuilder) -> ClientBuilder,
) -> Result<Client> {
    let own = Certificate::from_pem_bundle(authorities.unwrap_or_default().as_bytes())
        .map_err(|cause| Error::invalid(format!("cannot read a PEM certificate: {cause}")))?;
    let builder = || {
        let builder =
            Client::builder().user_agent(concat!("patchwatch/", env!("CARGO_PKG_VERSION")));
        settings(
            builder.connect_timeout(Duration::from_secs(10)).redirect(redirect::Policy::none()),
        )
    };
    // A minimal system has no authorities, which must fail only the connections that need one.
    let with_system = builder().tls_certs_merge(own.clone()).build();
    with_system.or_else(|_| builder().tls_certs_only(own).build()).map_err(Error::internal)
}

/// Whether `url` names this machine, which no proxy could reach for it.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn loopback_is_an_address_and_not_a_spelling() {
        let hosts = ["localhost", "127.0.0.2", "[::1]", "127.example.org", "10.0.0.1"];
        let is = |host| super::is_loopback(&format!("http://{host}:1").parse().unwrap());
        assert_eq!(hosts.map(is), [true, true, true, false, false]);
    }
}
