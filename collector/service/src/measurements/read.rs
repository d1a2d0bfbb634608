//! Reading hosts' measurements over a range, from the finest tier that is whole and affordable.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use patchwatch_store::{Grain, HostId, HostRow, Span, Tier, time_of};
use patchwatch_summary::{HOUR, MINUTE, Total};
use serde::Serialize;
use tokio::sync::SemaphorePermit;
use utoipa::ToSchema;

use super::query::{RangeQuery, Whose};
use super::resolution::{Resolution, Wanted};
use crate::error::require;
use crate::page::Page;
use crate::{Error, Result, Service, fleet};

/// A page of figures, with the range that they cover.
#[derive(Serialize, ToSchema)]
pub struct Measured<T> {
    items: Vec<T>,
    next: Option<String>,
    /// The range asked for, widened to whole minutes or hours when rollups answer.
    from: DateTime<Utc>,
    to: DateTime<Utc>,
}

/// Whose measurements to read.
pub(crate) enum Subject {
    /// With the hosts that record streams about it.
    Host(HostRow, Vec<HostId>),
    InstanceType(String, Vec<HostRow>),
    /// Part of an instance type.
    Hosts(Vec<HostRow>),
}

/// One read of a subject.
pub(crate) struct RangeRead<'a> {
    service: &'a Service,
    pub(crate) subject: Subject,
    pub(crate) tier: Tier,
    pub(crate) span: Span,
    pub(crate) interval_ms: i64,
    /// How much time the longest of the visited measurements covers.
    pub(crate) row_ms: i64,
    stream: Option<&'a str>,
    _turn: SemaphorePermit<'a>,
}

const MOST_REPORTS: i64 = 8000;
const MOST_MINUTES: i64 = 20_000;
const MOST_HOURS: i64 = 500_000;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

impl Subject {
    /// `filters` narrow an instance type's hosts by label.
    pub(crate) async fn find(
        service: &Service,
        whose: Whose<'_>,
        filters: &[String],
    ) -> Result<Self> {
        Ok(match whose {
            Whose::Host(name) => Self::Host(
                fleet::find(service, name).await?,
                service.store.observers(&[name]).await?,
            ),
            Whose::InstanceType(name) => match fleet::members(service, name, filters).await? {
                (hosts, true) => Self::InstanceType(name.into(), hosts),
                (hosts, false) => Self::Hosts(hosts),
            },
        })
    }

    pub(crate) fn hosts(&self) -> &[HostRow] {
        match self {
            Self::Host(host, _) => std::slice::from_ref(host),
            Self::InstanceType(_, hosts) | Self::Hosts(hosts) => hosts,
        }
    }

    pub(crate) fn ids(&self) -> Vec<HostId> {
        self.hosts().iter().map(|host| host.id).collect()
    }
}

impl<'a> RangeRead<'a> {
    pub(crate) async fn plan(
        service: &'a Service,
        subject: Subject,
        query: &'a RangeQuery,
    ) -> Result<Self> {
        let read = Self::over(service, subject, query.span()?).await?;
        Ok(Self { stream: query.stream.as_deref(), ..read })
    }

    pub(crate) async fn over(service: &'a Service, subject: Subject, span: Span) -> Result<Self> {
        let (now, hosts) = (Utc::now(), subject.hosts());
        // Only the part of the range in which there can be data decides the tier.
        let born =
            hosts.iter().map(|host| host.first_seen.timestamp_millis()).min().unwrap_or(span.to);
        let filled = Span { from: span.from.max(born), to: span.to.min(now.timestamp_millis()) };
        let interval_ms =
            hosts.iter().map(|host| i64::from(host.interval_ms)).min().unwrap_or(MINUTE);
        let affordable = |one: Resolution| match one.grain {
            Grain::Report => one.points(hosts.len(), filled) <= MOST_REPORTS,
            Grain::Minute => {
                one.points(hosts.len(), filled) <= MOST_MINUTES || filled.length() <= 2 * HOUR
            }
            // A whole instance type's hours are kept merged.
            _ => {
                one.points(hosts.len(), filled) <= MOST_HOURS
                    || matches!(subject, Subject::InstanceType(..))
            }
        };
        let resolution = Resolution::finest(
            &service.settings.retention,
            Wanted::Totals,
            (filled.from, interval_ms),
            affordable,
        );
        require(
            affordable(resolution),
            format!(
                "that is over {MOST_HOURS} host-hours; narrow the range, or leave out the label filter"
            ),
        )?;
        let (tier, row_ms) = (resolution.tier(Wanted::Totals), resolution.width_ms);
        let span = span.widened(resolution.grain.width().unwrap_or(1));
        let turn = tokio::time::timeout(LONGEST_WAIT, service.merges.acquire()).await;
        let turn = turn.ok().and_then(Result::ok).ok_or_else(|| Error::Busy("queries"))?;
        Ok(Self { service, subject, tier, span, interval_ms, row_ms, stream: None, _turn: turn })
    }

    /// Visits measurements that add up to the subject's, each with its start.
    pub(crate) async fn visit(&self, mut visit: impl FnMut(i64, Total)) -> Result<()> {
        let (store, ids) = (&self.service.store, self.subject.ids());
        let mut narrowed = |start, mut sums: Total| {
            if let Some(name) = self.stream {
                sums.retain_streams(|key| key.name() == name);
            }
            visit(start, sums);
        };
        match (&self.subject, self.tier) {
            (Subject::InstanceType(kind, _), Tier::Minutes | Tier::Hours) => {
                store.read_instance_type(kind, (self.tier, self.span), &mut narrowed).await?;
            }
            _ => store.read_totals(&ids, self.tier, self.span, &mut narrowed).await?,
        }
        let names: BTreeSet<_> =
            self.subject.hosts().iter().map(|host| host.name.as_str()).collect();
        let (observers, is_one_host) = match &self.subject {
            Subject::Host(_, observers) => (observers.clone(), true),
            _ => (store.observers(&Vec::from_iter(names.iter().copied())).await?, false),
        };
        // What clients saw of each host of a type adds up to one stream.
        let about_subject = |start, sums: Total| {
            narrowed(start, sums.about(|host| names.contains(host), !is_one_host));
        };
        if !observers.is_empty() {
            store.read_totals(&observers, self.tier, self.span, about_subject).await?;
        }
        Ok(())
    }

    pub(crate) async fn total(&self) -> Result<Total> {
        let mut total = Total::default();
        self.visit(|_, sums| total.merge(&sums)).await?;
        Ok(total)
    }

    pub(crate) fn answer<T>(&self, Page { items, next }: Page<T>) -> Measured<T> {
        Measured { items, next, from: time_of(self.span.from), to: time_of(self.span.to) }
    }
}
