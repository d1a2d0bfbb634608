//! Decides whom the agent trusts: a private CA's file, or the system's certificates.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// ring has no post-quantum key exchange, which rustls warns of, but it is small and needs no cmake.
#[allow(deprecated)]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn roots(ca_file: Option<&Path>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else {
        let roots = rustls_native_certs::load_native_certs().certs;
        let remedy = "install ca-certificates, or name a CA file";
        ensure!(!roots.is_empty(), "this host trusts no certificate authority; {remedy}");
        return Ok(roots);
    };
    let shown = path.display();
    let roots =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let roots =
        roots.with_context(|| format!("cannot read the CA file {shown}; check its path"))?;
    ensure!(!roots.is_empty(), "{shown} holds no certificate; give the CA's certificate as PEM");
    Ok(roots)
}

pub(crate) fn client_config(ca_file: Option<&Path>) -> anyhow::Result<Arc<rustls::ClientConfig>> {
    let mut store = rustls::RootCertStore::empty();
    store.add_parsable_certificates(roots(ca_file)?);
    let builder = rustls::ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(store).with_no_client_auth()))
}
