//! The collector's background work, and how often each part runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use patchwatch_store::Tier;
use tokio::task::JoinSet;

use crate::context::Context;
use crate::{alerts, patches, rollup, verdicts, watch, webhooks};

/// What a job says after one round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Round {
    /// More work waits.
    Again,
    Done,
}

/// Starts every job. Each does its work in transactions, so dropping the set loses nothing.
pub(crate) fn start(context: &Context) -> anyhow::Result<JoinSet<()>> {
    let mut jobs = Jobs { set: JoinSet::new(), context: context.clone() };
    jobs.repeat("patch_events", async |context| patches::examine(&context.store).await);
    let calm = Arc::default();
    jobs.repeat("minutes", move |context| roll_and_watch(context, Arc::clone(&calm)));
    jobs.repeat("hours", async |context| {
        let rolled = rollup::roll(&context.store, Tier::Minutes).await?;
        Ok(if rolled.is_empty() { Round::Done } else { Round::Again })
    });
    jobs.repeat("verdicts", async |context| verdicts::judge_next(&context).await);
    jobs.repeat("alerts", async |context| alerts::reconcile(&context).await);
    let courier = webhooks::Courier::new()?;
    jobs.repeat("webhooks", move |context| courier.clone().dispatch(context));
    jobs.take_turns(
        "expiry",
        Duration::from_secs(300),
        |context| async move { expire(&context).await },
    );
    jobs.take_turns("slow_steps", Duration::from_secs(3600), |context| async move {
        watch::slow_steps(&context).await
    });
    Ok(jobs.set)
}

struct Jobs {
    set: JoinSet<()>,
    context: Context,
}

impl Jobs {
    fn repeat<F>(&mut self, name: &'static str, round: impl Fn(Context) -> F + Send + 'static)
    where
        F: Future<Output = anyhow::Result<Round>> + Send + 'static,
    {
        let context = self.context.clone();
        self.set.spawn(async move {
            let mut failing = false;
            loop {
                let started = Instant::now();
                let outcome = finish(name, &context, round(context.clone()), &mut failing).await;
                if outcome == Round::Done {
                    // A job that is slow even when it has caught up takes a fifth of the time.
                    let rest = if failing { Duration::ZERO } else { started.elapsed() * 4 };
                    tokio::time::sleep(rest.min(Duration::from_secs(30)).max(context.pace.tick()))
                        .await;
                }
            }
        });
    }

    /// Runs a job once a period, on whichever collector asks first.
    fn take_turns<F>(&mut self, name: &'static str, period: Duration, job: fn(Context) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let context = self.context.clone();
        self.set.spawn(async move {
            let mut failing = false;
            loop {
                let own = context.clone();
                let round = async move {
                    if own.store.take_turn(name, period).await? {
                        job(own).await?;
                    }
                    Ok(Round::Done)
                };
                finish(name, &context, round, &mut failing).await;
                tokio::time::sleep(Duration::from_secs(30)).await;
            }
        });
    }
}

/// Runs one round as a task of its own, so that even a panic only fails that round.
async fn finish(
    name: &'static str,
    context: &Context,
    round: impl Future<Output = anyhow::Result<Round>> + Send + 'static,
    failing: &mut bool,
) -> Round {
    let started = Instant::now();
    let mut task = JoinSet::new();
    task.spawn(round);
    let outcome = match task.join_next().await {
        Some(joined) => joined.unwrap_or_else(|panic| Err(panic.into())),
        None => Ok(Round::Done),
    };
    context.metrics.job_seconds.with_label_values(&[name]).inc_by(started.elapsed().as_secs_f64());
    let was_failing = std::mem::replace(failing, outcome.is_err());
    outcome.unwrap_or_else(|error| {
        context.metrics.job_failures.with_label_values(&[name]).inc();
        if !was_failing {
            tracing::warn!("the {name} job failed, and will keep trying: {error:#}");
        }
        Round::Done
    })
}

async fn roll_and_watch(context: Context, calm: Arc<watch::Calm>) -> anyhow::Result<Round> {
    let rolled = rollup::roll(&context.store, Tier::Reports).await?;
    let reports: usize = rolled.iter().map(|host| host.samples.len()).sum();
    let busy = rolled.len() >= 50 || reports >= 1000 || rolled.iter().any(|host| host.has_more);
    watch::recent_steps(&context.store, rolled, &calm).await?;
    Ok(if busy { Round::Again } else { Round::Done })
}

async fn expire(context: &Context) -> anyhow::Result<()> {
    let now = Utc::now();
    context.store.retire_hosts_silent_since(now - context.settings.retire_after).await?;
    for partition in context.store.expire(&context.settings.retention, now).await? {
        tracing::info!("dropped the expired partition {partition}");
    }
    Ok(())
}
