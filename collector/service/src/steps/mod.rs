//! Watching live hosts' series for steps, deciding which call for an alert, and listing them.

mod cause;
mod dips;
mod list;
mod recent;
mod slow;
mod steady;
mod watch;

pub(crate) use self::cause::{AttributedStep, alerting};
pub(crate) use self::list::steps_about;
pub use self::list::{StepView, list};
pub(crate) use self::recent::recent_steps;
pub(crate) use self::slow::{TOGETHER, slow_steps};
pub(crate) use self::steady::SteadyHosts;
pub(crate) use self::watch::as_step;
