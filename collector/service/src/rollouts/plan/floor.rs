//! The least that a patch will cost each host, estimated from the syscall benchmark of one patched test host.
//!
//! The benchmark times a bare syscall or context switch. Real work also pays for colder caches and branch
//! predictors, which the benchmark does not show. So the estimate is a lower bound, called the floor.

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::{cohort_name, median};
use patchwatch_store::{Grain, HostRow, RolloutRow, Span};
use patchwatch_summary::{DAY, HostMetric, Sample, StreamMetric};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::require;
use crate::labels::is_simulated;
use crate::measurements::{Resolution, Samples, Wanted, samples_by_host};
use crate::rollouts::{WATCHED_FOR, explain};
use crate::{Error, Result, Service, patches};

/// The context switch benchmark passes a byte through a pipe, so its time includes two syscalls.
const SYSCALLS_IN_SWITCH: f64 = 2.0;
/// The test host's benchmark results are read at the finest grain that gives at most this many samples.
const MOST_SAMPLES: i64 = 3000;
const FEWEST_SAMPLES: usize = 3;
const MOST_SHORTFALLS: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Floor {
    /// The test host, and the rollout that last patched it.
    pub like: String,
    pub rollout: String,
    /// How much slower the test host's syscall benchmark became. A speed-up counts as zero.
    pub added_ns_per_syscall: f64,
    pub added_ns_per_context_switch: Option<f64>,
    /// The hosts that are still to be patched, with the highest cost first.
    pub hosts: Vec<HostFloor>,
    /// Those that measure no rate of syscalls, and so have no floor.
    pub unmeasured: Vec<String>,
    /// How far the measured costs of earlier rollouts were above the floor from their syscalls, the latest first.
    pub shortfalls: Vec<Shortfall>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct HostFloor {
    pub host: String,
    /// At its median rates of the last day.
    pub added_cores: f64,
    /// From the database's own syscalls if they are counted, and otherwise `added_cores` divided among the requests.
    pub added_us_per_request: Option<f64>,
    /// That as a share of the mean latency of its busiest stream.
    pub latency_pct: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Shortfall {
    pub rollout: String,
    pub cohort: String,
    /// For each request.
    pub floor_us: f64,
    pub measured_us: f64,
}

/// `rollouts` are the fleet's, earliest first.
pub(super) async fn estimate(
    service: &Service,
    (like, simulated): (&str, bool),
    hosts: &[&HostRow],
    rollouts: &[RolloutRow],
) -> Result<Floor> {
    let mut floor = from_canaries(service, like, simulated).await?;
    let now = Utc::now().timestamp_millis();
    for some in hosts.chunks(super::HOSTS_PER_READ) {
        let spans: Vec<_> =
            some.iter().map(|host| (host.id, Span { from: now - DAY, to: now })).collect();
        let mut read = samples_by_host(&service.store, &spans, Grain::Hour).await?;
        for host in some {
            match floor.of_host(host, &read.remove(&host.id).unwrap_or_default()) {
                Some(found) => floor.hosts.push(found),
                None => floor.unmeasured.push(host.name.clone()),
            }
        }
    }
    floor.hosts.sort_by(|a, b| b.added_cores.total_cmp(&a.added_cores));
    for row in rollouts.iter().rev() {
        if floor.shortfalls.len() >= MOST_SHORTFALLS {
            break;
        }
        for why in explain::stored(&service.store, &row.id).await?.explanations {
            floor.shortfalls.extend(why.syscall_cost.map(|cost| Shortfall {
                rollout: row.id.clone(),
                cohort: cohort_name(&why.cohort),
                floor_us: cost.explained_us.max(0.0),
                measured_us: cost.explained_us + cost.unexplained_us,
            }));
        }
    }
    floor.shortfalls.truncate(MOST_SHORTFALLS);
    Ok(floor)
}

/// How much the test host's last patch slowed its syscall benchmark.
async fn from_canaries(service: &Service, like: &str, simulated: bool) -> Result<Floor> {
    let unknown =
        || Error::NotFound(format!("there is no host {like:?}; /api/v1/hosts lists them"));
    let host = service.store.host(like).await?.ok_or_else(unknown)?;
    require(
        is_simulated(&host.labels) == simulated,
        "a simulated host says nothing of a real one; plan both with the label simulated=true, or neither",
    )?;
    let events =
        patches::events_of(&service.store, &[&host], Utc::now() - WATCHED_FOR - TimeDelta::days(1))
            .await?;
    let mut events: Vec<_> = events
        .into_iter()
        .map(|(event, _)| event)
        .filter(|event| event.kind.has_rollout())
        .collect();
    events.sort_by_key(|event| event.time);
    let Some(patch) = events.last().filter(|event| event.kind.applies_patch()) else {
        return Err(Error::invalid(format!(
            "{like} has no recent patch in force; patch it while its agent runs, and ask again"
        )));
    };
    let earlier = events.iter().map(|event| event.time).rfind(|time| *time < patch.time);
    let from = earlier
        .unwrap_or(0)
        .max(patch.time - DAY)
        .max(host.first_seen.timestamp_millis().min(patch.time));
    let span = Span { from, to: Utc::now().timestamp_millis().min(patch.time + DAY) };
    let resolution = Resolution::finest(
        &service.settings.retention,
        Wanted::Samples,
        (from, host.interval_ms.into()),
        |one| one.points(1, span) <= MOST_SAMPLES,
    );
    let read = samples_by_host(&service.store, &[(host.id, span)], resolution.grain)
        .await?
        .remove(&host.id);
    let (before, after) =
        Samples::new(read.unwrap_or_default(), resolution.width_ms).split(patch.time);
    let rise = |canary: HostMetric| {
        let usual = |samples: &[Sample]| {
            let readings: Vec<_> =
                samples.iter().filter_map(|sample| sample.host(canary)).collect();
            (readings.len() >= FEWEST_SAMPLES).then(|| median(readings)).flatten()
        };
        Some((usual(&after)? - usual(&before)?).max(0.0))
    };
    let Some(syscall) = rise(HostMetric::CanarySyscall) else {
        return Err(Error::invalid(format!(
            "{like} has too few syscall benchmarks before or after its patch; run its agent without \
             --no-canaries for some minutes on each side"
        )));
    };
    let switch = rise(HostMetric::CanaryContextSwitch)
        .map(|rise| (rise - SYSCALLS_IN_SWITCH * syscall).max(0.0));
    Ok(Floor {
        like: host.name,
        rollout: patch.rollout.clone(),
        added_ns_per_syscall: syscall,
        added_ns_per_context_switch: switch,
        ..Floor::default()
    })
}

impl Floor {
    fn of_host(&self, host: &HostRow, samples: &[Sample]) -> Option<HostFloor> {
        let usual = |read: &dyn Fn(&Sample) -> Option<f64>| median(samples.iter().filter_map(read));
        let switches = usual(&|sample| sample.host(HostMetric::ContextSwitches))
            .zip(self.added_ns_per_context_switch);
        let added_ns = usual(&|sample| sample.host(HostMetric::Syscalls))?
            * self.added_ns_per_syscall
            + switches.map_or(0.0, |(rate, each)| rate * each);
        // Other programs' syscalls use the host's CPU, but do not delay the database's requests.
        let own_ns = usual(&databases_syscalls).map(|each| each * self.added_ns_per_syscall);
        let share_ns = usual(&Sample::load).filter(|load| *load > 0.0).map(|load| added_ns / load);
        let added_us_per_request = own_ns.or(share_ns).map(|ns| ns / 1e3);
        let latency_us =
            usual(&|sample| sample.stream(busiest(sample)?, StreamMetric::LatencyMean))
                .filter(|latency| *latency > 0.0);
        Some(HostFloor {
            host: host.name.clone(),
            added_cores: added_ns / 1e9,
            added_us_per_request,
            latency_pct: added_us_per_request
                .zip(latency_us)
                .map(|(added, latency)| 100.0 * added / latency),
        })
    }
}

/// The database's syscalls per request, if the busiest stream is from a watched database.
fn databases_syscalls(sample: &Sample) -> Option<f64> {
    let at = busiest(sample).filter(|at| sample.streams()[*at].is_server())?;
    sample.stream(at, StreamMetric::SyscallsPerRequest)
}

/// The index of the host's own busiest stream of real traffic.
fn busiest(sample: &Sample) -> Option<usize> {
    let own = sample.streams().iter().enumerate().filter(|(_, key)| key.is_own_traffic());
    let rates = own.filter_map(|(at, _)| Some((at, sample.stream(at, StreamMetric::Throughput)?)));
    Some(rates.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
}
