//! A loopback HTTP server, and on top of it a collector whose answers a test decides.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use patchwatch_proto::{Batch, Report};
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;

use super::eventually;

/// A private CA, and a certificate from it for 127.0.0.1, as PEM files.
pub(crate) struct Certificates {
    pub(crate) ca: PathBuf,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Certificates {
    pub(crate) fn new(dir: &Path) -> Self {
        let [ca_key, key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
        let mut ca = rcgen::CertificateParams::default();
        ca.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        ca.distinguished_name.push(rcgen::DnType::CommonName, "test CA");
        let ca = rcgen::CertifiedIssuer::self_signed(ca, ca_key).unwrap();
        let own = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let save = |name: &str, pem: String| {
            std::fs::write(dir.join(name), pem).unwrap();
            dir.join(name)
        };
        Self {
            ca: save("ca.pem", ca.pem()),
            certificate: save("server.pem", own.signed_by(&key, &ca).unwrap().pem()),
            key: save("server.key", key.serialize_pem()),
        }
    }

    #[allow(deprecated)]
    fn server_config(&self) -> Arc<rustls::ServerConfig> {
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = rustls::ServerConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let chain = vec![CertificateDer::from_pem_file(&self.certificate).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&self.key).unwrap();
        Arc::new(builder.with_single_cert(chain, key).unwrap())
    }
}

pub(crate) struct MockRequest {
    /// The request line and headers, in lower case.
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
    /// Counts connections from 0.
    pub(crate) connection: usize,
}

/// The status with any further header lines, and the body. `None` cuts the connection.
pub(crate) type MockReply = Option<(&'static str, String)>;

/// Serves until the process ends, and returns the URL.
pub(crate) fn serve_http(
    tls: Option<&Certificates>,
    answer: impl Fn(MockRequest) -> MockReply + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    let (answer, tls) = (Arc::new(answer), tls.map(Certificates::server_config));
    std::thread::spawn(move || {
        for (number, socket) in listener.incoming().flatten().enumerate() {
            let (answer, tls) = (answer.clone(), tls.clone());
            std::thread::spawn(move || match tls {
                None => converse(socket, number, &*answer),
                Some(tls) => {
                    let server = rustls::ServerConnection::new(tls).unwrap();
                    converse(rustls::StreamOwned::new(server, socket), number, &*answer)
                }
            });
        }
    });
    url
}

fn converse(
    socket: impl Read + Write,
    connection: usize,
    answer: &dyn Fn(MockRequest) -> MockReply,
) -> Option<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            socket.read_line(&mut head).ok().filter(|&length| length > 0)?;
        }
        head.make_ascii_lowercase();
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        socket.read_exact(&mut body).ok()?;
        let (status, body) = answer(MockRequest { head, body, connection })?;
        let reply = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        socket
            .get_mut()
            .write_all(reply.as_bytes())
            .and_then(|()| socket.get_mut().flush())
            .ok()?;
    }
}

/// One batch as it arrived.
pub(crate) struct ReceivedBatch {
    pub(crate) head: String,
    pub(crate) connection: usize,
    pub(crate) batch: Batch,
    pub(crate) reports: Vec<Report>,
    pub(crate) acknowledged: bool,
}

/// Gives a reply other than the plain acknowledgement, if it wants to.
type Rule = Box<dyn FnMut(&ReceivedBatch) -> Option<MockReply> + Send>;

pub(crate) struct MockCollector {
    pub(crate) url: String,
    deliveries: Arc<Mutex<Vec<ReceivedBatch>>>,
    rule: Arc<Mutex<Rule>>,
}

impl MockCollector {
    pub(crate) fn start(tls: Option<&Certificates>) -> Self {
        let deliveries = Arc::new(Mutex::new(Vec::new()));
        let rule = Arc::new(Mutex::new(Box::new(|_: &ReceivedBatch| None) as Rule));
        let (log, current) = (deliveries.clone(), rule.clone());
        let url = serve_http(tls, move |MockRequest { head, body, connection }| {
            assert!(
                head.starts_with("post /api/v1/reports ")
                    && head.contains("application/x-protobuf")
            );
            let mut batch = Batch::decode(&*body).unwrap();
            let reports = std::mem::take(&mut batch.reports);
            let reports = reports.iter().map(|report| Report::decode(&**report).unwrap()).collect();
            let mut delivery =
                ReceivedBatch { head, connection, batch, reports, acknowledged: false };
            let special = current.lock()(&delivery);
            delivery.acknowledged = special.is_none();
            let ack = json!({"stored": delivery.reports.len()}).to_string();
            log.lock().push(delivery);
            special.unwrap_or(Some(("200 OK", ack)))
        });
        Self { url, deliveries, rule }
    }

    pub(crate) fn answer(
        &self,
        rule: impl FnMut(&ReceivedBatch) -> Option<MockReply> + Send + 'static,
    ) {
        *self.rule.lock() = Box::new(rule);
    }

    pub(crate) fn deliveries(&self) -> MutexGuard<'_, Vec<ReceivedBatch>> {
        self.deliveries.lock()
    }

    /// The acknowledged reports, in order of arrival. Each must be valid.
    pub(crate) fn reports(&self) -> Vec<Report> {
        let deliveries = self.deliveries();
        let reports = deliveries.iter().filter(|d| d.acknowledged).flat_map(|d| d.reports.clone());
        reports.inspect(|report| report.validate().unwrap()).collect()
    }

    pub(crate) fn wait_for(&self, count: usize) -> Vec<Report> {
        eventually("reports", || Some(self.reports()).filter(|reports| reports.len() >= count))
    }

    /// The first report, from now on, that `wanted` makes something of.
    pub(crate) fn next<T>(&self, what: &str, wanted: impl Fn(&Report) -> Option<T>) -> T {
        let seen = self.reports().len();
        eventually(what, || self.reports()[seen..].iter().find_map(&wanted))
    }
}
