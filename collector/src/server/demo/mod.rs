//! `up --demo`: a simulated fleet in mid-rollout, fed through the collector's own routes.

mod accounts;
mod host;
mod nightly;
mod profile;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, header};
use chrono::Utc;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use indicatif::{ProgressBar, ProgressStyle};
use patchwatch_analysis::label;
use patchwatch_proto::{Ack, Batch, PROTOBUF};
use patchwatch_service::{Service, simulation, time_of};
use patchwatch_summary::{HOUR, floor};
use prost::Message;
use serde_json::{Value, json};

pub(crate) use self::accounts::MAIN_KERNEL;
use self::accounts::{CLUSTERS_KERNEL, GROUPS, Level};
use self::host::{INTERVAL, SimulatedHost};

/// No real agent has this id, so it tells what the demo may remove.
const AGENT_ID: &str = "patchwatch-demo";
const HISTORY: i64 = 46 * HOUR;

pub(crate) struct Demo {
    router: TowerToHyperService<Router>,
    token: String,
    hosts: Vec<SimulatedHost>,
    /// The start of the first interval not yet sent.
    next: i64,
}

pub(crate) fn prices() -> impl Iterator<Item = (String, f64)> {
    accounts::PRICES.into_iter().map(|(instance_type, price)| (instance_type.to_owned(), price))
}

/// Removes all that an earlier demo left.
pub(crate) async fn remove(service: &Service) -> anyhow::Result<()> {
    let imported =
        nightly::CONFIGURATIONS.map(|(instance_type, ..)| nightly::labels(instance_type));
    Ok(simulation::remove(service, AGENT_ID, &imported).await?)
}

impl Demo {
    /// Sends the fleet's history, and returns once all of it is judged. `token` needs every right.
    pub(crate) async fn load(
        service: &Service,
        router: Router,
        token: String,
    ) -> anyhow::Result<Self> {
        let epoch = floor(Utc::now().timestamp_millis(), INTERVAL);
        let places = GROUPS
            .iter()
            .flat_map(|group| (0..group.peaks.len()).map(move |number| (group, number)));
        let hosts = places
            .zip(0..)
            .map(|((group, number), seed)| SimulatedHost::new(group, number, epoch, seed));
        let mut demo = Self {
            router: TowerToHyperService::new(router),
            token,
            hosts: hosts.collect(),
            next: epoch - HISTORY,
        };

        let count = demo.hosts.len() as u64;
        let style =
            ProgressStyle::with_template("Loading the simulated fleet {bar:30} {percent}%")?;
        let bar = ProgressBar::new(4 * count).with_style(style);
        demo.send_reports(epoch, &bar).await?;
        demo.declare(epoch).await?;
        simulation::catch_up(service, AGENT_ID, time_of(epoch), |done| bar.inc(done as u64))
            .await?;
        // Its primaries pay 25%, which this start allows. Nothing asks for its permits.
        let kind =
            demo.hosts.iter().find(|host| host.is_member()).map(SimulatedHost::instance_type);
        let terms = json!({"where": {label::INSTANCE_TYPE: kind}, "max_change_pct": 40});
        demo.post_json(&format!("rollouts/{CLUSTERS_KERNEL}/start"), &json!({"terms": terms}))
            .await?;
        bar.finish_and_clear();
        Ok(demo)
    }

    /// Goes on reporting, so that the fleet does not fall silent.
    pub(crate) async fn run(mut self) {
        loop {
            tokio::time::sleep(Duration::from_secs(30)).await;
            let until = floor(Utc::now().timestamp_millis(), INTERVAL).min(self.next + HISTORY);
            if let Err(error) = self.send_reports(until, &ProgressBar::hidden()).await {
                tracing::warn!(
                    "the simulated fleet could not report, and will try again: {error:#}"
                );
            }
        }
    }

    async fn send_reports(&mut self, until: i64, bar: &ProgressBar) -> anyhow::Result<()> {
        for at in 0..self.hosts.len() {
            let times = (self.next..until).step_by(INTERVAL as usize);
            let reports =
                times.filter_map(|time| Some(self.hosts[at].report(time)?.encode_to_vec()));
            let batch =
                Batch { agent_id: AGENT_ID.into(), reports: reports.collect(), ..Batch::default() };
            if !batch.reports.is_empty() {
                let ack: Ack = serde_json::from_slice(
                    &self.post("reports", PROTOBUF, batch.encode_to_vec()).await?,
                )?;
                ensure!(
                    ack.rejected.is_empty(),
                    "simulated reports were rejected: {:?}",
                    ack.rejected[0]
                );
            }
            bar.inc(1);
        }
        self.next = until.max(self.next);
        Ok(())
    }

    /// Marks the patches that no host can see, and imports the nightly runs.
    async fn declare(&self, epoch: i64) -> anyhow::Result<()> {
        let (runs, nightly_mark) = nightly::runs_and_mark(epoch);
        self.post_json("imports", &runs).await?;
        self.post_json("rollouts", &nightly_mark).await?;
        let mut waves = BTreeSet::new();
        for host in &self.hosts {
            for (patch, time) in host.patches() {
                if let Level::Hypervisor(name) = patch.level {
                    waves.insert((name, time, host.instance_type(), host.wave()));
                }
            }
        }
        for (name, time, instance_type, wave) in waves {
            let only = json!({label::SIMULATED: "true", label::INSTANCE_TYPE: instance_type, "wave": wave});
            self.post_json("rollouts", &json!({"name": name, "at": time_of(time), "where": only}))
                .await?;
        }
        Ok(())
    }

    async fn post_json(&self, route: &str, body: &Value) -> anyhow::Result<()> {
        self.post(route, "application/json", serde_json::to_vec(body)?).await.map(drop)
    }

    async fn post(
        &self,
        route: &str,
        media_type: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<bytes::Bytes> {
        let request = Request::post(format!("/api/v1/{route}"))
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token))
            .header(header::CONTENT_TYPE, media_type);
        let (reply, body) = self.router.call(request.body(Body::from(body))?).await?.into_parts();
        let body = to_bytes(body, usize::MAX).await?;
        ensure!(reply.status.is_success(), "{route} answered {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}
