//! Rollouts: whom they have reached, what they cost and why, and whether they may continue.

pub mod decisions;
mod down;
pub(crate) mod explain;
mod exposure;
mod faults;
mod gate;
mod history;
mod imported;
mod incidents;
mod inputs;
mod judge;
mod judgement;
mod live;
mod marks;
mod measures;
mod neighbours;
mod observed;
mod plan;
mod readings;
mod recency;
mod releases;
pub mod steer;
mod streams;
mod timeline;
mod view;
mod views;
pub mod waivers;
mod watch;

pub use self::explain::{
    Advice, AdviceKind, Capacity, Explanation, Forecast, HostForecast, Peak, Promotion,
};
pub use self::exposure::Progress;
pub(crate) use self::exposure::WATCHED_FOR;
pub use self::gate::{
    CampaignAnswer, CampaignQuery, CohortLimit, GateAnswer, GateQuery, Standing, campaign, gate,
};
pub(crate) use self::gate::{fresh_standing, gate_of, standing};
pub(crate) use self::history::compound;
pub(crate) use self::history::line;
pub use self::history::{CostStep, CumulativeCost, History, HistoryQuery, RolloutLine, history};
pub(crate) use self::judge::{current, judged};
pub(crate) use self::judgement::Judgement;
pub use self::marks::{DeclaredDate, NewMark, mark, marks, unmark};
pub(crate) use self::observed::Observed;
pub use self::plan::{Floor, HostFloor, Plan, PlanQuery, Shortfall, plan_history};
pub use self::steer::plan;
pub use self::timeline::{Entry, timeline};
pub(crate) use self::view::view;
pub use self::view::{Grouping, Rollout, forecast, list, rollout, stacks};
pub(crate) use self::watch::{judge_next, refresh};
