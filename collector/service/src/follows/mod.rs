//! Following a latency in a Prometheus, as a stream of the hosts that it is about.
//!
//! `round` takes the next `slice` of time. It asks which series there are (`subject`, `inventory`), and
//! then reads a batch of hosts at a time: their `latency`, and what their `nodes` say of them. `reports`
//! turns both into what an agent would have sent.

mod buckets;
mod confirm;
mod copies;
mod inventory;
mod latency;
mod manage;
mod members;
mod nodes;
mod preview;
mod queries;
mod reports;
mod round;
mod settings;
mod signals;
mod slice;
mod status;
mod subject;
mod turns;

pub(crate) use self::confirm::why_stored_state_is_unreliable;
pub use self::manage::{Preview, add, declare, preview, remove};
pub use self::settings::NewFollow;
pub(crate) use self::status::all;
pub use self::status::{Follow, FollowState, get, list};
pub(crate) use self::turns::follow_next;
