//! Keeping kernel profiles in bounded space, and reading one host's.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use patchwatch_proto::{Profile, ProfileSums, SAMPLE_US};
use patchwatch_store::{ProfileRow, time_of};
use patchwatch_summary::{DAY, HOUR, MINUTE, floor};
use prost::Message;
use serde::Serialize;
use utoipa::ToSchema;

use super::RangeQuery;
use crate::{Result, Service, fleet};

/// For each level: at what age its profiles are merged, and into blocks of what length.
const MERGES: [(i64, i64); 2] = [(30 * MINUTE, 30 * MINUTE), (DAY, 6 * HOUR)];
/// A week of baseline, and the two weeks for which a rollout is watched.
const KEPT: i64 = 21 * DAY;
const MOST_AT_ONCE: i64 = 2000;

/// Where a host's databases, and its interrupt work, spent their CPU time.
#[derive(Serialize, ToSchema)]
pub struct HostProfile {
    /// What the stored profiles that overlap the range cover. Null if there are none.
    from: Option<DateTime<Utc>>,
    to: Option<DateTime<Utc>>,
    /// A busy core gives 19 a second.
    samples: u64,
    /// The share of them in the databases' own code.
    user_pct: Option<f64>,
    /// Kernel functions, the busiest first.
    items: Vec<FunctionShare>,
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct FunctionShare {
    function: String,
    /// Of all samples, those in it or in anything that it called.
    share_pct: f64,
    /// Those in the function itself.
    own_pct: f64,
    /// Its whole time. Null where requests are not counted.
    us_per_request: Option<f64>,
}

pub async fn profile(service: &Service, name: &str, query: &RangeQuery) -> Result<HostProfile> {
    let host = fleet::find(service, name).await?;
    let rows = service.store.profiles_during(host.id, query.span()?, MOST_AT_ONCE).await?;
    let all = merged(&rows);
    let share = |samples: u64| 100.0 * samples as f64 / all.samples() as f64;
    let functions = all.functions.iter().map(|function| FunctionShare {
        function: function.name.clone(),
        share_pct: share(function.total),
        own_pct: share(function.own),
        us_per_request: all
            .request_count()
            .map(|requests| function.total as f64 * SAMPLE_US / requests),
    });
    let page = query.paging()?.slice(functions);
    Ok(HostProfile {
        from: rows.iter().map(|row| row.start).min(),
        to: rows.iter().map(|row| row.finish).max(),
        samples: all.samples(),
        user_pct: (all.samples() > 0).then(|| share(all.user)),
        items: page.items,
        next: page.next,
    })
}

/// Merges the profiles that have come of age, and deletes the oldest.
pub(crate) async fn compact_profiles(service: &Service) -> Result<()> {
    let now = Utc::now().timestamp_millis();
    for (level, (age, width)) in (0..).zip(MERGES) {
        let before = time_of(floor(now - age, width));
        let merge = |rows| into_blocks(rows, width);
        while service.store.merge_profiles(level, before, MOST_AT_ONCE, merge).await? > 0 {}
    }
    Ok(service.store.expire_profiles(MERGES.len() as i16, time_of(now - KEPT)).await?)
}

/// What ingest has checked. Anything else counts as no profile.
pub(crate) fn decoded(row: &ProfileRow) -> Profile {
    Profile::decode(&*row.profile).unwrap_or_default()
}

fn merged(rows: &[ProfileRow]) -> Profile {
    let mut sums = ProfileSums::default();
    rows.iter().for_each(|row| sums.add(&decoded(row)));
    sums.finish()
}

fn into_blocks(rows: Vec<ProfileRow>, width: i64) -> Vec<ProfileRow> {
    let mut blocks = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        blocks
            .entry((row.host_id, floor(row.start.timestamp_millis(), width)))
            .or_default()
            .push(row);
    }
    let block = |((host_id, _), rows): (_, Vec<ProfileRow>)| {
        Some(ProfileRow {
            host_id,
            start: rows.iter().map(|row| row.start).min()?,
            finish: rows.iter().map(|row| row.finish).max()?,
            profile: merged(&rows).encode_to_vec(),
        })
    };
    blocks.into_iter().filter_map(block).collect()
}
