//! Following a latency in a Prometheus, as a stream of the hosts that it is about.
//!
//! `round` reads the next slice of time, a batch of hosts at a time: their `latency`, and what their
//! `nodes` say of them. `reports` turns both into what an agent would have sent.

mod latency;
mod manage;
mod naming;
mod nodes;
mod queries;
mod reports;
mod round;
mod settings;
mod signals;
mod status;

pub use self::manage::{add, declare, remove};
pub(crate) use self::round::follow_next;
pub use self::settings::NewFollow;
pub(crate) use self::status::all;
pub use self::status::{Follow, FollowState, get, list};
