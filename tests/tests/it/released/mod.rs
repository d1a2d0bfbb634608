//! What earlier releases wrote and promised, which this one must still read and honour.
//!
//! Each folder of `tests/fixtures/` is one release's, made by `pin.rs`, and never changes.

mod pin;

use std::path::{Path, PathBuf};
use std::process::Command;

use patchwatch_proto::PROTOBUF;
use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::{Database, postgres_program};
use patchwatch_tests::http::Client;
use patchwatch_tests::process::{Process, Signal, program};
use patchwatch_tests::until;
use serde_json::Value;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

fn releases() -> Vec<PathBuf> {
    let releases: Vec<_> =
        std::fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    releases
}

/// Those whose measurements the first start of a later collector converts.
fn releases_before_packing() -> [PathBuf; 2] {
    ["0.1.0", "0.2.0"].map(|version| fixtures().join(version))
}

fn json(file: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

/// A collector with retention so long that no fixture has expired.
fn collector(database: &Database) -> Collector {
    let keep =
        ["--keep-reports=99y", "--keep-minutes=99y", "--keep-hours=99y", "--retire-after=99y"];
    Collector::start_with(&[&["serve", "--database-url", &database.url], &keep[..]].concat())
}

/// The first place at which `new` lacks something that `old` has. Anything may be added.
fn lost(old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(name, old)| {
            let is_prose = old.is_string() && ["description", "summary"].contains(&name.as_str());
            let place = new.get(name).map_or(Some(String::new()), |new| lost(old, new));
            place.filter(|_| !is_prose).map(|place| format!("/{name}{place}"))
        }),
        (Value::Array(old), Value::Array(new)) => {
            let gone = old.iter().find(|old| new.iter().all(|new| lost(old, new).is_some()));
            gone.map(|old| format!(" no longer has {old}"))
        }
        _ => (old != new).then(|| format!(" was {old} and is {new}")),
    }
}

/// `file` holds routes, each with what its answer must still contain.
#[track_caller]
fn assert_answers(collector: &Client, file: PathBuf) {
    for (route, old) in json(file).as_object().unwrap() {
        assert_eq!(lost(old, &collector.get(route)), None, "{route}");
    }
}

/// Each line is a program, any subcommands, and a flag.
fn flags(command: &[&str]) -> Vec<String> {
    let help =
        run(program(command[0], Path::new("/")).args(&command[1..]).arg("--help")).ok().to_owned();
    let heads = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let own = heads.filter_map(|line| line.split_whitespace().find(|word| word.starts_with("--")));
    let mut found: Vec<_> = own.map(|flag| format!("{} {flag}", command.join(" "))).collect();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    for name in listed
        .filter_map(|line| line[2..].split(' ').next())
        .filter(|name| !["", "help"].contains(name))
    {
        found.extend(flags(&[command, &[name]].concat()));
    }
    found
}

fn all_flags() -> Vec<String> {
    [flags(&["patchwatch"]), flags(&["patchwatch-agent"])].concat()
}

#[test]
fn every_route_field_and_flag_is_still_there() {
    let database = Database::new();
    let (document, flags) = (collector(&database).get("openapi.json"), all_flags());
    for release in releases() {
        assert_eq!(lost(&json(release.join("openapi.json")), &document), None);
        for flag in std::fs::read_to_string(release.join("flags.txt")).unwrap().lines() {
            assert!(flags.iter().any(|found| found == flag), "{flag} is gone");
        }
    }
}

#[test]
fn an_old_agents_batch_means_what_it_meant() {
    for release in releases() {
        let database = Database::new();
        let (collector, batch) =
            (collector(&database), std::fs::read(release.join("batch.pb")).unwrap());
        let ack = collector
            .try_send("POST", "reports", &[("Content-Type", PROTOBUF)], &batch)
            .unwrap()
            .ok();
        assert_eq!(ack["stored"], pin::BATCH_REPORTS);
        assert_answers(&collector, release.join("batch-answers.json"));
    }
}

#[test]
fn an_old_spool_is_delivered_whole() {
    for release in releases() {
        let (database, state) = (Database::new(), tempfile::tempdir().unwrap());
        let collector = collector(&database);
        run(Command::new("cp").arg("-RT").arg(release.join("agent-state")).arg(state.path())).ok();
        let _agent = Agent::start_in(state, pin::SPOOL_HOST, &collector.url, &["--interval", "5m"]);
        let sequences = std::fs::read_to_string(release.join("spooled.txt")).unwrap();
        let sequences: Vec<_> = sequences.lines().collect();
        let stored =
            format!("SELECT count(*) FROM reports WHERE sequence IN ({})", sequences.join(","));
        until("all of it has arrived", || database.number(&stored) == sequences.len() as i64);
    }
}

fn restored(release: &Path) -> Database {
    let (database, mut restore) =
        (Database::own(&[]), Command::new(postgres_program("pg_restore")));
    restore.args(["--exit-on-error", "--no-owner", "--dbname", &database.url]);
    run(restore.arg(release.join("database.dump"))).ok();
    database
}

#[test]
fn an_upgrade_that_is_killed_in_any_tier_resumes_and_loses_nothing() {
    for release in releases_before_packing() {
        let database = restored(&release);
        let tiers = ["hours", "minutes", "reports"];
        let contents = || {
            let counts = tiers.map(|tier| database.number(&format!("SELECT count(*) FROM {tier}")));
            let digest = |view| {
                format!("SELECT md5(string_agg(v::text, '' ORDER BY v::text)) FROM {view} v")
            };
            (counts, ["host_metrics", "stream_metrics"].map(|view| database.sql(&digest(view))))
        };
        let before = contents();
        database.sql(
            "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END'",
        );
        for (tier, _) in tiers.iter().zip(before.0).filter(|(_, rows)| *rows > 0) {
            database.sql(&format!(
                "CREATE TRIGGER hang AFTER INSERT ON {tier} EXECUTE FUNCTION hang()"
            ));
            let (home, hanging) = (
                tempfile::tempdir().unwrap(),
                "FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
            );
            let mut serve = program("patchwatch", home.path());
            let mut upgrade =
                Process::spawn(serve.args(["serve", "--database-url", &database.url]));
            until("it is in the middle", || {
                database.number(&format!("SELECT count(*) {hanging}")) == 1
            });
            upgrade.stop(Signal::SIGKILL);
            database.sql(&format!(
                "SELECT pg_terminate_backend(pid) {hanging}; DROP TRIGGER hang ON {tier}"
            ));
        }
        // With no host due, no rollup changes the tiers before they are compared.
        database
            .sql("UPDATE cursors SET minutes_due = now() + '10 min', hours_due = now() + '1 hour'");
        // Two that start together take turns.
        let collectors = std::thread::scope(|scope| {
            [(); 2].map(|()| scope.spawn(|| collector(&database))).map(|one| one.join().unwrap())
        });
        assert_eq!(contents(), before);
        assert_answers(&collectors[0], release.join("database-answers.json"));
    }
}

#[test]
fn a_damaged_row_does_not_stop_an_upgrade() {
    for release in releases_before_packing() {
        let database = restored(&release);
        let rows = database.number("SELECT count(*) FROM minutes");
        database.sql(
            r"UPDATE minutes SET totals = '\xff', samples = '\x010101' WHERE ordinal = 1;
              UPDATE reports SET totals = '\xff' WHERE ordinal = 1",
        );
        let collector = collector(&database);
        assert!(database.number("SELECT count(*) FROM minutes") >= rows);
        assert!(collector.process.log().contains("is damaged"));
    }
}

#[test]
fn an_old_database_opens_whole() {
    for release in releases() {
        let database = restored(&release);
        let collector = collector(&database);
        assert_answers(&collector, release.join("database-answers.json"));
        let token = std::fs::read_to_string(release.join("read-token.txt")).unwrap();
        assert!(!Client::new(&collector.url, Some(&token)).items("hosts").is_empty());
        let replay = std::fs::read(release.join("batch.pb")).unwrap();
        let ack = collector
            .try_send("POST", "reports", &[("Content-Type", PROTOBUF)], &replay)
            .unwrap()
            .ok();
        assert_eq!(ack["duplicates"], pin::BATCH_REPORTS);
        for started in database.sql("SELECT rollout_id FROM starts").split_whitespace() {
            assert_eq!(
                collector.get(&format!("rollouts/{started}/start"))["paused"],
                "It is a holiday"
            );
        }
        // One verdict is read as it was stored, and the other is computed again from its points.
        database.sql("UPDATE rollouts SET revision = revision + 1 WHERE kind = 'imported'");
        for rollout in ["6.1.0-50", "imported-patch"] {
            assert_eq!(
                collector.get(&format!("rollouts/{rollout}"))["impacts"][0]["verdict"],
                "regression"
            );
        }
    }
}

#[test]
fn a_loss_is_found_and_an_addition_is_not() {
    let old = serde_json::json!({"a": [{"b": 1}], "description": "words"});
    assert_eq!(lost(&old, &serde_json::json!({"a": [0, {"b": 1, "c": 2}]})), None);
    assert_eq!(
        lost(&old, &serde_json::json!({"a": [{"b": 2}]})).unwrap(),
        r#"/a no longer has {"b":1}"#
    );
}
