//! The collector's background work, and how often each part runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use patchwatch_store::{Tier, within};
use tokio::task::JoinSet;

use crate::service::{Backlog, Service, with_deadline};
use crate::{Result, alerts, follows, measurements, patches, rollouts, steps, webhooks};

/// A round that takes longer is given up, since its connection may be dead.
const ROUND_DEADLINE: Duration = Duration::from_secs(120);
/// The deadline for jobs whose work grows with the fleet. It is also the longest that a crashed
/// collector can delay a periodic job.
const LONG_DEADLINE: Duration = Duration::from_secs(900);
const LONG_JOBS: [&str; 7] =
    ["verdicts", "alerts", "gates", "permits", "expiry", "profiles", "slow_steps"];

/// How often a job says that it is alive, and how soon a periodic one that failed is tried again.
const BEAT: Duration = Duration::from_secs(30);

/// Starts every job. Each does its work in transactions, so dropping the set loses nothing.
pub fn start(service: &Service) -> Result<JoinSet<()>> {
    let mut jobs = Jobs { set: JoinSet::new(), service: service.for_jobs() };
    jobs.repeat("patch_events", async |service| patches::examine(&service.store).await);
    let steady = Arc::default();
    jobs.repeat("minutes", move |service| roll_and_watch(service, Arc::clone(&steady)));
    jobs.repeat("hours", async |service| {
        let round = measurements::roll(&service.store, Tier::Minutes, async |_| Ok(())).await?;
        Ok(if round.hosts == 0 { Backlog::Empty } else { Backlog::More })
    });
    jobs.repeat("instance_types", async |service| {
        let kept_from = service.settings.retention.horizon(Tier::Minutes, Utc::now());
        let has_more = service.store.merge_instance_types(kept_from).await?;
        Ok(if has_more { Backlog::More } else { Backlog::Empty })
    });
    jobs.repeat("verdicts", async |service| rollouts::judge_next(&service).await);
    jobs.repeat("alerts", async |service| alerts::reconcile(&service).await);
    jobs.repeat("lag", async |service| publish_lag(&service).await);
    jobs.repeat("gates", async |service| alerts::watch_gates(&service).await);
    jobs.repeat("permits", async |service| rollouts::steer::watch_starts(&service).await);
    jobs.repeat("follows", async |service| follows::follow_next(&service).await);
    let dispatcher = webhooks::Dispatcher::new()?;
    jobs.repeat("webhooks", move |service| dispatcher.clone().dispatch(service));
    jobs.periodically("expiry", Duration::from_secs(300), |service| async move {
        expire(&service).await
    });
    jobs.periodically("profiles", Duration::from_secs(300), |service| async move {
        measurements::compact_profiles(&service).await
    });
    jobs.periodically("slow_steps", Duration::from_secs(3600), |service| async move {
        steps::slow_steps(&service).await
    });
    Ok(jobs.set)
}

struct Jobs {
    set: JoinSet<()>,
    service: Service,
}

impl Jobs {
    fn repeat<F>(&mut self, name: &'static str, round: impl Fn(Service) -> F + Send + 'static)
    where
        F: Future<Output = Result<Backlog>> + Send + 'static,
    {
        let service = self.service.clone();
        self.set.spawn(async move {
            let (mut failing, mut beaten) = (false, None::<Instant>);
            loop {
                let started = Instant::now();
                let outcome = finish(name, &service, round(service.clone()), &mut failing).await;
                if !failing && beaten.is_none_or(|at| at.elapsed() > BEAT) {
                    beaten =
                        within(BEAT, service.store.beat(name)).await.ok().map(|()| Instant::now());
                }
                if outcome == Backlog::Empty {
                    // Resting four times as long as a round took keeps a slow job to a fifth of a core.
                    let rest = if failing { Duration::ZERO } else { started.elapsed() * 4 };
                    tokio::time::sleep(rest.min(BEAT).max(service.pace.tick())).await;
                }
            }
        });
    }

    /// Runs a job once a period, on whichever collector asks first.
    fn periodically<F>(&mut self, name: &'static str, period: Duration, job: fn(Service) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let service = self.service.clone();
        self.set.spawn(async move {
            let mut failing = false;
            loop {
                let own = service.clone();
                let round = async move {
                    if own.store.claim_job(name, LONG_DEADLINE.min(period)).await? {
                        let outcome = job(own.clone()).await;
                        own.store
                            .postpone_job(
                                name,
                                if outcome.is_ok() { period } else { Duration::ZERO },
                            )
                            .await?;
                        outcome?;
                        own.store.beat(name).await?;
                    }
                    Ok(Backlog::Empty)
                };
                finish(name, &service, round, &mut failing).await;
                tokio::time::sleep(BEAT).await;
            }
        });
    }
}

/// Runs one round as a task of its own, so that even a panic only fails that round.
async fn finish(
    name: &'static str,
    service: &Service,
    round: impl Future<Output = Result<Backlog>> + Send + 'static,
    failing: &mut bool,
) -> Backlog {
    let started = Instant::now();
    let mut task = JoinSet::new();
    let deadline = if LONG_JOBS.contains(&name) { LONG_DEADLINE } else { ROUND_DEADLINE };
    task.spawn(async move { with_deadline(deadline, round).await });
    let outcome = match task.join_next().await {
        Some(joined) => joined.unwrap_or_else(|panic| Err(panic.into())),
        None => Ok(Backlog::Empty),
    };
    service
        .telemetry
        .job_seconds
        .with_label_values(&[name])
        .inc_by(started.elapsed().as_secs_f64());
    let was_failing = std::mem::replace(failing, outcome.is_err());
    outcome.unwrap_or_else(|error| {
        service.telemetry.job_failures.with_label_values(&[name]).inc();
        if !was_failing {
            tracing::warn!("the {name} job failed, and will keep trying: {error:#}");
        }
        Backlog::Empty
    })
}

async fn roll_and_watch(service: Service, steady: Arc<steps::SteadyHosts>) -> Result<Backlog> {
    let store = &service.store;
    let round = measurements::roll(store, Tier::Reports, |fresh| {
        steps::recent_steps(store, fresh, &steady)
    })
    .await?;
    let busy = round.hosts >= 50 || round.rows >= 1000 || round.has_more;
    Ok(if busy { Backlog::More } else { Backlog::Empty })
}

async fn publish_lag(service: &Service) -> Result<Backlog> {
    service.store.undo_clock_jumps(Utc::now()).await?;
    service.panel.forget_unused();
    for (job, since) in service.store.jobs_waiting_since().await? {
        let seconds = (Utc::now() - since).num_seconds().max(0);
        service.telemetry.job_lag.with_label_values(&[&job]).set(seconds);
    }
    Ok(Backlog::Empty)
}

async fn expire(service: &Service) -> Result<()> {
    let now = Utc::now();
    service.store.retire_hosts_silent_since(now - service.settings.retire_after).await?;
    for partition in service.store.expire(&service.settings.retention, now).await? {
        tracing::info!("dropped the expired partition {partition}");
    }
    Ok(())
}
