//! Each kind of receiver, and looking after webhooks: tests, redelivery, and the collector's file.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::Database;
use patchwatch_tests::http::Client;
use patchwatch_tests::process::{Process, Signal, free_port, program};
use patchwatch_tests::receiver::{ROUTING_KEY, Receiver, Service};
use patchwatch_tests::{eventually, now, until};
use serde_json::{Value, json};

use crate::alerts::step_up;

/// Debian's Alertmanager on loopback, alone, with a resolve timeout of one second.
struct Alertmanager {
    client: Client,
    command: Command,
    process: Process,
    _folder: tempfile::TempDir,
}

impl Alertmanager {
    fn start() -> Option<Self> {
        let mut command = Command::new("prometheus-alertmanager");
        if Command::new(command.get_program()).arg("--version").output().is_err() {
            patchwatch_tests::cannot_run("prometheus-alertmanager is not installed");
            return None;
        }
        let (folder, address) =
            (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let config =
            "{global: {resolve_timeout: 1s}, route: {receiver: x}, receivers: [{name: x}]}";
        std::fs::write(folder.path().join("config.yml"), config).unwrap();
        command.current_dir(&folder).args(["--config.file=config.yml", "--storage.path=data"]);
        command.args(["--cluster.listen-address=", "--web.listen-address", &address]);
        let (process, client) =
            (Process::spawn(&mut command), Client::new(&format!("http://{address}"), None));
        let started = Self { client, command, process, _folder: folder };
        started.await_start();
        Some(started)
    }

    fn restart(&mut self) {
        self.process.stop(Signal::SIGKILL);
        self.process = Process::spawn(&mut self.command);
        self.await_start();
    }

    fn await_start(&self) {
        until("Alertmanager answers", || {
            self.client.try_send("GET", "/api/v2/alerts", &[], &[]).is_ok_and(|r| r.status == 200)
        });
    }

    fn firing(&self, name: &str) -> Vec<Value> {
        let alerts = self.client.get(&format!("/api/v2/alerts?filter=alertname%3D{name}"));
        alerts.as_array().unwrap().clone()
    }
}

#[test]
fn alertmanager_shows_an_alert_past_its_resolve_timeout_and_a_restart_until_it_resolves() {
    let Some(mut alertmanager) = Alertmanager::start() else { return };
    let database = Database::new();
    let collector = Collector::start(&database);
    let url = &alertmanager.client.url;
    collector.cli(&["webhook", "add", url, "--format", "alertmanager", "--severity", "error"]).ok();
    collector.cli(&["webhook", "test", "1"]).ends(0, "200 OK");
    assert_eq!(alertmanager.firing("PatchwatchTest").len(), 1);

    let alert = step_up(&collector, &database, ("db-1", "i3"), &[("k8s.io/zone", "a")]);
    let shown = eventually("it shows", || alertmanager.firing("PatchwatchAlert").pop());
    let labels = json!({"alertname": "PatchwatchAlert", "alert_id": alert["id"].to_string(),
                        "instance_type": "i3", "k8s_io_zone": "a", "kind": "step", "severity": "error"});
    assert_eq!((&shown["labels"], &shown["annotations"]["hosts"]), (&labels, &json!("db-1")));

    // A later alert without an end time expires after the resolve timeout. Ours must outlast it.
    alertmanager.client.post("/api/v2/alerts", json!([{"labels": {"alertname": "Once"}}]));
    until("the resolve timeout has passed", || alertmanager.firing("Once").is_empty());
    assert_eq!(alertmanager.firing("PatchwatchAlert").len(), 1);

    let a_minute_passes = || database.sql("UPDATE deliveries SET due = due - interval '1 minute'");
    alertmanager.restart();
    until("it is sent again", || {
        a_minute_passes();
        !alertmanager.firing("PatchwatchAlert").is_empty()
    });

    // It gains a cause and a host with other labels, and is still the same alert there.
    step_up(&collector, &database, ("db-2", "i3"), &[("k8s.io/zone", "b")]);
    collector.cli(&["mark", "xen", "--at", alert["since"].as_str().unwrap()]).ok();
    until("the update shows", || {
        alertmanager.firing("PatchwatchAlert").iter().any(|a| a["annotations"]["rollout"] == "xen")
    });
    let mut same = alertmanager.firing("PatchwatchAlert");
    same.retain(|shown| shown["labels"]["alert_id"] == labels["alert_id"]);
    assert_eq!((same.len(), &same[0]["labels"]), (1, &labels));

    collector.cli(&["retire", "db-1", "db-2"]).ok();
    collector.cli(&["mark", "xen", "--remove"]).ok();
    until("it resolves", || alertmanager.firing("PatchwatchAlert").is_empty());
    until("the resolution is repeated", || {
        a_minute_passes();
        let log = collector.items("webhooks/1/deliveries");
        log[0]["type"] == "alert.resolved" && log[0]["repeats"] != 0
    });
    assert_eq!(alertmanager.firing("PatchwatchAlert"), [] as [Value; 0]);
}

#[test]
fn slack_and_pagerduty_get_each_turn_within_their_limits_and_no_secret_shows() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let names = ["<!channel>", "a&b", "db-3", "db-4", "db-5"];
    for (number, name) in names.into_iter().enumerate() {
        step_up(&collector, &database, (name, &format!("type-{number}")), &[]);
    }
    // Added now, so that five messages are due at once.
    let slack = Service::slack(&["429 Too Many Requests\r\nRetry-After: 3"]);
    let pagerduty = Service::pagerduty(&["500 Oops"]);
    let file = |name: &str, text: &str| {
        let path = collector.home.path().join(name);
        std::fs::write(&path, format!("{text}\n")).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let (url, key) = (file("url", &slack.url), file("key", ROUTING_KEY));
    let added = [
        collector.cli(&["webhook", "add", "--format", "slack", "--url-file", &url]),
        collector.cli(&["webhook", "add", &pagerduty.url, "--routing-key-file", &key]),
    ];
    assert!(added.iter().all(|run| run.ok().is_empty()));
    until("all have fired", || slack.accepted().len() == 5 && pagerduty.accepted().len() == 5);
    assert!(slack.times()[1] - slack.times()[0] > Duration::from_millis(2900), "all messages wait");
    let has =
        |words: &str| slack.accepted().iter().any(|m| m["text"].as_str().unwrap().contains(words));
    assert!(has("is firing. Step on &lt;!channel&gt; ") && has("Hosts: a&amp;b"));

    collector.cli(&["retire", "a&b"]).ok();
    until("it resolves", || has("is resolved. Step on a&amp;b") && pagerduty.accepted().len() == 6);
    collector.cli(&["webhook", "test", "1"]).ends(0, "200 OK");
    collector.cli(&["webhook", "test", "2"]).ends(0, "202 Accepted");
    let mut open = BTreeSet::new();
    for event in pagerduty.accepted() {
        let (key, triggers) = (event["dedup_key"].to_string(), event["event_action"] == "trigger");
        assert!(if triggers { open.insert(key) } else { open.remove(&key) }, "{event}");
    }
    assert_eq!((open.len(), pagerduty.accepted().len()), (4, 8), "a test closes its own incident");

    // Refusals, one of which echoes the URL, and a receiver that is not there.
    let echo = format!("404 Not Found\r\n\r\nno page {}", slack.url);
    let refusing = Service::slack(&["404 Not Found\r\n\r\nchannel_not_found", &echo]);
    let absent = format!("http://127.0.0.1:{}/hush", free_port());
    for url in [&refusing.url, &absent] {
        collector
            .post("webhooks", json!({"url": url, "format": "slack", "where": {"host": "db-3"}}));
    }
    until("it fails for good", || {
        collector.items("webhooks/3/deliveries").first().is_some_and(|sent| {
            sent["state"] == "failed" && sent["last_outcome"] == "404 Not Found: channel_not_found"
        })
    });
    collector.cli(&["webhook", "test", "3"]).ends(2, "404 Not Found");
    collector.cli(&["webhook", "test", "4"]).ends(2, "refused");
    until("the failure is logged", || collector.process.log().contains("webhook 4 did not take"));
    let mut shown = collector.process.log() + collector.cli(&["webhook", "list"]).ok();
    (1..=4).for_each(|id| shown += collector.cli(&["webhook", "deliveries", &id.to_string()]).ok());
    assert!(!shown.contains("hush"), "{shown}");
}

#[test]
fn a_redelivered_message_is_followed_by_its_alerts_later_ones_and_a_410_can_be_undone() {
    let database = Database::new();
    let mut collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &["503 Busy\r\nRetry-After: 3600"]);
    let gone = Receiver::register(&collector, &["410 Gone"]);
    step_up(&collector, &database, ("db", "i3"), &[]);
    let fired = receiver.wait_for("it is tried", |_| true).id;
    let events = |receiver: &Receiver| -> Vec<_> {
        receiver.messages().iter().map(|message| message.event.replace("alert.", "")).collect()
    };

    until("it is disabled", || collector.metric("patchwatch_webhooks_disabled") == 1.0);
    collector
        .cli(&["webhook", "redeliver", "2", &gone.messages()[0].id])
        .ends(2, "webhook enable 2");
    collector.cli(&["webhook", "enable", "2"]).ok();

    until("it hears afresh", || events(&gone) == ["firing", "firing"]);
    collector.cli(&["retire", "db"]).ok();
    until("both have had their turn", || {
        let log = collector.items("webhooks/1/deliveries");
        log.len() == 2 && log[1]["last_outcome"].is_string() && events(&gone).len() == 3
    });

    collector.restart();
    let waiting = collector.cli(&["webhook", "deliveries", "1"]).json();
    let due: chrono::DateTime<chrono::Utc> =
        waiting[1]["next_attempt_at"].as_str().unwrap().parse().unwrap();
    assert!(due.timestamp_millis() > now() + 1_800_000 && waiting[0]["attempts"] == 0, "{waiting}");
    collector.cli(&["webhook", "redeliver", "1", &fired]).ok();
    until("the outbox is empty", || {
        database.number("SELECT count(*) FROM deliveries WHERE state = 'pending'") == 0
    });
    assert_eq!(events(&receiver), ["firing", "firing", "resolved"]);
    collector.cli(&["webhook", "redeliver", "1", &fired]).ok();
    until("both come again", || events(&receiver).len() == 5);
    assert_eq!(events(&receiver)[3..], ["firing", "resolved"]);
    assert_eq!(receiver.messages()[3].id, fired);
    collector.cli(&["webhook", "redeliver", "1", "msg_0"]).ends(2, "has no message");
    collector.cli(&["webhook", "test", "1"]).ok();
    assert_eq!(events(&receiver)[5..], ["webhook.test"]);

    database
        .sql("UPDATE alerts SET resolved_at = now() - interval '31 days'; DELETE FROM schedule");
    until("only the test is left", || collector.items("webhooks/1/deliveries").len() == 1);
}

#[test]
fn the_collectors_file_declares_changes_and_removes_webhooks() {
    let secret = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX";
    let (first, second) =
        (Receiver::unregistered(secret, &[]), Receiver::unregistered(secret, &[]));
    let (database, folder) = (Database::new(), tempfile::tempdir().unwrap());
    let (config, secret_file) = (folder.path().join("config.toml"), folder.path().join("secret"));
    std::fs::write(&secret_file, secret).unwrap();
    let table = |url: &str| {
        format!(
            "[[webhook]]\nname = 'ops'\nurl = '{url}'\nsecret_file = {secret_file:?}\n\
             where = {{ role = 'db' }}\nkinds = ['step']\nmin_change_pct = 30\n"
        )
    };
    let write = |text: &str| std::fs::write(&config, text).unwrap();
    let serve = ["serve", "--database-url", &database.url, "--config", config.to_str().unwrap()];
    write(&table(&first.url));
    let mut collector = Collector::start_with(&serve);
    let added = Receiver::register(&collector, &[]);
    step_up(&collector, &database, ("db", "i3"), &[("role", "db")]);
    first.wait_for("it fires", |message| message.event == "alert.firing");
    collector.cli(&["webhook", "remove", "1"]).ends(2, "remove it there");

    let listed = collector.items("webhooks");
    assert_eq!(
        (&listed[0]["declared"], &listed[0]["min_change_pct"]),
        (&json!(true), &json!(30.0))
    );
    let slack = "[[webhook]]\nname = 'chat'\nformat = 'slack'\nurl = 'http://127.0.0.1:9/hush'\n";
    for (text, words) in [
        (slack.replace("format", "fromat"), "fromat"),
        (slack.replace("name = 'chat'", ""), "name is missing"),
        (slack.replace("slack", "json"), "needs a secret"),
        (slack.replace("http://", ""), "number 1 in --config: url cannot be used"),
        (slack.replace("url = 'http://127.0.0.1:9/hush'", "url_file = 'absent'"), "cannot read"),
        (slack.repeat(2), "the name of an earlier one"),
    ] {
        write(&text);
        let refused =
            run(program("patchwatch", folder.path()).args(serve).arg("--listen=127.0.0.1:0"));
        refused.ends(2, words);
        assert!(!refused.err.contains("hush"), "{refused:?}");
    }
    assert_eq!(collector.items("webhooks"), listed);

    write(&table(&second.url));
    collector.restart();
    second.wait_for("the new address hears of it", |message| message.event == "alert.firing");
    assert_eq!(collector.items("webhooks")[0]["id"], 1);
    write("");
    collector.restart();
    let left = collector.items("webhooks");
    assert_eq!((left.len(), &left[0]["id"]), (1, &json!(added.id)));
}
