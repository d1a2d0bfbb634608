//! Rollouts: whom they have reached, what they cost and why, and whether they may continue.

mod explain;
mod exposure;
mod gate;
mod imported;
mod judge;
mod judgement;
mod live;
mod marks;
mod observed;
mod recency;
mod view;

pub use self::explain::{Advice, AdviceKind, Capacity, Forecast, HostForecast, Peak};
pub use self::exposure::Progress;
pub(crate) use self::gate::decide;
pub use self::gate::{GateAnswer, GateQuery, Limits, gate};
pub(crate) use self::judge::{current, ever_judged, judge_next, judged, rejudge};
pub(crate) use self::judgement::{Judgement, WATCHED_FOR};
pub use self::marks::{NewMark, mark, unmark};
pub(crate) use self::observed::Observed;
pub(crate) use self::view::view;
pub use self::view::{Grouping, Rollout, forecast, list, rollout};
