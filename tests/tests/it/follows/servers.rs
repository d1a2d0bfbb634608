//! Stand-ins for servers that hang, flood or echo, beside a follow that must go on.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::prometheus::Prometheus;
use patchwatch_tests::until;
use serde_json::json;

use super::{History, METRIC, add};

/// `answer` gets the request's head, and gives the status with any headers, and the body. Half of a
/// body that is `None` is sent, and then nothing more.
fn serve(answer: fn(&str) -> (&'static str, Option<String>)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut held = Vec::new();
        for mut connection in listener.incoming().flatten() {
            let lines = BufReader::new(&connection).lines().map_while(Result::ok);
            let (status, body) =
                answer(&Vec::from_iter(lines.take_while(|line| !line.is_empty())).join(" "));
            let length = body.as_ref().map_or(2, String::len);
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
            );
            let _ = connection.write_all((head + body.as_deref().unwrap_or("{")).as_bytes());
            held.extend(body.is_none().then_some(connection));
        }
    });
    format!("http://{address}")
}

#[test]
fn a_bad_server_costs_only_its_own_follow_and_gives_away_no_secret() {
    let hung = serve(|_| ("200 OK", None));
    let echo = serve(|head| {
        let error = format!("\0cannot {head} {}", "very long ".repeat(100_000));
        ("400 Bad Request", Some(json!({"status": "error", "error": error}).to_string()))
    });
    let flood = serve(|_| {
        (
            "200 OK",
            Some(format!(r#"{{"status":"success","data":[{}{{}}]}}"#, "{},".repeat(200_000))),
        )
    });
    let amazon = serve(|_| {
        (
            "403 Forbidden\r\nx-amzn-ErrorType: MissingAuthenticationTokenException",
            Some(String::new()),
        )
    });
    let follows = [
        (&hung, "stopped in the middle"),
        (&hung, "stopped in the middle"),
        (&hung, "stopped in the middle"),
        (&echo, "refused it"),
        (&flood, "too many series"),
        (&amazon, "aws-sigv4-proxy"),
    ];
    let table = |(number, (url, _)): (usize, &(&String, _))| {
        format!(
            "[[follow]]\nname = 'f{number}'\nurl = '{url}/?key=hunter'\nhistogram = 'a'\nheaders = {{ X-Key = 'opensesame' }}\n"
        )
    };
    let (database, file) = (Database::new(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, String::from_iter(follows.iter().enumerate().map(table))).unwrap();
    let mut history = History::of_minutes(10);
    history.add_timings(METRIC, "server=\"db\"", |minute| Some(minute as f64));
    let Some(server) = Prometheus::start(&history.text, "", &[]) else { return };
    let collector = Collector::start_with(&[
        "serve",
        "--database-url",
        &database.url,
        "--config",
        file.path().to_str().unwrap(),
    ]);

    add(&collector, &server, "good", &["--histogram", METRIC, "--history", "10m"])
        .ends(0, "Following 1 host");
    for (number, (_, words)) in follows.iter().enumerate() {
        until(words, || {
            collector.get(&format!("follows/f{number}"))["problem"].to_string().contains(words)
        });
    }
    let told = collector.get("follows").to_string() + &collector.process.log();
    assert!(told.len() < 20_000 && !told.contains("hunter") && !told.contains("sesame"), "{told}");
}
