//! How busy each core was.

use std::collections::BTreeMap;

use patchwatch_proto::{CpuShares, Measurements};
use patchwatch_store::Span;
use patchwatch_summary::floor;
use serde::Serialize;
use utoipa::ToSchema;

use super::query::RangeQuery;
use super::read::{Measured, RangeRead, Subject};
use crate::{Result, Service, fleet};

#[derive(Serialize, ToSchema)]
pub struct Core {
    cpu: u32,
    #[serde(flatten)]
    shares: CpuShares,
    busiest_second_pct: Option<u32>,
    /// How many ran on this core in the range.
    network_softirqs: Option<u64>,
}

/// Percent busy by core and block of time.
///
/// For one host, a cell holds its highest reading, so that a short overload shows in any range.
/// For several it holds their mean, which shows what they have in common.
pub struct CoreLoad {
    pub span: Span,
    pub row_ms: i64,
    pub width: i64,
    pub is_one_host: bool,
    /// A sum, and the weight to divide it by.
    pub cells: BTreeMap<(u32, i64), (f64, f64)>,
}

const COLUMNS: i64 = 160;

/// Each core's time by mode over a range. A core that was offline is absent.
pub async fn cores(service: &Service, host: &str, query: &RangeQuery) -> Result<Measured<Core>> {
    let subject = Subject::Host(fleet::find(service, host).await?, Vec::new());
    let read = RangeRead::plan(service, subject, query).await?;
    let total = read.total().await?;
    let cores = total.counters().cpus.iter().filter_map(|core| {
        let (busiest_second_pct, network_softirqs) =
            (core.busiest_second_pct, core.network_softirqs);
        Some(Core { cpu: core.cpu, shares: core.shares()?, busiest_second_pct, network_softirqs })
    });
    Ok(read.answer(query.paging()?.slice(cores)))
}

impl CoreLoad {
    /// `row_ms` is how much time each measurement covers.
    pub(crate) fn new(span: Span, row_ms: i64, is_one_host: bool) -> Self {
        let rows = span.length() / row_ms.max(1) / COLUMNS + 1;
        Self { span, row_ms, width: rows * row_ms.max(1), is_one_host, cells: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, start: i64, sums: &Measurements) {
        for core in &sums.cpus {
            if let Some(shares) = core.shares() {
                let cell = self.cells.entry((core.cpu, floor(start, self.width))).or_default();
                let weight = sums.millis.max(1) as f64;
                *cell = match self.is_one_host {
                    true => (cell.0.max(shares.busy_pct), 1.0),
                    false => (cell.0 + weight * shares.busy_pct, cell.1 + weight),
                };
            }
        }
    }
}
