//! Label filters and selectors, as people give them.

use patchwatch_analysis::label;
use patchwatch_proto::{check_name, limits};
use patchwatch_store::{HostFilter, Labels, Store};

use crate::error::require;
use crate::{Error, Result};

/// Filters given as `label=NAME=VALUE`.
pub fn parse(filters: &[String]) -> Result<Labels> {
    let mut labels = Labels::new();
    for filter in filters {
        let (name, value) = filter.split_once('=').ok_or_else(|| {
            Error::invalid(format!("label {filter:?} has no value; write label=NAME=VALUE"))
        })?;
        if labels.insert(name.into(), value.into()).is_some_and(|other| other != value) {
            return Err(Error::invalid(format!(
                "label {name:?} is given two values, and nothing has both; ask once for each"
            )));
        }
    }
    Ok(labels)
}

pub(crate) fn check_selector(selector: &Labels) -> Result<()> {
    let most = limits::LABELS;
    require(selector.len() <= most, format!("where has too many labels; give at most {most}"))?;
    for (label, value) in selector {
        check_name("a label in where", label)?;
        check_name("a value in where", value)?;
    }
    Ok(())
}

/// Refuses labels that no host has, since a misspelt one would quietly select nothing.
pub(crate) async fn check_in_use(store: &Store, selector: &Labels) -> Result<()> {
    let filter = HostFilter { labels: selector.clone(), limit: Some(1), ..HostFilter::default() };
    require(
        selector.is_empty() || !store.hosts(&filter).await?.is_empty(),
        format!("no host has {}; check its spelling", in_words(selector)),
    )
}

/// "role=db, team=a".
pub fn in_words(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value}"))).join(", ")
}

/// " where role=db", or nothing for a selector of all hosts.
pub fn narrowing(selector: &Labels) -> String {
    if selector.is_empty() { String::new() } else { format!(" where {}", in_words(selector)) }
}

/// Whether `labels` has every label of `selector`.
pub(crate) fn matches(labels: &Labels, selector: &Labels) -> bool {
    selector.iter().all(|(name, value)| labels.get(name) == Some(value))
}

/// Whether a host, a series or a selector belongs to the demo.
pub fn is_simulated(labels: &Labels) -> bool {
    labels.get(label::SIMULATED).is_some_and(|value| value == "true")
}
