//! The collector's lists as tables.

use chrono::{DateTime, Utc};
use patchwatch_proto::MitigationState;
use serde_json::Value;

use super::screen::Screen;
use crate::render::words::{self, NONE};

/// A table of a list route's items.
pub(crate) struct Listing {
    /// What to say when there are none.
    none: &'static str,
    /// Each column's title, and the JSON pointer to its cell in an item.
    columns: &'static [(&'static str, &'static str)],
}

impl Listing {
    pub(crate) const HOSTS: Self = Self {
        none: "No host matches.",
        columns: &[
            ("Host", "/name"),
            ("State", "/state"),
            ("Instance type", "/instance_type"),
            ("Cluster", "/labels/cluster"),
            ("Role", "/labels/role"),
            ("Kernel", "/kernel"),
            ("Last seen, UTC", "/last_seen"),
        ],
    };
    pub(crate) const ALERTS: Self = Self {
        none: "No alert matches.",
        columns: &[
            ("Id", "/id"),
            ("State", "/state"),
            ("Fired, UTC", "/started_at"),
            ("What happened", "/summary"),
        ],
    };
    pub(crate) const TOKENS: Self = Self {
        none: "There is no token. `patchwatch token create` makes one.",
        columns: &[
            ("Id", "/id"),
            ("Name", "/name"),
            ("Scope", "/scope"),
            ("Made, UTC", "/created_at"),
            ("Revoked, UTC", "/revoked_at"),
            ("Host", "/host"),
            ("May time", "/about"),
        ],
    };
    pub(crate) const WEBHOOKS: Self = Self {
        none: "There is no webhook. `patchwatch webhook add` adds one.",
        columns: &[
            ("Id", "/id"),
            ("Name", "/name"),
            ("Format", "/format"),
            ("Disabled", "/disabled"),
            ("URL", "/url"),
            ("Only where", "/where"),
        ],
    };
    pub(crate) const DELIVERIES: Self = Self {
        none: "Nothing has been sent to it.",
        columns: &[
            ("Message", "/message_id"),
            ("Made, UTC", "/created_at"),
            ("Alert", "/alert"),
            ("State", "/state"),
            ("Tries", "/attempts"),
            ("Last answer", "/last_outcome"),
        ],
    };
    pub(crate) const SILENCES: Self = Self {
        none: "No silence is in force.",
        columns: &[
            ("Id", "/id"),
            ("Ends, UTC", "/ends_at"),
            ("Only where", "/where"),
            ("Comment", "/comment"),
        ],
    };
    pub(crate) const FOLLOWS: Self = Self {
        none: "Nothing is followed. `patchwatch follow add` starts.",
        columns: &[
            ("Name", "/name"),
            ("State", "/state"),
            ("Hosts", "/hosts"),
            ("History taken, %", "/progress_pct"),
            ("Newest, UTC", "/newest"),
            ("Problem", "/problem"),
        ],
    };
    pub(crate) const RULES: Self = Self {
        none: "No rule is set.",
        columns: &[
            ("Id", "/id"),
            ("Allowed, %", "/max_change_pct"),
            ("Floor, µs", "/floor_us"),
            ("Set by", "/by"),
            ("Only where", "/where"),
        ],
    };
    pub(super) const STREAMS: Self = Self {
        none: "No request was timed in the last hour.",
        columns: &[
            ("Last hour of", "/name"),
            ("Source", "/source"),
            ("Requests", "/count"),
            ("Errors", "/errors"),
            ("Mean, µs", "/mean_us"),
            ("p99, µs", "/p99_us"),
        ],
    };
    pub(super) const EVENTS: Self = Self {
        none: "Its agent has seen no patch or reboot. Marked dates are in their rollout's timeline.",
        columns: &[("Time, UTC", "/time"), ("Event", "/kind"), ("Rollout", "/rollout")],
    };

    pub(crate) fn of(&self, items: &[Value], screen: Screen) -> String {
        if items.is_empty() {
            return screen.paragraph("", self.none);
        }
        let row = |item| self.columns.iter().map(|(title, at)| cell(title, item, at)).collect();
        let header = Vec::from_iter(self.columns.iter().map(|(title, _)| *title));
        screen.table(&header, items.iter().map(row).collect())
    }
}

/// One host: what it is, what is wrong with it, its latency and its patches.
pub(crate) fn host(host: &Value, streams: &[Value], events: &[Value], screen: Screen) -> String {
    let facts = [
        ("Host", "/name"),
        ("State", "/state"),
        ("Last seen, UTC", "/last_seen"),
        ("Instance type", "/instance_type"),
        ("Labels", "/labels"),
        ("Kernel", "/kernel"),
        ("Microcode", "/microcode"),
        ("Agent", "/agent_version"),
    ];
    let mut rows = facts.map(|(title, at)| vec![title.into(), cell(title, host, at)]).to_vec();
    let entries = |key: &str| host[key].as_object().into_iter().flatten();
    for (name, flaw) in entries("mitigations") {
        if MitigationState::of(flaw["text"].as_str().unwrap_or_default()).may_be_exposed() {
            rows.push(vec!["Exposed to".into(), format!("{name}: {}", plain(&flaw["text"]))]);
        }
    }
    for (name, why) in entries("unavailable") {
        let why = format!("{name}: {}; {}", plain(&why["reason"]), plain(&why["remedy"]));
        rows.push(vec!["Not measured".into(), why]);
    }
    let warnings = host["warnings"].as_array().into_iter().flatten();
    rows.extend(warnings.map(|warning| vec!["Warning".into(), plain(warning)]));
    let tables = [Listing::STREAMS.of(streams, screen), Listing::EVENTS.of(events, screen)];
    format!("{}\n{}", screen.rows("", &rows).concat(), tables.join("\n"))
}

/// Only a column that says "UTC" holds times: elsewhere, a user's text may look like one.
fn cell(title: &str, item: &Value, pointer: &str) -> String {
    let value = item.pointer(pointer).unwrap_or(&Value::Null);
    let time = value.as_str().and_then(|text| text.parse::<DateTime<Utc>>().ok());
    let text = time.filter(|_| title.ends_with("UTC")).map_or_else(|| plain(value), words::stamp);
    if text.is_empty() { NONE.into() } else { text }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        Value::String(text) => text.clone(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(fraction) => ((fraction * 100.0).round() / 100.0).to_string(),
            None => number.to_string(),
        },
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        Value::Object(pairs) => {
            Vec::from_iter(pairs.iter().map(|(key, one)| format!("{key}={}", plain(one)))).join(" ")
        }
    }
}
