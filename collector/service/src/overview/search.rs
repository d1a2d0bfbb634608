//! Finding hosts, and ranking them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use patchwatch_analysis::{PartKind, label};
use patchwatch_proto::MitigationState;
use patchwatch_store::{HostFilter, HostId, HostRow, Span};
use patchwatch_summary::{HostMetric, MINUTE, Sample, StreamMetric};

use crate::error::require;
use crate::fleet::{self, HostState, HostStatus};
use crate::labels::is_simulated;
use crate::page::PageWindow;
use crate::rollouts::Judgement;
use crate::{Result, Service, labels};

/// An empty text matches every host.
pub struct HostSearch<'a> {
    pub labels: &'a [String],
    /// Part of a name, in any case.
    pub name: &'a str,
    pub state: &'a str,
    pub kernel: &'a str,
    pub role: &'a str,
    pub flaw: &'a str,
    /// One of [`Self::EXPOSURES`], to `flaw` or else to any. With only a flaw, wholly or partly exposed.
    pub exposure: &'a str,
    /// One of [`Self::RANKS`], highest first. By default they are by name.
    pub rank: &'a str,
    pub page: Option<usize>,
}

/// One page of hosts.
pub struct HostTable {
    pub listed: Vec<(HostStatus, Vitals)>,
    pub window: PageWindow,
    /// Of all pages.
    pub simulated: usize,
    pub offered: Offered,
}

/// The values that a filter could take.
#[derive(Default)]
pub struct Offered {
    /// Each label's first values.
    pub labels: BTreeMap<String, BTreeSet<String>>,
    pub kernels: Vec<String>,
    pub flaws: BTreeSet<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Vitals {
    /// Over the last quarter of an hour.
    pub latency_us: Option<f64>,
    pub cpu_pct: Option<f64>,
    /// In the verdict of its latest rollout, if it is among the hosts that were judged.
    pub change_pct: Option<f64>,
}

const HOSTS_PER_PAGE: usize = 50;
const VALUES_OFFERED: usize = 30;
/// Long enough that a host which reports seldom has had a rollup.
const RECENT: i64 = 30 * MINUTE;

impl HostSearch<'_> {
    pub const EXPOSURES: [&'static str; 4] = ["vulnerable", "partial", "unknown", "unreported"];
    pub const RANKS: [&'static str; 3] = ["latency", "cpu", "change"];

    fn wants(&self, texts: &BTreeMap<String, String>) -> bool {
        let is_wanted = |text: &String| match (MitigationState::of(text), self.exposure) {
            (MitigationState::Vulnerable, "" | "vulnerable")
            | (MitigationState::Partial, "" | "partial") => true,
            (state, exposure) => state == MitigationState::Unknown && exposure == "unknown",
        };
        match (self.flaw, self.exposure) {
            (_, "unreported") => texts.is_empty(),
            ("", _) => texts.values().any(is_wanted),
            (flaw, _) => texts.get(flaw).is_some_and(is_wanted),
        }
    }
}

pub async fn search(service: &Service, search: HostSearch<'_>) -> Result<HostTable> {
    table(service, service.store.hosts(&HostFilter::default()).await?, &search).await
}

/// Those of all pages, by name.
pub async fn all_found(service: &Service, search: HostSearch<'_>) -> Result<Vec<HostStatus>> {
    let (rows, _) =
        found(service, service.store.hosts(&HostFilter::default()).await?, &search).await?;
    fleet::describe(service, rows).await
}

async fn found(
    service: &Service,
    mut rows: Vec<HostRow>,
    search: &HostSearch<'_>,
) -> Result<(Vec<HostRow>, Offered)> {
    for (name, value, known) in [
        ("exposure", search.exposure, &HostSearch::EXPOSURES[..]),
        ("rank", search.rank, &HostSearch::RANKS),
    ] {
        require(
            value.is_empty() || known.contains(&value),
            format!("{name} is {value:?}; give one of {}", known.join(", ")),
        )?;
    }
    let (store, selector) = (&service.store, labels::parse(search.labels)?);
    let in_service = Vec::from_iter(rows.iter().filter(|host| !host.retired).map(|host| host.id));
    let (kernels, flaws) =
        (store.kernels(&in_service).await?, store.mitigation_texts(&in_service).await?);
    let offered = Offered {
        labels: offered_labels(&rows),
        kernels: kernels.iter().map(|(kernel, _)| kernel.clone()).collect(),
        flaws: flaws.iter().flat_map(|(texts, _)| texts.keys().cloned()).collect(),
    };
    let running: BTreeSet<_> = kernels
        .iter()
        .filter(|(kernel, _)| kernel == search.kernel)
        .flat_map(|(_, hosts)| hosts)
        .collect();
    let exposed: BTreeSet<_> = flaws
        .iter()
        .filter(|(texts, _)| search.wants(texts))
        .flat_map(|(_, hosts)| hosts)
        .collect();
    let part = search.name.trim().to_lowercase();
    rows.retain(|host| {
        labels::matches(&host.labels, &selector)
            && host.name.to_lowercase().contains(&part)
            && (search.state.is_empty() || search.state == HostState::of(host).to_string())
            && (search.role.is_empty()
                || host.labels.get(label::ROLE).is_some_and(|role| role == search.role))
            && (search.kernel.is_empty() || running.contains(&host.id))
            && (search.flaw.is_empty() && search.exposure.is_empty() || exposed.contains(&host.id))
    });
    Ok((rows, offered))
}

/// Real hosts come first.
pub(super) async fn table(
    service: &Service,
    rows: Vec<HostRow>,
    search: &HostSearch<'_>,
) -> Result<HostTable> {
    let (mut rows, offered) = found(service, rows, search).await?;
    rows.sort_by_key(|host| is_simulated(&host.labels));
    let window = PageWindow::new(search.page, HOSTS_PER_PAGE, rows.len());
    let vitals =
        vitals(service, if search.rank.is_empty() { &rows[window.range()] } else { &rows }).await?;
    let of = |host: &HostRow| vitals.get(&host.id).copied().unwrap_or_default();
    let figure = |host: &HostRow| match search.rank {
        "latency" => of(host).latency_us,
        "cpu" => of(host).cpu_pct,
        "change" => of(host).change_pct,
        _ => None,
    };
    rows.sort_by(|a, b| figure(b).unwrap_or(f64::MIN).total_cmp(&figure(a).unwrap_or(f64::MIN)));
    rows.sort_by_key(|host| is_simulated(&host.labels));
    let listed = &rows[window.range()];
    Ok(HostTable {
        listed: fleet::describe(service, listed.to_vec())
            .await?
            .into_iter()
            .zip(listed.iter().map(of))
            .collect(),
        window,
        simulated: rows.iter().filter(|host| is_simulated(&host.labels)).count(),
        offered,
    })
}

pub(super) fn offered_labels<'a>(
    hosts: impl IntoIterator<Item = &'a HostRow>,
) -> BTreeMap<String, BTreeSet<String>> {
    let mut offered = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, value) in hosts.into_iter().flat_map(|host| &host.labels) {
        let values = offered.entry(name.as_str()).or_default();
        values.extend((values.len() < VALUES_OFFERED).then_some(value));
    }
    offered
        .into_iter()
        .map(|(name, values)| (name.into(), values.into_iter().cloned().collect()))
        .collect()
}

async fn vitals(service: &Service, hosts: &[HostRow]) -> Result<BTreeMap<HostId, Vitals>> {
    let (store, now) = (&service.store, Utc::now());
    let ids: BTreeMap<_, _> = hosts.iter().map(|host| (host.name.as_str(), host.id)).collect();
    let mut reporters =
        BTreeSet::from_iter(store.observers(&Vec::from_iter(ids.keys().copied())).await?);
    reporters.extend(ids.values());
    // For each host, a weighted sum and its weight.
    let (mut latency, mut cpu) =
        (BTreeMap::<_, (f64, f64)>::new(), BTreeMap::<_, (f64, f64)>::new());
    let add = |sums: &mut BTreeMap<_, (f64, f64)>, host: HostId, reading: Option<(f64, f64)>| {
        if let Some((value, weight)) = reading.filter(|(_, weight)| *weight > 0.0) {
            let (sum, weights) = sums.entry(host).or_default();
            (*sum, *weights) = (*sum + value * weight, *weights + weight);
        }
    };
    let visit = |host, sample: Sample| {
        add(&mut cpu, host, sample.host(HostMetric::CpuBusy).zip(Some(sample.millis.into())));
        for (at, key) in sample.streams().iter().enumerate() {
            let Some(&subject) = key.about().map_or(Some(&host), |name| ids.get(name)) else {
                continue;
            };
            add(
                &mut latency,
                subject,
                sample
                    .stream(at, StreamMetric::LatencyMean)
                    .zip(sample.stream(at, StreamMetric::Throughput)),
            );
        }
    };
    let span = Span { from: now.timestamp_millis() - RECENT, to: now.timestamp_millis() };
    store.read_rolled_minutes(&Vec::from_iter(reporters), span, visit).await?;

    let mut changes = BTreeMap::new();
    for rollout in store.watched_rollouts().await?.iter().filter(|row| row.dismissed.is_none()) {
        let in_force = Judgement::of(rollout).impacts.into_iter().filter(|one| one.ended.is_none());
        let parts =
            in_force.flat_map(|impact| impact.breakdown).filter(|part| part.kind == PartKind::Host);
        for (host, pct) in
            BTreeMap::from_iter(parts.filter_map(|part| Some((part.name, part.change_pct?))))
        {
            let total = changes.entry(host).or_insert(0.0);
            *total = crate::rollouts::compound(*total, pct);
        }
    }
    let of = |host: &HostRow| {
        let [latency_us, cpu_pct] =
            [&latency, &cpu].map(|sums| sums.get(&host.id).map(|(sum, weight)| sum / weight));
        (host.id, Vitals { latency_us, cpu_pct, change_pct: changes.get(&host.name).copied() })
    };
    Ok(hosts.iter().map(of).collect())
}
