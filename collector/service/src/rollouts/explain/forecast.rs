//! Forecasts each unpatched host's peak CPU once it is patched, and how many more hosts each instance type will need.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::words::{count, some_of};
use patchwatch_analysis::{CostModel, DailyPeak, Unlike, Usage, Verdict, label, mean};
use patchwatch_proto::{Host, MitigationState};
use patchwatch_store::{BusiestHour, HostRow, Labels};
use patchwatch_summary::HostMetric;

use super::study::{Patched, Study, facts, usual};
use super::{
    CORE_LIMIT_PCT, CPU_LIMIT_PCT, Capacity, Forecast, HostForecast, NoForecast, Peak, Promotion,
};
use crate::Result;
use crate::service::Service;

/// One patch can have different costs on hosts that differ in any of these facts.
const HARDWARE: [&str; 5] = ["cpu_model", "virtualization", "pcid", "invpcid", "smt"];
const DAYS_READ: u32 = 7;
const HOSTS_PER_READ: usize = 250;
/// A host's forecast for a switchover considers at most this many members of its cluster that have another role.
const MOST_MATES: usize = 4;
pub(in crate::rollouts) const HOURS_PER_MONTH: f64 = 730.0;
/// A stored forecast names this many hosts in each list.
const HOSTS_KEPT: usize = 200;

/// What must match for one host's cost to predict another's: hardware facts, and the mitigations before the patch.
type Likeness = (Vec<Option<String>>, Option<bool>, Vec<String>);

/// For the whole host, and for its hottest core.
type Models = (CostModel, Option<CostModel>);

impl HostForecast {
    /// For the whole host and its hottest core, after a switchover if that would make it busier.
    pub fn peaks(&self) -> (Peak, Option<Peak>) {
        let promoted = self.if_promoted.as_ref();
        let cores = promoted.and_then(|one| one.hottest_core).into_iter().chain(self.hottest_core);
        let hottest = cores.max_by(|a, b| a.forecast_pct.total_cmp(&b.forecast_pct));
        (promoted.map_or(self.cpu, |one| one.cpu), hottest)
    }

    /// How many points of CPU are left under the nearer limit, at the bad end of the forecast.
    pub fn headroom_pct(&self) -> f64 {
        let (cpu, core) = self.peaks();
        let on_core = core.map_or(f64::MAX, |core| CORE_LIMIT_PCT - core.interval_pct[1]);
        on_core.min(CPU_LIMIT_PCT - cpu.interval_pct[1])
    }
}

impl Forecast {
    /// Adds a cohort's unpatched hosts. `separator` is a label on which the cost is known to depend.
    pub(super) async fn add(
        &mut self,
        service: &Service,
        study: &Study<'_>,
        separator: Option<&str>,
    ) -> Result<()> {
        let mut peers = BTreeMap::<_, Vec<_>>::new();
        for host in &study.patched {
            peers
                .entry(likeness(host.facts(), host.was.as_ref(), separator))
                .or_default()
                .push(host);
        }
        let fit = |hosts: &[_]| {
            Some((
                model(study, hosts, HostMetric::CpuBusy)?,
                model(study, hosts, HostMetric::CpuHottestCore),
            ))
        };
        let models: BTreeMap<_, _> =
            peers.iter().filter_map(|(like, hosts)| Some((like, fit(hosts)?))).collect();

        let (now, first) = (Utc::now(), self.hosts.len());
        let waiting = study.hosts.iter().filter(|(host, since)| since.is_none() && !host.retired);
        let mut refused = BTreeMap::<_, Vec<_>>::new();
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        for (host, _) in study.hosts.iter().filter(|(host, _)| !host.retired) {
            if let Some(cluster) = label::cluster_of(&host.labels) {
                clusters.entry(cluster.as_str()).or_default().push(*host);
            }
        }
        let mates = |host: &HostRow| -> Vec<&HostRow> {
            let members = label::cluster_of(&host.labels)
                .and_then(|name| clusters.get(name.as_str()))
                .into_iter()
                .flatten()
                .copied();
            members
                .filter(|mate| mate.labels.get(label::ROLE) != host.labels.get(label::ROLE))
                .take(MOST_MATES)
                .collect()
        };
        for some in waiting.map(|(host, _)| *host).collect::<Vec<_>>().chunks(HOSTS_PER_READ) {
            let ids: Vec<_> = some.iter().map(|host| host.id).collect();
            let descriptions = service.store.descriptions(&ids).await?;
            let all = some.iter().flat_map(|host| mates(host)).map(|mate| mate.id).chain(ids);
            let hours = service
                .store
                .busiest_hours(
                    &Vec::from_iter(all.collect::<std::collections::BTreeSet<_>>()),
                    now,
                    DAYS_READ,
                )
                .await?;
            for (host, (description, _)) in some.iter().zip(&descriptions) {
                let like = likeness(facts(host, description), Some(description), separator);

                let outcome = match models.get(&like) {
                    _ if crate::fleet::is_silent(host, now) => Err("they are silent"),
                    _ if now - host.first_seen < TimeDelta::days(1) => Err(NO_PEAK),
                    Some(models) => with_promotion(host, &mates(host), models, &hours),
                    None if models.is_empty() => Err(
                        "it takes two like hosts with CPU measured before and after their patch",
                    ),
                    None => Err(
                        "no two patched hosts share their CPU, virtualization, protection and the label that the cost depends on",
                    ),
                };
                match outcome {
                    Ok(forecast) => self.hosts.push(forecast),
                    Err(reason) => refused.entry(reason).or_default().push(host.name.clone()),
                }
            }
        }
        self.capacity.extend(capacity(service, study, &self.hosts[first..]));
        self.refused.extend(refused.into_iter().map(|(reason, hosts)| NoForecast {
            instance_type: study.impact.instance_type.clone(),
            hosts,
            reason: reason.into(),
        }));
        Ok(())
    }

    /// Puts the hosts in order, and says it all in words.
    pub(super) fn conclude(&mut self) {
        (self.cpu_limit_pct, self.core_limit_pct) = (CPU_LIMIT_PCT, CORE_LIMIT_PCT);
        self.hosts.sort_by(|a, b| b.headroom_pct().total_cmp(&a.headroom_pct()));
        self.hosts.sort_by_key(|host| host.out_of_headroom);
        let (safe, short) =
            self.hosts.split_at(self.hosts.partition_point(|host| !host.out_of_headroom));
        let limits =
            format!("{CPU_LIMIT_PCT}% CPU, or {CORE_LIMIT_PCT}% on one core, at their daily peak");
        let all = count(self.hosts.len(), "host");
        if !short.is_empty() {
            let names: Vec<_> = short.iter().rev().map(|host| &host.host).collect();
            self.text.push(format!(
                "Of {all} forecast, {} would be past {limits}: {}.",
                short.len(),
                some_of(&names)
            ));
        } else if !safe.is_empty() {
            self.text.push(format!("Of {all} forecast, none would be past {limits}."));
        }
        let promotable =
            self.hosts.iter().filter_map(|host| Some((host, host.if_promoted.as_ref()?)));
        if let Some((host, worst)) =
            promotable.clone().max_by(|a, b| a.1.cpu.forecast_pct.total_cmp(&b.1.cpu.forecast_pct))
        {
            self.text.push(format!("That allows for a switchover to {}. The busiest, {}, would peak at {:.0}% CPU as {}.", count(promotable.count(), "host"), host.host, worst.cpu.forecast_pct, worst.role));
        }
        if self.hosts.iter().any(|host| host.if_promoted.is_some()) {
            self.text.push("`patchwatch plan` gives an order that takes one node of a cluster at a time, replicas first.".into());
        } else if !safe.is_empty() {
            let names: Vec<_> = safe.iter().map(|host| &host.host).collect();
            self.text.push(format!("Patch first, most headroom first: {}.", some_of(&names)));
        }
        self.text.extend(self.capacity.iter().filter_map(Capacity::sentence));
        self.text.extend(self.refused.iter().map(|NoForecast { instance_type, hosts, reason }| {
            format!(
                "No forecast for {} of {}: {reason}.",
                count(hosts.len(), "host"),
                type_name(instance_type)
            )
        }));
    }

    /// Keeps the hosts with the least headroom, so that what is stored does not grow with the fleet.
    pub(crate) fn abridge(&mut self) {
        self.omitted_hosts = self.hosts.len().saturating_sub(HOSTS_KEPT);
        self.hosts.drain(..self.omitted_hosts);
        self.refused.iter_mut().for_each(|refusal| refusal.hosts.truncate(HOSTS_KEPT));
    }
}

const NO_PEAK: &str = "their daily peak takes a day of history";

fn likeness(facts: Labels, unpatched: Option<&Host>, separator: Option<&str>) -> Likeness {
    let facts = HARDWARE.into_iter().chain(separator).map(|name| facts.get(name).cloned());
    let print = unpatched.and_then(|host| host.fingerprint.as_ref());
    let mut flaws = print.map(|print| print.mitigation_states()).unwrap_or_default();
    flaws.retain(|_, flaw| {
        matches!(flaw.state, MitigationState::Mitigated | MitigationState::Partial)
    });
    (facts.collect(), print.and_then(|print| print.pti), flaws.into_keys().collect())
}

fn model(study: &Study, hosts: &[&Patched], metric: HostMetric) -> Option<CostModel> {
    let impact = study.impact_on(metric)?;
    let change = |host: &&Patched| {
        let (busy_pct, syscalls_per_second) =
            (usual(&host.before, metric)?, usual(&host.before, HostMetric::Syscalls));
        Some((Usage { busy_pct, syscalls_per_second }, host.part_in(impact)?.change_pct?))
    };
    let [low, high] = impact.interval_pct?;
    CostModel::fit(&hosts.iter().filter_map(change).collect::<Vec<_>>(), (high - low) / 2.0)
}

/// A host's own forecast, and that for the busiest of its `mates`, whose role it may take over.
fn with_promotion(
    host: &HostRow,
    mates: &[&HostRow],
    models: &Models,
    hours: &[BusiestHour],
) -> Result<HostForecast, &'static str> {
    let days = |host: &HostRow| Vec::from_iter(hours.iter().filter(|hour| hour.host_id == host.id));
    let level =
        |host: &HostRow| mean(days(host).iter().map(|hour| hour.cpu_pct.into())).unwrap_or(0.0);
    let mut own = forecast(host, models, &days(host))?;
    if let Some(mate) = mates
        .iter()
        .max_by(|a, b| level(a).total_cmp(&level(b)))
        .filter(|mate| level(mate) > level(host))
    {
        let HostForecast { cpu, hottest_core, out_of_headroom, .. } =
            forecast(mate, models, &days(mate))
                .map_err(|_| "a switchover would give them a load unlike any patched host's")?;
        let role = mate.labels.get(label::ROLE).map_or(label::NO_ROLE, String::as_str).to_owned();
        own.if_promoted = Some(Promotion { role, cpu, hottest_core });
        own.out_of_headroom |= out_of_headroom;
    }
    Ok(own)
}

fn forecast(
    host: &HostRow,
    (whole, core): &Models,
    days: &[&BusiestHour],
) -> Result<HostForecast, &'static str> {
    let peak = |model: &CostModel, read: fn(&BusiestHour) -> Option<f32>| {
        let usage = |hour: &&BusiestHour| {
            Some(Usage {
                busy_pct: read(hour)?.into(),
                syscalls_per_second: hour.syscalls_per_second.map(f64::from),
            })
        };
        let peak =
            DailyPeak::of(&days.iter().filter_map(usage).collect::<Vec<_>>()).ok_or(NO_PEAK)?;
        let [low, forecast_pct, high] = model.forecast(peak).map_err(|unlike| match unlike {
            Unlike::Workload => {
                "their syscalls for each second of CPU are unlike any patched host's"
            }
            Unlike::Load => "the patched hosts run at under a fifth of their peak",
        })?;
        Ok::<_, &str>(Peak {
            now_pct: peak.usage.busy_pct,
            forecast_pct,
            interval_pct: [low, high],
        })
    };
    let cpu = peak(whole, |hour| Some(hour.cpu_pct))?;
    // If the patched hosts cannot predict the hottest core, scale it by the same factor as the whole host.
    let scaled = || {
        let now_pct =
            f64::from(days.iter().filter_map(|hour| hour.hottest_core_pct).reduce(f32::max)?);
        let scale = |busy_pct: f64| now_pct * busy_pct / cpu.now_pct;
        (cpu.now_pct > 0.0).then(|| Peak {
            now_pct,
            forecast_pct: scale(cpu.forecast_pct),
            interval_pct: cpu.interval_pct.map(scale),
        })
    };
    let hottest_core = core
        .as_ref()
        .and_then(|model| peak(model, |hour| hour.hottest_core_pct).ok())
        .or_else(scaled);
    let out_of_headroom = cpu.forecast_pct > CPU_LIMIT_PCT
        || hottest_core.is_some_and(|core| core.forecast_pct > CORE_LIMIT_PCT);
    Ok(HostForecast {
        host: host.name.clone(),
        instance_type: host.instance_type.clone(),
        cpu,
        hottest_core,
        if_promoted: None,
        out_of_headroom,
    })
}

/// How many more hosts the instance type needs. The patched hosts that were studied represent all
/// patched hosts, and the `forecasts` represent all unpatched ones.
fn capacity(service: &Service, study: &Study, forecasts: &[HostForecast]) -> Option<Capacity> {
    let cpu = study.impact_on(HostMetric::CpuBusy)?;
    let in_service = || study.hosts.iter().filter(|(host, _)| !host.retired);
    let (hosts, patched) =
        (in_service().count(), in_service().filter(|(_, since)| since.is_some()).count());
    let demand = |count: usize, peaks: Vec<f64>| match count {
        0 => Some(0.0),
        _ => mean(peaks).map(|peak| count as f64 * peak),
    };
    let measured = study.patched.iter().filter_map(|host| Some(host.peak(HostMetric::CpuBusy)?.1));
    let forecast = forecasts.iter().map(|host| host.cpu.forecast_pct);
    let demand =
        demand(patched, measured.collect())? + demand(hosts - patched, forecast.collect())?;
    let (cpu_change_pct, uses_more_cpu) = (cpu.change_pct?, cpu.verdict == Verdict::Regression);
    let extra_hosts = (demand / CPU_LIMIT_PCT - hosts as f64).ceil() as u32;
    let instance_type = study.impact.instance_type.clone();
    let price_per_hour =
        instance_type.as_ref().and_then(|kind| service.settings.prices.get(kind)).copied();
    Some(Capacity {
        instance_type,
        hosts,
        cpu_change_pct,
        extra_hosts,
        extra_hosts_to_restore: if uses_more_cpu {
            (hosts as f64 * cpu_change_pct / 100.0).ceil() as u32
        } else {
            0
        },
        price_per_hour,
        extra_cost_per_month: price_per_hour
            .map(|price| price * HOURS_PER_MONTH * f64::from(extra_hosts)),
    })
}

impl Capacity {
    /// The monthly price of this many hosts.
    pub fn price_of(&self, hosts: u32) -> Option<f64> {
        self.price_per_hour.map(|price| price * HOURS_PER_MONTH * f64::from(hosts))
    }

    fn sentence(&self) -> Option<String> {
        let need = |(count, aim): (u32, String)| {
            let cost = self.price_of(count);
            let cost = cost.map(|cost| format!(" ({cost:.0} a month)")).unwrap_or_default();
            (count > 0).then(|| format!("{count} more{cost} to {aim}"))
        };
        let needs = [
            (self.extra_hosts, format!("stay under {CPU_LIMIT_PCT}%")),
            (self.extra_hosts_to_restore, "get its headroom back".into()),
        ];
        let needs: Vec<_> = needs.into_iter().filter_map(need).collect();
        let (name, hosts) = (type_name(&self.instance_type), count(self.hosts, "host"));
        (!needs.is_empty()).then(|| {
            format!(
                "{name} ({hosts}) uses {:+.0}% CPU for the same work, and needs {}.",
                self.cpu_change_pct,
                needs.join(", or ")
            )
        })
    }
}

fn type_name(instance_type: &Option<String>) -> &str {
    instance_type.as_deref().unwrap_or("no known type")
}
