//! Every report reaches the collector, whatever happens on the way.

use std::collections::BTreeSet;
use std::process::Command;

use patchwatch_proto::Report;
use tempfile::TempDir;

use crate::captured;
use crate::support::agent::{self, Agent, refusal};
use crate::support::collector::{Certificates, MockCollector, MockReply, ReceivedBatch};
use crate::support::{eventually, free_port, have_root};

struct DeliverySetup {
    collector: MockCollector,
    dir: TempDir,
}

impl DeliverySetup {
    fn new() -> Self {
        Self { collector: MockCollector::start(None), dir: tempfile::tempdir().unwrap() }
    }

    fn command(&self, flags: &str) -> Command {
        let flags = format!("{} {flags}", captured("6.1-default"));
        let mut command =
            agent::reporting(&self.collector.url, &self.dir.path().join("state"), &flags);
        command.env("PATCHWATCH_AGENT_INTERVAL", "100ms");
        command
    }

    fn start(&self, flags: &str) -> Agent {
        Agent::start(&mut self.command(flags))
    }

    fn go_away(&self) {
        self.collector.answer(|_| Some(None));
    }

    fn come_back(&self) {
        self.collector.answer(|_| None);
    }

    /// Waits until the reports on offer span `count` intervals. Returns their first and last.
    fn offered(&self, count: u64) -> (u64, u64) {
        eventually("a backlog", || {
            let deliveries = self.collector.deliveries();
            let all = sequences(deliveries.iter().flat_map(|delivery| &delivery.reports));
            Some((*all.first()?, *all.last()?)).filter(|(first, last)| last - first >= count)
        })
    }

    /// Waits for all of these reports, and checks that none was acknowledged twice.
    fn receives_once(&self, wanted: impl Iterator<Item = u64> + Clone) {
        let reports = eventually("every report", || {
            let reports = self.collector.reports();
            let arrived = sequences(&reports);
            wanted.clone().all(|sequence| arrived.contains(&sequence)).then_some(reports)
        });
        assert_eq!(sequences(&reports).len(), reports.len());
    }
}

fn sequences<'a>(reports: impl IntoIterator<Item = &'a Report>) -> BTreeSet<u64> {
    reports.into_iter().map(|report| report.sequence).collect()
}

fn dropped(report: &Report, reason: &str) -> Option<u64> {
    report.measurements.as_ref()?.dropped.get(reason).copied()
}

fn reply(status: &'static str, body: &str) -> Option<MockReply> {
    Some(Some((status, body.into())))
}

#[test]
fn reports_arrive_on_one_connection_with_the_token_and_an_unchanging_host() {
    let setup = DeliverySetup::new();
    let mut agent = Agent::start(
        setup.command("--name db-1 --label role=primary").env("PATCHWATCH_TOKEN", "t0k"),
    );
    setup.collector.wait_for(8);
    agent.stop();
    let reports = setup.collector.reports();
    let host = reports[0].host.clone().unwrap();
    assert_eq!(host.boot_id.len(), 36);
    assert_eq!((&*host.name, &*host.labels["role"], host.interval_ms), ("db-1", "primary", 100));
    assert!(
        reports
            .iter()
            .all(|report| report.host.as_ref() == Some(&host) && report.uptime_ms.is_some())
    );
    for ReceivedBatch { head, connection, batch, .. } in setup.collector.deliveries().iter() {
        assert!(head.contains("authorization: bearer t0k\r\n") && *connection == 0);
        assert!(
            batch.boot_id == host.boot_id && batch.sent_at.is_some() && batch.uptime_ms.is_some()
        );
    }
}

#[test]
fn after_an_outage_the_freshest_goes_first_and_the_backlog_oldest_first() {
    let setup = DeliverySetup::new();
    setup.go_away();
    let agent = setup.start("");
    let (first, last) = setup.offered(20);
    setup.come_back();
    setup.receives_once(first..=last);
    let reports = setup.collector.reports();
    let oldest = reports[1].sequence;
    assert!(reports[0].sequence >= last && oldest <= first);
    assert_eq!(
        Vec::from_iter(reports[1..20].iter().map(|r| r.sequence)),
        Vec::from_iter(oldest..oldest + 19)
    );
    assert!(agent.log().matches("cannot be reached").count() <= 3, "{}", agent.log());
}

#[test]
fn a_killed_agent_with_a_torn_spool_loses_nothing_and_keeps_its_id() {
    let setup = DeliverySetup::new();
    setup.go_away();
    let agent = setup.start("");
    let (first, last) = setup.offered(5);
    agent.kill();
    let segment = setup.dir.path().join("state/spool/0000000000000001.seg");
    let bytes = std::fs::read(&segment).unwrap();
    std::fs::write(&segment, [&bytes[..], &bytes[8..200]].concat()).unwrap();
    // A batch of the killed agent may still be on its way.
    let connections = setup.collector.deliveries().last().unwrap().connection;
    setup
        .collector
        .answer(move |delivery| (delivery.connection <= connections + 1).then_some(None));

    let _agent = setup.start("");
    setup.receives_once(first..=last);
    eventually("the torn record", || {
        setup.collector.reports().iter().find_map(|r| dropped(r, "spool_damaged"))
    });
    let deliveries = setup.collector.deliveries();
    assert!(
        deliveries.iter().all(|delivery| delivery.batch.agent_id == deliveries[0].batch.agent_id)
    );
}

#[test]
fn sigterm_sends_the_partial_interval_or_spools_it() {
    let setup = DeliverySetup::new();
    setup.go_away();
    setup.start("--interval 5m").stop();
    setup.come_back();
    setup.start("--interval 5m").stop();
    let _in_case_the_last_send_ran_out_of_time = setup.start("--interval 5m");
    let reports = eventually("both reports", || {
        Some(setup.collector.reports()).filter(|reports| sequences(reports).len() >= 2)
    });
    assert_eq!(sequences(&reports).len(), 2);
    assert!(reports.iter().all(|report| report.measurements.as_ref().unwrap().millis < 300_000));
}

#[test]
fn an_answer_that_does_not_cover_the_batch_is_no_acknowledgement() {
    let setup = DeliverySetup::new();
    let mut answers = [
        reply("200 OK", ""),
        reply("200 OK", "{}"),
        reply("200 OK", r#"{"stored": 999}"#),
        reply("429 Too Many Requests\r\nRetry-After: 1", "{}"),
        reply("503 Service Unavailable", r#"{"title": "Down", "detail": "Postgres is away"}"#),
    ]
    .into_iter();
    setup.collector.answer(move |_| answers.next().flatten());
    let agent = setup.start("");
    let (first, last) = setup.offered(1);
    setup.receives_once(first..=last);
    assert!(
        agent.log().contains("without acknowledging") && agent.log().contains("(Postgres is away)")
    );
    let sent_at = |at: usize| setup.collector.deliveries()[at].batch.sent_at.unwrap();
    assert!(sent_at(4) - sent_at(3) >= 1000, "Retry-After is a floor");
}

#[test]
fn a_report_that_fails_its_batch_is_kept_and_blocks_no_other() {
    let setup = DeliverySetup::new();
    setup.go_away();
    let mut agent = setup.start("");
    let (first, last) = setup.offered(12);
    let bad = first + 3;
    setup.collector.answer(move |delivery| match sequences(&delivery.reports) {
        batch if batch.len() > 4 => reply("413 Content Too Large", ""),
        batch if batch.contains(&bad) => reply("400 Bad Request", ""),
        _ => None,
    });
    setup.receives_once((first..=last).filter(|&sequence| sequence != bad));
    agent.stop();
    setup.come_back();
    let _agent = setup.start("");
    eventually("the refused report", || {
        sequences(&setup.collector.reports()).contains(&bad).then_some(())
    });
}

#[test]
fn a_rejection_is_logged_and_counted_and_a_new_id_is_kept() {
    let setup = DeliverySetup::new();
    let mut first = true;
    setup.collector.answer(move |delivery| {
        let ack = serde_json::json!({"stored": delivery.reports.len() - 1, "renew_agent_id": true,
            "rejected": [{"index": 0, "reason": "too old"}]});
        reply("200 OK", &ack.to_string()).filter(|_| std::mem::take(&mut first))
    });
    let agent = setup.start("--metrics-listen 127.0.0.1:0");
    let counted = || setup.collector.reports().iter().find_map(|r| dropped(r, "reports_rejected"));
    assert_eq!(eventually("the count", counted), 1);
    assert_eq!(agent.logged("rejected a report: "), "too old");
    let ids = Vec::from_iter(
        setup.collector.deliveries().iter().map(|d| d.batch.agent_id.clone() + "\n"),
    );
    assert_ne!(ids[0], ids[1]);
    assert_eq!(std::fs::read_to_string(setup.dir.path().join("state/agent-id")).unwrap(), ids[1]);

    let metrics =
        ureq::get(agent.logged("metrics at ")).call().unwrap().body_mut().read_to_string().unwrap();
    for line in
        [r#"reports_acknowledged_total{result="rejected"} 1"#, r#"sampler_up{sampler="cpu"} 1"#]
    {
        assert!(metrics.contains(&format!("patchwatch_agent_{line}\n")), "{metrics}");
    }
}

#[test]
fn a_refused_token_is_explained_and_its_file_read_again() {
    let setup = DeliverySetup::new();
    let token = setup.dir.path().join("token");
    std::fs::write(&token, "stale\n").unwrap();
    setup.collector.answer(|delivery| {
        reply("401 Unauthorized", r#"{"detail": "revoked"}"#)
            .filter(|_| !delivery.head.contains("bearer fresh"))
    });
    let agent = setup.start(&format!("--token-file {}", token.display()));
    assert!(agent.logged("answered 401 (revoked); ").contains("--token-file"));
    let (first, last) = setup.offered(1);
    std::fs::write(&token, "fresh\n").unwrap();
    setup.receives_once(first..=last);
    assert!(!agent.log().contains("stale"));
}

#[test]
fn the_agent_fails_over_to_the_next_collector() {
    let (setup, second) = (DeliverySetup::new(), MockCollector::start(None));
    let _agent =
        setup.start(&format!("--collector http://127.0.0.1:{},{}/", free_port(), second.url));
    setup.collector.wait_for(2);
    setup.go_away();
    second.wait_for(3);
    eventually("every report to be at one or the other", || {
        let all = sequences(&[setup.collector.reports(), second.reports()].concat());
        (all.last()? - all.first()? + 1 == all.len() as u64).then_some(())
    });
}

#[test]
fn tls_trusts_the_private_ca_and_no_other() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let certificates = Certificates::new(dir.path());
    let setup = DeliverySetup { collector: MockCollector::start(Some(&certificates)), dir };
    let mut agent =
        setup.start(&format!("--ca-file {}", Certificates::new(other.path()).ca.display()));
    assert!(agent.logged("cannot be reached").contains("--ca-file"));
    agent.stop();
    assert!(setup.collector.deliveries().is_empty());
    let _agent = setup.start(&format!("--ca-file {}", certificates.ca.display()));
    setup.collector.wait_for(3);
}

#[test]
fn a_full_spool_says_how_many_reports_it_dropped() {
    let setup = DeliverySetup::new();
    setup.go_away();
    let agent = setup.start("--spool-size 16KiB");
    agent.logged("the spool is full");
    let (first, last) = setup.offered(30);
    setup.come_back();
    eventually("each report to be stored or counted", || {
        let reports = setup.collector.reports();
        let counted: u64 = reports.iter().filter_map(|report| dropped(report, "spool_full")).sum();
        let (stored, newest) = (sequences(&reports), reports.last()?.sequence.max(last));
        // A report can be dropped while it is on its way, and so be both.
        let missing = (first..=newest).filter(|sequence| !stored.contains(sequence)).count() as u64;
        (missing > 10 && counted >= missing).then_some(())
    });
}

#[test]
fn a_full_disk_loses_no_report() {
    if !have_root() {
        return;
    }
    let setup = DeliverySetup::new();
    setup.go_away();
    let dir = setup.dir.path().display();
    let on_small_disk = format!(r#"mount -t tmpfs -o size=16k small {dir} && exec "$0" "$@""#);
    let flags = format!(
        "--collector {} --state-dir {dir} --interval 100ms {}",
        setup.collector.url,
        captured("6.1-default")
    );
    let agent = Agent::start(&mut agent::wrapped(
        &["unshare", "--mount", "sh", "-c", &on_small_disk, agent::BINARY],
        &flags,
    ));
    assert!(agent.logged("cannot write to the spool").contains("No space left"));
    let (first, last) = setup.offered(15);
    setup.come_back();
    agent.logged("can be written again");
    eventually("every report", || {
        sequences(&setup.collector.reports()).is_superset(&(first..=last).collect()).then_some(())
    });
}

#[test]
fn a_second_agent_may_not_share_the_state_folder() {
    let setup = DeliverySetup::new();
    let _first = setup.start("");
    assert!(refusal(&mut setup.command("")).contains("another agent is using"));
}
