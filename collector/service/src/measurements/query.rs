//! What a question about a range of time asks for.

use chrono::{DateTime, Utc};
use patchwatch_store::Span;
use patchwatch_summary::{DAY, HOUR, Metric};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::page::Paging;
use crate::{Error, Result};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct RangeQuery {
    /// RFC 3339. By default an hour before `to`.
    from: Option<String>,
    /// RFC 3339. By default now.
    to: Option<String>,
    /// Only hosts with this label, as NAME=VALUE. May be repeated.
    #[serde(default)]
    pub label: Vec<String>,
    /// Only this metric. May be repeated.
    #[serde(default)]
    pub metric: Vec<String>,
    /// Only the streams of this name.
    pub stream: Option<String>,
    /// Items in a page: 100 by default, at most 1000.
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// Whose measurements are meant, by name.
#[derive(Clone, Copy)]
pub enum Whose<'a> {
    Host(&'a str),
    InstanceType(&'a str),
}

const LONGEST_RANGE_DAYS: i64 = 800;

impl RangeQuery {
    /// Refuses a metric that there is not.
    pub fn check(&self) -> Result<()> {
        let Some(name) = self.metric.iter().find(|name| Metric::named(name).is_none()) else {
            return Ok(());
        };
        let known: Vec<_> = Metric::all().map(|metric| metric.name).collect();
        Err(Error::invalid(format!(
            "there is no metric {name:?}; choose from {}",
            known.join(", ")
        )))
    }

    pub(crate) fn span(&self) -> Result<Span> {
        span(self.from.as_deref(), self.to.as_deref())
    }

    pub(crate) fn paging<K: std::str::FromStr + ToString>(&self) -> Result<Paging<K>> {
        Paging::new(self.limit, self.cursor.as_deref())
    }
}

/// The range that `from` and `to` give, by default the last hour.
pub fn span(from: Option<&str>, to: Option<&str>) -> Result<Span> {
    let read = |name: &str, text: Option<&str>| {
        // An offset's "+" that was not escaped arrives as a space.
        let parse = |text: &str| {
            DateTime::parse_from_rfc3339(text)
                .or_else(|_| DateTime::parse_from_rfc3339(&text.replace(' ', "+")))
        };
        text.map(|text| parse(text).map(|time| time.timestamp_millis())).transpose().map_err(|_| {
            Error::invalid(format!(
                "{name} is not an RFC 3339 time; write it as 2018-01-03T10:00:00Z"
            ))
        })
    };
    let to = read("to", to)?.unwrap_or(Utc::now().timestamp_millis() + 1);
    let span = Span { from: read("from", from)?.unwrap_or(to - HOUR), to };
    if span.length() <= 0 {
        Err(Error::invalid("from is not before to, which is now by default; swap or change them"))
    } else if span.length() > LONGEST_RANGE_DAYS * DAY {
        Err(Error::invalid(format!("the range is over {LONGEST_RANGE_DAYS} days; narrow it")))
    } else {
        Ok(span)
    }
}
