//! Probes against real servers, and against the documented replies of ArangoDB and Aerospike.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use patchwatch_proto::{Histogram, Host, Report, Stream};
use rustix::process::Signal;

use crate::captured;
use crate::support::agent::{Agent, reporting};
use crate::support::collector::{Certificates, MockCollector, serve_http};
use crate::support::servers::{DatabaseServer, PASSWORD};
use crate::support::{free_port, open_dir};

/// An agent with probes named `0`, `1` and so on.
struct ProbeSetup {
    agent: Agent,
    collector: MockCollector,
    _state: tempfile::TempDir,
}

impl ProbeSetup {
    fn start(urls: &[String], flags: &str) -> Self {
        let (state, collector) = (tempfile::tempdir().unwrap(), MockCollector::start(None));
        let flags =
            format!("--interval 200ms --probe-period 20ms {} {flags}", captured("6.1-default"));
        let mut command = reporting(&collector.url, state.path(), &flags);
        command.args(urls.iter().enumerate().map(|(name, url)| format!("--probe={name}={url}")));
        Self { agent: Agent::start(&mut command), collector, _state: state }
    }

    fn next(&self, name: usize, wanted: impl Fn(&Stream, &Host) -> bool) -> (Stream, Host) {
        self.collector.next(&format!("probe {name}"), |report: &Report| {
            let (host, measured) = (report.host.clone()?, report.measurements.clone()?);
            let stream =
                measured.streams.into_iter().find(|stream| stream.name == name.to_string())?;
            wanted(&stream, &host).then_some((stream, host))
        })
    }

    /// Waits for a clean interval, and returns the server's version.
    fn works(&self, name: usize) -> String {
        let (stream, mut host) =
            self.next(name, |s, _| s.errors + s.timeouts == 0 && timings(s).count() >= 3);
        assert!(
            stream.source == "probe" && !host.unavailable.contains_key(&format!("probe.{name}"))
        );
        host.context.remove(&format!("probe.{name}.version")).unwrap_or_default()
    }

    /// Waits for an interval with no timing, whose reason has these words. Returns its errors.
    fn fails(&self, name: usize, words: &str) -> u64 {
        self.collector.next(&format!("probe {name} fails"), |report: &Report| {
            let why = report.host.as_ref()?.unavailable.get(&format!("probe.{name}"))?;
            let streams = &report.measurements.as_ref()?.streams;
            let own = streams.iter().find(|stream| stream.name == name.to_string());
            let is_untimed = own.is_none_or(|stream| timings(stream).count() == 0);
            (why.reason.contains(words) && is_untimed)
                .then(|| own.map_or(0, |stream| stream.errors))
        })
    }
}

impl Drop for ProbeSetup {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let everything = format!("{} {:?}", self.agent.log(), self.collector.reports());
            assert!(!everything.contains(PASSWORD), "a password leaked: {everything}");
        }
    }
}

fn timings(stream: &Stream) -> Histogram {
    Histogram::decode(&stream.histogram).unwrap()
}

#[test]
fn postgres_is_probed_by_every_kind_of_login() {
    let Some(server) = DatabaseServer::postgres() else { return };
    let (port, dir) = (server.port, server.path().display().to_string());
    std::fs::write(server.path().join("password"), format!("{PASSWORD}\n")).unwrap();
    let urls = [
        format!("postgres://postgres@{}:{port}/postgres", dir.replace('/', "%2F")),
        format!("postgres://postgres@/postgres?host={dir}&port={port}"),
        format!("postgres://scram:{PASSWORD}@127.0.0.1:{port}"),
        format!("postgres://md5:{PASSWORD}@127.0.0.1:{port}"),
        format!("postgres://clear@127.0.0.1:{port}?password_file={dir}/password"),
        format!(
            "postgres://scram:{PASSWORD}@127.0.0.1:{port}?sslmode=verify-full&sslrootcert={dir}/ca.pem&about=db-1"
        ),
        format!("postgres://scram:not-{PASSWORD}@127.0.0.1:{port}"),
    ];
    let setup = ProbeSetup::start(&urls, "");
    (0..6).for_each(|name| assert!(setup.works(name).starts_with(char::is_numeric)));
    assert_eq!(setup.next(5, |_, _| true).0.about.unwrap(), "db-1");
    setup.fails(6, "password authentication failed");
}

#[test]
fn redis_is_probed_plainly_and_over_tls() {
    let (dir, secure) = (open_dir(), free_port());
    let Certificates { ca, certificate, key } = Certificates::new(dir.path());
    let [ca, certificate, key] = [&ca, &certificate, &key].map(|path| path.display());
    let flags = format!(
        "--requirepass {PASSWORD} --tls-port {secure} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no"
    );
    let Some(server) = DatabaseServer::redis(free_port(), &flags) else { return };
    let urls = [
        format!("redis://:{PASSWORD}@127.0.0.1:{}", server.port),
        format!("rediss://default:{PASSWORD}@127.0.0.1:{secure}?ca_file={ca}"),
        format!("redis://127.0.0.1:{}", server.port),
        format!("redis://:not-{PASSWORD}@127.0.0.1:{}", server.port),
    ];
    let setup = ProbeSetup::start(&urls, "");
    (0..2).for_each(|name| assert!(setup.works(name).starts_with(char::is_numeric)));
    setup.fails(2, "NOAUTH");
    assert_eq!(setup.fails(3, "WRONGPASS"), 0, "a wrong password is no failure of the server");
}

#[test]
fn a_stall_is_a_timeout_that_counts_for_every_held_up_request_and_an_outage_is_errors() {
    let Some(server) = DatabaseServer::redis(free_port(), "") else { return };
    let port = server.port;
    let setup = ProbeSetup::start(&[format!("redis://127.0.0.1:{port}")], "--probe-timeout 400ms");
    setup.works(0);
    server.process.signal(Signal::STOP);
    let stalled = timings(&setup.next(0, |stream, _| stream.timeouts > 0).0);
    assert!(stalled.count() >= 20 && stalled.quantile_us(1.0).unwrap() > 390_000.0, "{stalled:?}");
    drop(server);
    setup.next(0, |stream, host| stream.errors > 0 && host.unavailable.contains_key("probe.0"));
    let _server = DatabaseServer::redis(port, "");
    setup.works(0);
}

#[test]
#[ignore = "needs MariaDB; agent/ci.sh runs it"]
fn mariadb_is_probed_over_tcp_tls_and_its_socket() {
    let Some(server) = DatabaseServer::mariadb() else { return };
    let (at, dir) = (format!("127.0.0.1:{}", server.port), server.path().display());
    let urls = [
        format!("mysql://probe:{PASSWORD}@{at}"),
        format!("mysql://probe:{PASSWORD}@{at}?ca_file={dir}/ca.pem"),
        format!("mysql://probe:{PASSWORD}@localhost?socket={dir}/sock"),
        format!("mysql://probe:not-{PASSWORD}@{at}"),
    ];
    let setup = ProbeSetup::start(&urls, "");
    (0..3).for_each(|name| assert!(setup.works(name).contains("MariaDB")));
    setup.fails(3, "Access denied");
}

#[test]
#[ignore = "needs MySQL; agent/ci.sh runs it"]
fn mysql_is_probed_from_a_cold_cache_and_a_failed_login_is_not_repeated() {
    let Some(server) = DatabaseServer::mysql() else { return };
    let (at, dir) = (format!("127.0.0.1:{}", server.port), server.path().display());
    let password = server.path().join("password");
    std::fs::write(&password, "stale").unwrap();
    let urls = [
        format!("mysql://probe0:{PASSWORD}@{at}"),
        format!("mysql://probe1:{PASSWORD}@{at}?tls=ca&ca_file={dir}/data/ca.pem"),
        format!("mysql://probe2:{PASSWORD}@{at}?ca_file={dir}/data/ca.pem"),
        format!("mysql://probe3@{at}?password_file={dir}/password"),
    ];
    let handshakes = || server.log().matches("Bad handshake").count();
    let handshakes_before = handshakes();
    let setup = ProbeSetup::start(&urls, "");
    (0..2).for_each(|name| assert!(setup.works(name).starts_with(['8', '9'])));
    setup.fails(2, "not valid for name");
    setup.fails(3, "Access denied");
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(server.log().matches("Access denied").count(), 1, "{}", server.log());
    assert!(handshakes() - handshakes_before <= 1, "{}", server.log());
    std::fs::write(&password, PASSWORD).unwrap();
    setup.works(3);
}

#[test]
#[ignore = "needs MongoDB; agent/ci.sh runs it"]
fn mongodb_is_probed_without_a_login_and_told_from_other_protocols() {
    let Some(server) = DatabaseServer::mongodb() else { return };
    let urls =
        ["mongodb", "postgres"].map(|scheme| format!("{scheme}://127.0.0.1:{}", server.port));
    let setup = ProbeSetup::start(&urls, "");
    setup.works(0);
    setup.fails(1, "");
}

#[test]
fn arangodb_is_probed_over_http_and_its_503_is_an_error() {
    let url = serve_http(None, |request| {
        let asked = request.head.starts_with("get /_admin/server/availability http/1.1");
        // root:hunter2, in lower case.
        Some(if asked && request.head.contains("authorization: basic cm9vddpodw50zxiy") {
            ("200 OK", r#"{"mode":"default","error":false,"code":200}"#.into())
        } else {
            ("503 Service Unavailable", r#"{"error":true,"code":503}"#.into())
        })
    });
    let url = format!("{url}/_admin/server/availability?about=db-1");
    let setup = ProbeSetup::start(&[url.replace("://", &format!("://root:{PASSWORD}@")), url], "");
    setup.works(0);
    assert!(setup.fails(1, "503") > 0);
}

#[test]
fn aerospike_is_probed_with_its_info_protocol() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("aerospike://{}", listener.local_addr().unwrap());
    let converse = |mut socket: TcpStream| -> std::io::Result<()> {
        loop {
            let mut head = [0; 8];
            socket.read_exact(&mut head)?;
            assert_eq!(head[..7], [2, 1, 0, 0, 0, 0, 0]);
            let mut command = vec![0; head[7].into()];
            socket.read_exact(&mut command)?;
            let reply = match &command[..] {
                b"node\n" => "node\tBB9020011AC4202\n",
                b"build\n" => "build\t7.1.0.0\n",
                other => panic!("{other:?}"),
            };
            socket.write_all(&[&head[..7], &[reply.len() as u8], reply.as_bytes()].concat())?;
        }
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|s| drop(converse(s))));
    assert_eq!(ProbeSetup::start(&[url], "").works(0), "7.1.0.0");
}
