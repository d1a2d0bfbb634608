//! The small blocking HTTP client that the sender and the HTTP probe share.

use std::path::Path;
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::tls;

/// Keeps one connection alive, follows no redirect and uses no proxy.
pub(crate) fn client(
    secure: bool,
    ca_file: Option<&Path>,
    timeout: Duration,
) -> anyhow::Result<ureq::Agent> {
    let roots = if secure { tls::roots(ca_file)? } else { Vec::new() };
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(tls::provider())
        .root_certs(RootCerts::from(roots));
    // A timeout for the whole call would cost a resolver thread for each request.
    let config = ureq::Agent::config_builder()
        .timeout_connect(Some(timeout.min(Duration::from_secs(5))))
        .timeout_send_request(Some(timeout))
        .timeout_send_body(Some(timeout))
        .timeout_recv_response(Some(timeout))
        .timeout_recv_body(Some(timeout))
        .tls_config(tls.build())
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .max_idle_age(Duration::from_secs(600))
        .input_buffer_size(16 << 10)
        .output_buffer_size(16 << 10)
        .max_response_header_size(16 << 10)
        .user_agent(concat!("patchwatch-agent/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().into())
}
