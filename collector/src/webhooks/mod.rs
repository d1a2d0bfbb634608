//! Webhooks: their settings, the formats of their receivers, and delivering the outbox to them.

mod address;
mod courier;
mod declared;
mod format;
mod retry;
mod settings;
mod signature;

pub(crate) use self::courier::Courier;
pub(crate) use self::declared::{Declared, declare, read_secret};
pub(crate) use self::format::{Format, Severity};
pub(crate) use self::settings::{NewWebhook, shown_url};
