//! Rollouts: whom they have reached, what they cost and why, and whether they may continue.

mod cohort_data;
mod explain;
mod exposure;
mod gate;
mod imported;
mod incidents;
mod judge;
mod judgement;
mod lag;
mod live;
mod marks;
mod observed;
mod plan;
mod read_plan;
mod recency;
mod streams;
mod view;

pub use self::explain::{
    Advice, AdviceKind, Capacity, Explanation, Forecast, HostForecast, Peak, Promotion,
};
pub use self::exposure::Progress;
pub(crate) use self::exposure::WATCHED_FOR;
pub(crate) use self::gate::stored_gate;
pub use self::gate::{CampaignAnswer, CampaignQuery, GateAnswer, GateQuery, campaign, gate};
pub(crate) use self::judge::{current, ever_judged, judge_next, judged, rejudge};
pub(crate) use self::judgement::Judgement;
pub use self::marks::{NewMark, mark, unmark};
pub(crate) use self::observed::Observed;
pub use self::plan::{Floor, HostFloor, Plan, PlanQuery, Shortfall, plan, plan_history};
pub(crate) use self::view::view;
pub use self::view::{Grouping, Rollout, forecast, list, rollout, stacks};
