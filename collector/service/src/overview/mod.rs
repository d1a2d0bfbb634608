//! All that one page of the dashboard shows, gathered in one call.

mod distribution;
mod fleet;
mod hosts;
mod measured;
mod rollout;

pub use self::distribution::BeforeAndAfter;
pub use self::fleet::{FleetOverview, RolloutSummary, fleet};
pub use self::hosts::{
    HostOverview, HostSearch, HostTable, TypeOverview, host, instance_type, search,
};
pub use self::measured::{Activity, ActivityQuery};
pub use self::rollout::{CohortDetail, Detailed, RolloutOverview, rollout};
