//! The allowed cost: stored rules by label, and what was accepted for single rollouts.

mod allowed;
mod rules;

pub(crate) use self::allowed::{Allowed, Policy};
pub use self::rules::{Allowance, NewRule, list, remove, set};
pub(crate) use self::rules::{check_limit, check_text};
