//! The hosts and instance types that have reported.

pub mod corrections;
mod coverage;
mod hosts;
mod instance_types;
mod state;

pub use self::coverage::{Coverage, HostList, coverage};
pub use self::hosts::{
    HostEvent, HostStatus, LabelQuery, all_hosts, host, host_events, list_hosts, retire,
};
pub(crate) use self::hosts::{describe, events, find};
pub(crate) use self::instance_types::members;
pub use self::instance_types::{InstanceType, instance_type, list_instance_types};
pub use self::state::HostState;
pub(crate) use self::state::{has_stopped, is_silent};
