//! The collector's certificate: the user's own, or one from a private authority in its data folder.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::args::ServeArgs;
use super::data_dir::DataDir;
use super::login::write_private;

pub(super) struct Tls {
    pub(super) acceptor: TlsAcceptor,
    /// The private authority's certificate, which agents and commands must trust.
    pub(super) ca_file: Option<PathBuf>,
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl Tls {
    /// `None` for plain HTTP. `own` is the address at which this machine reaches the collector.
    pub(super) fn of(
        args: &ServeArgs,
        own: IpAddr,
        folder: Option<&DataDir>,
    ) -> anyhow::Result<Option<Self>> {
        let ((chain, key), ca_file) = match (&args.tls_cert, &args.tls_key, &args.tls_name[..]) {
            (None, None, []) => return Ok(None),
            (Some(chain), Some(key), []) => (read(chain, key)?, None),
            (None, None, names) => {
                let folder = folder.context("no data folder")?.path();
                let ca_file = folder.join("ca.pem");
                let names =
                    [names, &[own.to_string(), "127.0.0.1".into(), "localhost".into()]].concat();
                (issue(names, &folder.join("ca.key"), &ca_file)?, Some(ca_file))
            }
            _ => bail!("give both tls_cert and tls_key, or else tls_name"),
        };
        let provider =
            rustls::crypto::CryptoProvider::get_default().context("TLS is not set up")?;
        let config = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key);
        let config =
            config.context("--tls-key must be the key of the first certificate in --tls-cert")?;
        Ok(Some(Self { acceptor: Arc::new(config).into(), ca_file }))
    }
}

fn read(chain: &Path, key: &Path) -> anyhow::Result<Identity> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    Ok((
        certificates.with_context(|| format!("--tls-cert {chain:?} is not a PEM certificate"))?,
        PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("--tls-key {key:?} is not a PEM key"))?,
    ))
}

/// The authority keeps its key, so hosts go on trusting it when the collector's names change.
fn issue(names: Vec<String>, key_file: &Path, ca_file: &Path) -> anyhow::Result<Identity> {
    if !key_file.try_exists()? {
        // A new authority would cut off every host that trusts the old one.
        anyhow::ensure!(
            !ca_file.try_exists()?,
            "{key_file:?} is missing; restore it, or delete ca.pem too and give every host the new one"
        );
        write_private(key_file, &KeyPair::generate()?.serialize_pem())?.sync_all()?;
    }
    let ca_key = KeyPair::from_pem(&std::fs::read_to_string(key_file)?).with_context(|| {
        format!(
            "{key_file:?} is damaged; restore it, or delete ca.pem with it and give every host the new one"
        )
    })?;
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    authority.distinguished_name.push(DnType::CommonName, "patchwatch private authority");
    let authority = CertifiedIssuer::self_signed(authority, ca_key)?;
    std::fs::write(ca_file, authority.pem())
        .with_context(|| format!("cannot write {ca_file:?}"))?;

    let mut own = CertificateParams::new(names)?;
    own.distinguished_name.push(DnType::CommonName, "patchwatch collector");
    own.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    own.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok((vec![own.signed_by(&key, &authority)?.into()], key.into()))
}
