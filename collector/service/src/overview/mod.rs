//! All that one page of the dashboard shows, gathered in one call.

mod distribution;
mod fleet;
mod hosts;
mod measured;
mod rollout;
mod search;

pub use self::distribution::BeforeAndAfter;
pub use self::fleet::{FleetOverview, fleet};
pub use self::hosts::{HostOverview, TypeOverview, host, instance_type};
pub use self::measured::{Absence, Activity, ActivityQuery};
pub use self::rollout::{
    CohortDetail, Detailed, RolloutHosts, RolloutOverview, metric_key, rollout,
};
pub use self::search::{HostSearch, HostTable, Offered, Vitals, all_found, search};
