//! Lasting level changes, found without a date.

mod fleet;

use serde::{Deserialize, Serialize};

pub use fleet::{FleetStep, fleet_wide};

use crate::Point;
use crate::stats::{median, percent};

/// A lasting level change in one series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Step {
    /// The first point after the step, counted from 0 in time order.
    pub index: usize,
    /// That point's time: Unix milliseconds, serialized as RFC 3339.
    #[serde(with = "crate::time")]
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub time: i64,
    pub change_pct: f64,
    pub before: f64,
    pub after: f64,
}

/// Every step of a series, earliest first.
pub fn find_steps(points: &[Point]) -> Vec<Step> {
    recent_step(points).into_iter().collect()
}

/// A large step that has lasted to the end of `points`, which are in time order.
pub fn recent_step(points: &[Point]) -> Option<Step> {
    let level =
        |part: &[Point]| median(part.iter().map(|p| p.value.ln()).filter(|v| v.is_finite()));
    let last = points.len().checked_sub(30).filter(|last| *last >= 30)?;
    let (old, new) = (level(&points[..30])?, level(&points[last..])?);
    if (new - old).abs() < 0.2 {
        return None;
    }
    let side = |p: &Point| ((p.value.ln() - old) / (new - old) > 0.5) as i32 * 2 - 1;
    let index = (1..points.len()).max_by_key(|&at| points[at..].iter().map(side).sum::<i32>())?;
    let (time, change_pct) = (points[index].time, percent(new - old));
    (index <= last).then(|| Step { index, time, change_pct, before: old.exp(), after: new.exp() })
}
