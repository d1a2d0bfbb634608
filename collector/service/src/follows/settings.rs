//! A follow as a person describes it, checked. No error here repeats a secret.

use std::collections::BTreeMap;

use patchwatch_proto::{check_name, microseconds_by_name, microseconds_in};
use patchwatch_summary::{DAY, FIVE_MINUTES, MINUTE};
use serde::{Deserialize, Serialize};

use super::queries::Selector;
use crate::error::require;
use crate::promql::{Access, Prometheus, is_name};
use crate::{Error, Result};

#[derive(Clone, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewFollow {
    pub name: String,
    /// All that comes before `/api/v1`, with any user and password.
    pub url: String,
    /// A bearer token.
    pub token: Option<String>,
    /// Such as `X-Scope-OrgID`.
    pub headers: BTreeMap<String, String>,
    /// PEM certificate authorities to trust.
    pub ca: Option<String>,
    /// A classic or native histogram, or a summary, without `_bucket`.
    pub histogram: Option<String>,
    /// A counter of failed requests, with the same host label.
    pub errors: Option<String>,
    /// Label matchers for both, such as `job="api"`.
    pub selector: Option<String>,
    /// In place of a histogram: PromQL that gives each host's mean latency.
    pub query: Option<String>,
    /// With `query`: PromQL that gives each host's requests a second.
    pub load_query: Option<String>,
    /// `s`, `ms`, `us` or `ns`. By default the one in the histogram's name, or else seconds.
    pub unit: Option<String>,
    /// The label that names the database host. By default the first usual one that there is.
    pub host_label: Option<String>,
    /// Labels of node_exporter's or the database exporter's targets. By default `instance_type` and
    /// the like, `role` and `cluster`.
    pub instance_type_label: Option<String>,
    pub role_label: Option<String>,
    pub cluster_label: Option<String>,
    /// PromQL that gives 1 for each replica and 0 for each primary. By default the usual exporters' series.
    pub role_query: Option<String>,
    /// PromQL whose series have the label `cluster`.
    pub cluster_query: Option<String>,
    /// PromQL that gives each replica's lag in seconds. By default the usual exporters' series.
    pub lag_query: Option<String>,
    /// How far back to begin: `14d` by default.
    pub history: Option<String>,
    /// The time between points: `1m` by default, or `5m` if samples are further apart.
    pub step: Option<String>,
}

pub(super) struct Settings {
    pub(super) given: NewFollow,
    pub(super) subject: Subject,
    pub(super) unit_us: f64,
    pub(super) step_ms: i64,
    pub(super) history_ms: i64,
    /// The label that named the hosts in the round before.
    pub(super) last_host_label: Option<String>,
}

pub(super) enum Subject {
    Histogram { timings: Selector, errors: Option<Selector> },
    Query { latency: String, load: Option<String> },
}

const HISTORY: i64 = 14 * DAY;
const LONGEST_HISTORY: i64 = 400 * DAY;

impl NewFollow {
    pub(super) fn check(self) -> Result<Settings> {
        check_name("name", &self.name)?;
        require(
            !matches!(&*self.name, "." | ".."),
            "name cannot be a URL's path segment; choose another",
        )?;
        let labels =
            [&self.host_label, &self.instance_type_label, &self.role_label, &self.cluster_label];
        for label in labels.into_iter().flatten() {
            require(
                is_name(&label.replace('.', "_")),
                format!("{label:?} is no label's name; write it as Prometheus shows it"),
            )?;
        }
        let step_ms = self.step_ms()?;
        let history_ms = millis("history", &self.history)?.unwrap_or(HISTORY);
        require(history_ms <= LONGEST_HISTORY, "give history as at most 400d")?;
        let unit_us = match &self.unit {
            Some(unit) => microseconds_in(unit)
                .ok_or_else(|| Error::invalid("give unit as s, ms, us or ns"))?,
            None => 1e6,
        };
        let mut settings = Settings {
            subject: self.subject()?,
            given: self,
            unit_us,
            step_ms,
            history_ms,
            last_host_label: None,
        };
        if let (Subject::Histogram { timings, .. }, None) =
            (&settings.subject, &settings.given.unit)
        {
            settings.unit_us = microseconds_by_name(&timings.name).unwrap_or(unit_us);
        }
        check_name("the metric's name", settings.stream_name())?;
        settings.server().map(|_| settings)
    }

    pub(super) fn step_ms(&self) -> Result<i64> {
        let step_ms = millis("step", &self.step)?.unwrap_or(MINUTE);
        let fits = step_ms == FIVE_MINUTES
            || step_ms >= 1000 && step_ms % 1000 == 0 && MINUTE % step_ms == 0;
        require(fits, "give step as 5m, 1m or whole seconds that divide a minute").map(|()| step_ms)
    }

    fn subject(&self) -> Result<Subject> {
        let selector = |text: &String| Selector::parse(text, self.selector.as_deref());
        match (&self.histogram, &self.query) {
            (Some(histogram), None) => {
                require(
                    self.load_query.is_none(),
                    "a histogram counts its own requests; leave out load_query",
                )?;
                let mut timings = selector(histogram)?;
                timings.name = timings.name.trim_end_matches("_bucket").into();
                Ok(Subject::Histogram {
                    timings,
                    errors: self.errors.as_ref().map(selector).transpose()?,
                })
            }
            (None, Some(query)) => {
                require(
                    self.errors.is_none() && self.selector.is_none(),
                    "errors and selector go with a histogram; leave them out",
                )?;
                Ok(Subject::Query { latency: query.clone(), load: self.load_query.clone() })
            }
            _ => Err(Error::invalid("give either a histogram or a query")),
        }
    }
}

impl Settings {
    pub(super) fn stored(value: &serde_json::Value) -> Result<Self> {
        // The parser's own words could repeat a secret.
        let unread = |_| {
            Error::invalid("its stored settings cannot be read; remove the follow and add it again")
        };
        NewFollow::deserialize(value).map_err(unread)?.check()
    }

    pub(super) fn stream_name(&self) -> &str {
        match &self.subject {
            Subject::Histogram { timings, .. } => &timings.name,
            Subject::Query { .. } => &self.given.name,
        }
    }

    /// All the settings that decide what the figures mean. If they change, the follow must start a new stream.
    pub(super) fn meaning(&self) -> String {
        let subject = match &self.subject {
            Subject::Histogram { timings, .. } => timings.text(""),
            Subject::Query { latency, load } => format!("{latency} {load:?}"),
        };
        format!("{subject} {} {:?}", self.unit_us, self.given.host_label)
    }

    pub(super) fn server(&self) -> Result<Prometheus> {
        let NewFollow { url, token, headers, ca, .. } = self.given.clone();
        Prometheus::for_collector(&Access { url, token, headers, ca })
    }
}

fn millis(name: &str, text: &Option<String>) -> Result<Option<i64>> {
    let read = |text: &String| {
        let millis =
            humantime::parse_duration(text).ok().and_then(|time| time.as_millis().try_into().ok());
        millis.ok_or_else(|| {
            Error::invalid(format!("{name} is no length of time; write it as 30s, 5m or 14d"))
        })
    };
    text.as_ref().map(read).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Nothing here resolves or connects.
    #[test]
    fn mistakes_are_named_without_repeating_a_secret() {
        for (field, value, words) in [
            ("url", "http://me:hush@169.254.169.254", "metadata address"),
            ("url", "me:hush@prometheus", "must start with http"),
            ("query", "up", "either a histogram or a query"),
            ("histogram", "rate(a[5m])", "no metric's name"),
            ("step", "7s", "divide a minute"),
            ("step", "0s", "divide a minute"),
            ("host_label", "a/b", "no label's name"),
            ("unit", "bytes", "give unit as"),
        ] {
            let mut follow =
                json!({"name": "a", "url": "http://me:hush@127.0.0.1:1", "histogram": "a"});
            follow[field] = value.into();
            let error = Settings::stored(&follow).err().unwrap().to_string();
            assert!(error.contains(words) && !error.contains("hush"), "{error}");
        }
    }
}
