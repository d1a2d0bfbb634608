//! Past a limit the refusal is quick and clear, and fresh reports still get through.

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::write::GzEncoder;
use patchwatch_proto::{Batch, Cpu, PROTOBUF, limits};
use patchwatch_tests::collector::{ADMIN_TOKEN, Collector};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::{HOUR, eventually, now, until};
use prost::Message;

const CLOSE: &str = "Connection: close\r\n";

fn head(length: usize, connection: &str) -> String {
    format!(
        "POST /api/v1/reports HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n\
         Content-Type: {PROTOBUF}\r\n{connection}Content-Length: {length}\r\n\r\n"
    )
}

/// Sends the head of a request that announces `length` bytes, and none of them.
fn announce(collector: &Collector, length: usize) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", collector.port)).unwrap();
    stream.write_all(head(length, CLOSE).as_bytes()).unwrap();
    stream
}

fn reply(mut stream: TcpStream) -> String {
    let mut text = String::new();
    let _ = stream.read_to_string(&mut text);
    text
}

/// The reply, if the collector gives one at once. Otherwise the connection is kept open in `held`.
fn answer_or_hold(stream: TcpStream, held: &mut Vec<TcpStream>) -> Option<String> {
    stream.set_read_timeout(Some(std::time::Duration::from_millis(700))).unwrap();
    let is_answered = stream.peek(&mut [0]).is_ok();
    stream.set_read_timeout(None).unwrap();
    if is_answered {
        return Some(reply(stream));
    }
    held.push(stream);
    None
}

#[test]
fn each_limit_is_named_when_it_is_passed() {
    let database = Database::new();
    let collector = Collector::start_with(&[
        "serve",
        "--database-url",
        &database.url,
        "--max-hosts",
        "1",
        "--max-connections",
        "8",
    ]);
    let mut host = SimulatedHost::new("db", "m5", 1000);
    let report = host.report(now());
    let zipped = |bytes: &[u8]| {
        let mut zip = GzEncoder::new(Vec::new(), Compression::fast());
        zip.write_all(bytes).unwrap();
        let headers = [("Content-Type", PROTOBUF), ("Content-Encoding", "gzip")];
        collector.try_send("POST", "reports", &headers, &zip.finish().unwrap()).unwrap()
    };
    assert_eq!(
        zipped(&host.batch(std::slice::from_ref(&report)).encode_to_vec()).ok()["stored"],
        1
    );
    zipped(&vec![0; limits::BODY_BYTES + 1]).is_problem(413, "once decompressed");
    assert!(reply(announce(&collector, limits::BODY_BYTES + 1)).starts_with("HTTP/1.1 413"));
    let many = Batch { reports: vec![Vec::new(); 1001], ..host.batch(&[]) };
    collector.try_report(&many).unwrap().is_problem(413, "send at most 1000");

    let mut oversized = report.clone();
    oversized.measurements.as_mut().unwrap().streams = vec![Default::default(); 400_000];
    assert!(
        collector.report(&host.batch(&[oversized])).rejected[0].reason.contains("over 10000 parts")
    );

    let mut reports = vec![report; 3];
    reports[0].measurements.as_mut().unwrap().cpus =
        (0..4097).map(|cpu| Cpu { cpu, ..Cpu::default() }).collect();
    reports[1].measurements.as_mut().unwrap().streams = vec![Default::default(); 257];
    reports[2].host.as_mut().unwrap().labels =
        (0..65).map(|n| (n.to_string(), String::new())).collect();
    let reasons: Vec<_> =
        collector.report(&host.batch(&reports)).rejected.into_iter().map(|r| r.reason).collect();
    assert_eq!(
        reasons,
        [
            "cpus has 4097 entries; send at most 4096",
            "streams has 257 entries; send at most 256",
            "host.labels has 65 entries; send at most 64"
        ]
    );
    let mut second = SimulatedHost::new("second", "m5", 1000);
    let report = second.report(now());
    collector.try_report(&second.batch(&[report])).unwrap().is_problem(403, "--max-hosts");

    let mut held = Vec::new();
    let refusal = eventually("a connection is refused", || {
        answer_or_hold(TcpStream::connect(("127.0.0.1", collector.port)).unwrap(), &mut held)
    });
    assert!(refusal.contains("--max-connections"), "{refusal}");
}

#[test]
fn overload_answers_429_spares_fresh_reports_and_slow_clients_time_out() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut infrequent = SimulatedHost::new("infrequent", "m5", 30_000);
    let mut kept = TcpStream::connect(("127.0.0.1", collector.port)).unwrap();
    let mut report_on_kept = |connection: &str| {
        let report = infrequent.report(now());
        let body = infrequent.batch(&[report]).encode_to_vec();
        kept.write_all(&[head(body.len(), connection).into_bytes(), body].concat()).unwrap();
        let mut answer = [0; 4096];
        let length = kept.read(&mut answer).unwrap();
        assert!(answer[..length].starts_with(b"HTTP/1.1 200"));
    };
    report_on_kept("");
    let mut stalled = TcpStream::connect(("127.0.0.1", collector.port)).unwrap();
    stalled.write_all(b"GET /healthz HT").unwrap();
    let mut slow = Vec::new();
    let refusal = eventually("large requests have used up their share", || {
        answer_or_hold(announce(&collector, limits::BODY_BYTES), &mut slow)
    });
    assert!(refusal.starts_with("HTTP/1.1 429"), "{refusal}");
    assert!(refusal.contains("retry-after: "), "{refusal}");
    let mut host = SimulatedHost::new("db", "m5", 1000);
    let fresh = host.report(now());
    assert_eq!(collector.try_report(&host.batch(&[fresh])).unwrap().ok()["stored"], 1);
    assert!(slow.into_iter().take(3).all(|stream| reply(stream).starts_with("HTTP/1.1 408")));
    assert!(!reply(stalled).contains("200 OK"));
    // An agent's connection is kept for longer: it has been idle since before the stalled one began.
    report_on_kept(CLOSE);
}

#[test]
fn a_fleet_that_returns_at_once_with_full_spools_loses_nothing() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let start = now() - 70 * HOUR;
    std::thread::scope(|scope| {
        for number in 0..40 {
            let client = (*collector).clone();
            scope.spawn(move || {
                let mut host = SimulatedHost::new(&format!("db-{number}"), "m5", 300_000);
                host.requests_per_second = 0.1;
                let backlog = host.reports(start, start + 25 * HOUR);
                let fresh = host.report(now());
                assert_eq!(host.send(&client, &[fresh]) + host.send(&client, &backlog), 301);
            });
        }
    });
    assert_eq!(
        database.sql("SELECT count(*), count(DISTINCT (host_id, sequence)) FROM reports"),
        "12040|12040"
    );
    until("the backlog is in the hours", || {
        database.sql("UPDATE cursors SET minutes_due = now() WHERE minutes_due > now()");
        database.number("SELECT coalesce(sum(millis), 0) FROM hours") >= 40 * 25 * HOUR
    });
}
