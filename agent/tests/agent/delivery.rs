//! Every report reaches the collector, whatever happens on the way.

use std::collections::BTreeSet;
use std::process::Command;

use patchwatch_proto::Report;
use tempfile::TempDir;

use crate::captured;
use crate::support::agent::{self, Agent, refusal};
use crate::support::collector::{Certificates, Collector, Delivery, Reply};
use crate::support::{eventually, free_port, have_root};

struct Rig {
    collector: Collector,
    dir: TempDir,
}

impl Rig {
    fn new() -> Self {
        Self { collector: Collector::start(None), dir: tempfile::tempdir().unwrap() }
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

fn reply(status: &'static str, body: &str) -> Option<Reply> {
    Some(Some((status, body.into())))
}

#[test]
fn reports_arrive_on_one_connection_with_the_token_and_an_unchanging_host() {
    let rig = Rig::new();
    let mut agent = Agent::start(
        rig.command("--name db-1 --label role=primary").env("PATCHWATCH_TOKEN", "t0k"),
    );
    rig.collector.wait_for(8);
    agent.stop();
    let reports = rig.collector.reports();
    let host = reports[0].host.clone().unwrap();
    assert_eq!(host.boot_id.len(), 36);
    assert_eq!((&*host.name, &*host.labels["role"], host.interval_ms), ("db-1", "primary", 100));
    assert!(
        reports
            .iter()
            .all(|report| report.host.as_ref() == Some(&host) && report.uptime_ms.is_some())
    );
    for Delivery { head, connection, batch, .. } in rig.collector.deliveries().iter() {
        assert!(head.contains("authorization: bearer t0k\r\n") && *connection == 0);
        assert!(
            batch.boot_id == host.boot_id && batch.sent_at.is_some() && batch.uptime_ms.is_some()
        );
    }
}

#[test]
fn after_an_outage_the_freshest_goes_first_and_the_backlog_oldest_first() {
    let rig = Rig::new();
    rig.go_away();
    let agent = rig.start("");
    let (first, last) = rig.offered(20);
    rig.come_back();
    rig.receives_once(first..=last);
    let reports = rig.collector.reports();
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
    let rig = Rig::new();
    rig.go_away();
    let agent = rig.start("");
    let (first, last) = rig.offered(5);
    agent.kill();
    let segment = rig.dir.path().join("state/spool/0000000000000001.seg");
    let bytes = std::fs::read(&segment).unwrap();
    std::fs::write(&segment, [&bytes[..], &bytes[8..200]].concat()).unwrap();
    // A batch of the killed agent may still be on its way.
    let connections = rig.collector.deliveries().last().unwrap().connection;
    rig.collector.answer(move |delivery| (delivery.connection <= connections + 1).then_some(None));

    let _agent = rig.start("");
    rig.receives_once(first..=last);
    eventually("the torn record", || {
        rig.collector.reports().iter().find_map(|r| dropped(r, "spool_damaged"))
    });
    let deliveries = rig.collector.deliveries();
    assert!(
        deliveries.iter().all(|delivery| delivery.batch.agent_id == deliveries[0].batch.agent_id)
    );
}

#[test]
fn sigterm_sends_the_partial_interval_or_spools_it() {
    let rig = Rig::new();
    rig.go_away();
    rig.start("--interval 5m").stop();
    rig.come_back();
    rig.start("--interval 5m").stop();
    let _in_case_the_last_send_ran_out_of_time = rig.start("--interval 5m");
    let reports = eventually("both reports", || {
        Some(rig.collector.reports()).filter(|reports| sequences(reports).len() >= 2)
    });
    assert_eq!(sequences(&reports).len(), 2);
    assert!(reports.iter().all(|report| report.measurements.as_ref().unwrap().millis < 300_000));
}

#[test]
fn an_answer_that_does_not_cover_the_batch_is_no_acknowledgement() {
    let rig = Rig::new();
    let mut answers = [
        reply("200 OK", ""),
        reply("200 OK", "{}"),
        reply("200 OK", r#"{"stored": 999}"#),
        reply("429 Too Many Requests\r\nRetry-After: 1", "{}"),
        reply("503 Service Unavailable", r#"{"title": "Down", "detail": "Postgres is away"}"#),
    ]
    .into_iter();
    rig.collector.answer(move |_| answers.next().flatten());
    let agent = rig.start("");
    let (first, last) = rig.offered(1);
    rig.receives_once(first..=last);
    assert!(
        agent.log().contains("without acknowledging") && agent.log().contains("(Postgres is away)")
    );
    let sent_at = |at: usize| rig.collector.deliveries()[at].batch.sent_at.unwrap();
    assert!(sent_at(4) - sent_at(3) >= 1000, "Retry-After is a floor");
}

#[test]
fn a_report_that_fails_its_batch_is_kept_and_blocks_no_other() {
    let rig = Rig::new();
    rig.go_away();
    let mut agent = rig.start("");
    let (first, last) = rig.offered(12);
    let bad = first + 3;
    rig.collector.answer(move |delivery| match sequences(&delivery.reports) {
        batch if batch.len() > 4 => reply("413 Content Too Large", ""),
        batch if batch.contains(&bad) => reply("400 Bad Request", ""),
        _ => None,
    });
    rig.receives_once((first..=last).filter(|&sequence| sequence != bad));
    agent.stop();
    rig.come_back();
    let _agent = rig.start("");
    eventually("the refused report", || {
        sequences(&rig.collector.reports()).contains(&bad).then_some(())
    });
}

#[test]
fn a_rejection_is_logged_and_counted_and_a_new_id_is_kept() {
    let rig = Rig::new();
    let mut first = true;
    rig.collector.answer(move |delivery| {
        let ack = serde_json::json!({"stored": delivery.reports.len() - 1, "renew_agent_id": true,
            "rejected": [{"index": 0, "reason": "too old"}]});
        reply("200 OK", &ack.to_string()).filter(|_| std::mem::take(&mut first))
    });
    let agent = rig.start("--metrics-listen 127.0.0.1:0");
    let counted = || rig.collector.reports().iter().find_map(|r| dropped(r, "reports_rejected"));
    assert_eq!(eventually("the count", counted), 1);
    assert_eq!(agent.logged("rejected a report: "), "too old");
    let ids =
        Vec::from_iter(rig.collector.deliveries().iter().map(|d| d.batch.agent_id.clone() + "\n"));
    assert_ne!(ids[0], ids[1]);
    assert_eq!(std::fs::read_to_string(rig.dir.path().join("state/agent-id")).unwrap(), ids[1]);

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
    let rig = Rig::new();
    let token = rig.dir.path().join("token");
    std::fs::write(&token, "stale\n").unwrap();
    rig.collector.answer(|delivery| {
        reply("401 Unauthorized", r#"{"detail": "revoked"}"#)
            .filter(|_| !delivery.head.contains("bearer fresh"))
    });
    let agent = rig.start(&format!("--token-file {}", token.display()));
    assert!(agent.logged("answered 401 (revoked); ").contains("--token-file"));
    let (first, last) = rig.offered(1);
    std::fs::write(&token, "fresh\n").unwrap();
    rig.receives_once(first..=last);
    assert!(!agent.log().contains("stale"));
}

#[test]
fn the_agent_fails_over_to_the_next_collector() {
    let (rig, second) = (Rig::new(), Collector::start(None));
    let _agent =
        rig.start(&format!("--collector http://127.0.0.1:{},{}/", free_port(), second.url));
    rig.collector.wait_for(2);
    rig.go_away();
    second.wait_for(3);
    eventually("every report to be at one or the other", || {
        let all = sequences(&[rig.collector.reports(), second.reports()].concat());
        (all.last()? - all.first()? + 1 == all.len() as u64).then_some(())
    });
}

#[test]
fn tls_trusts_the_private_ca_and_no_other() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let certificates = Certificates::new(dir.path());
    let rig = Rig { collector: Collector::start(Some(&certificates)), dir };
    let mut agent =
        rig.start(&format!("--ca-file {}", Certificates::new(other.path()).ca.display()));
    assert!(agent.logged("cannot be reached").contains("--ca-file"));
    agent.stop();
    assert!(rig.collector.deliveries().is_empty());
    let _agent = rig.start(&format!("--ca-file {}", certificates.ca.display()));
    rig.collector.wait_for(3);
}

#[test]
fn a_full_spool_says_how_many_reports_it_dropped() {
    let rig = Rig::new();
    rig.go_away();
    let agent = rig.start("--spool-size 16KiB");
    agent.logged("the spool is full");
    let (first, last) = rig.offered(30);
    rig.come_back();
    eventually("each report to be stored or counted", || {
        let reports = rig.collector.reports();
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
    let rig = Rig::new();
    rig.go_away();
    let dir = rig.dir.path().display();
    let on_small_disk = format!(r#"mount -t tmpfs -o size=16k small {dir} && exec "$0" "$@""#);
    let flags = format!(
        "--collector {} --state-dir {dir} --interval 100ms {}",
        rig.collector.url,
        captured("6.1-default")
    );
    let agent = Agent::start(&mut agent::wrapped(
        &["unshare", "--mount", "sh", "-c", &on_small_disk, agent::BINARY],
        &flags,
    ));
    assert!(agent.logged("cannot write to the spool").contains("No space left"));
    let (first, last) = rig.offered(15);
    rig.come_back();
    agent.logged("can be written again");
    eventually("every report", || {
        sequences(&rig.collector.reports()).is_superset(&(first..=last).collect()).then_some(())
    });
}

#[test]
fn a_second_agent_may_not_share_the_state_folder() {
    let rig = Rig::new();
    let _first = rig.start("");
    assert!(refusal(&mut rig.command("")).contains("another agent is using"));
}
