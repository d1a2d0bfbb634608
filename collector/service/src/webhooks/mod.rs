//! Webhooks: their settings, the formats of their receivers, and delivering the outbox to them.

mod dispatcher;
mod format;
mod log;
mod manage;
mod refusal;
mod retry;
mod settings;
mod signature;

pub use patchwatch_store::WebhookSettings;

pub(crate) use self::dispatcher::Dispatcher;
pub use self::format::{Severity, WebhookFormat};
pub use self::log::{Delivery, deliveries, redeliver, test};
pub use self::manage::{Webhook, add, declare, enable, list, remove};
pub use self::settings::NewWebhook;
