//! What a page's URL asks for, and links that ask for something else.

use chrono::Utc;
pub(crate) use patchwatch_service::links::{
    cohort_url, encoded, host_url, instance_type_url, rollout_url,
};
use patchwatch_service::overview::{ActivityQuery, HostSearch};
use patchwatch_service::rollouts::{HistoryQuery, PlanQuery};
use patchwatch_service::{Error, Result, Span};
use patchwatch_summary::{DAY, HOUR};
use serde::Deserialize;

/// An empty field was not given, since a form sends its empty fields too.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct View {
    /// One of [`RANGES`], ending now. `from` and `to` override it.
    pub(crate) range: String,
    pub(crate) from: String,
    pub(crate) to: String,
    pub(crate) label: Vec<String>,
    pub(crate) by: Vec<String>,
    pub(crate) cohort: String,
    pub(crate) metric: String,
    /// Work out the next wave.
    pub(crate) wave: String,
    pub(crate) since: String,
    pub(crate) stream: String,
    /// Part of a host's name.
    pub(crate) name: String,
    pub(crate) state: String,
    pub(crate) flaw: String,
    pub(crate) exposure: String,
    pub(crate) kernel: String,
    pub(crate) role: String,
    pub(crate) rank: String,
    /// What a plan is for.
    pub(crate) rollout: String,
    pub(crate) new: String,
    pub(crate) max_change: String,
    pub(crate) like: String,
    /// Of the page's one long list, from 1.
    pub(crate) page: Option<usize>,
    #[serde(skip)]
    pub(crate) path: String,
    /// What forms must carry. `None` for a reader who may change nothing.
    #[serde(skip)]
    pub(crate) form_key: Option<String>,
}

pub(crate) const RANGES: [(&str, i64); 5] =
    [("1h", HOUR), ("6h", 6 * HOUR), ("24h", DAY), ("7d", 7 * DAY), ("30d", 30 * DAY)];
pub(crate) const DEFAULT_RANGE: &str = "24h";

impl View {
    pub(crate) fn parse(query: &str) -> Result<Self> {
        let mut view: Self = serde_html_form::from_str(query)
            .map_err(|error| Error::Invalid(format!("the address is wrong ({error})")))?;
        // A value typed for a label replaces the one in force.
        let name = |filter: &str| filter.split_once('=').map(|(name, _)| name.to_owned());
        for filter in label_filters(&std::mem::take(&mut view.label)) {
            view.label.retain(|earlier| name(earlier) != name(&filter));
            view.label.push(filter);
        }
        let names = view.by.iter().flat_map(|names| names.split(',')).map(str::trim);
        view.by = names.filter(|name| !name.is_empty()).map(String::from).collect();
        Ok(view)
    }

    pub(crate) fn activity(&self) -> Result<ActivityQuery<'_>> {
        Ok(ActivityQuery { span: self.span()?, is_exact: self.is_zoomed(), stream: &self.stream })
    }

    pub(crate) fn search(&self) -> HostSearch<'_> {
        let Self { label, name, state, kernel, role, flaw, exposure, rank, .. } = self;
        HostSearch {
            labels: label,
            name,
            state,
            kernel,
            role,
            flaw,
            exposure,
            rank,
            page: self.page,
        }
    }

    pub(crate) fn history(&self) -> HistoryQuery {
        HistoryQuery { since: Some(self.since.trim().to_owned()).filter(|date| !date.is_empty()) }
    }

    /// The path and query of this very view.
    pub(crate) fn address(&self) -> String {
        format!("{}{}", self.path, self.with(|view| view.page = self.page).trim_end_matches('?'))
    }

    pub(crate) fn plan(&self) -> Result<PlanQuery> {
        let given = |text: &String| (!text.is_empty()).then(|| text.clone());
        let wrong = |_| {
            Error::Invalid(format!("max_change is {:?}; give a number of percent", self.max_change))
        };
        let new = !self.new.is_empty();
        Ok(PlanQuery {
            rollout: given(&self.rollout).filter(|_| !new),
            new,
            max_change_pct: given(&self.max_change)
                .map(|text| text.parse())
                .transpose()
                .map_err(wrong)?,
            like: given(&self.like),
            label: self.label.clone(),
            ..PlanQuery::default()
        })
    }

    pub(crate) fn is_zoomed(&self) -> bool {
        !self.from.is_empty() || !self.to.is_empty()
    }

    pub(crate) fn span(&self) -> Result<Span> {
        if self.is_zoomed() {
            let [from, to] = [&self.from, &self.to].map(|t| (!t.is_empty()).then_some(t.as_str()));
            return patchwatch_service::measurements::span(from, to);
        }
        let name = if self.range.is_empty() { DEFAULT_RANGE } else { &self.range };
        let (_, length) = RANGES.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            let known = RANGES.map(|(name, _)| name).join(", ");
            Error::Invalid(format!("range is {name:?}; give one of {known}, or from and to"))
        })?;
        let to = Utc::now().timestamp_millis() + 1;
        Ok(Span { from: to - length, to })
    }

    /// The range, for a page that shows all time unless asked.
    pub(crate) fn asked_span(&self) -> Result<Option<Span>> {
        (self.is_zoomed() || !self.range.is_empty()).then(|| self.span()).transpose()
    }

    /// The fields that are given.
    pub(crate) fn pairs(&self) -> Vec<(&'static str, String)> {
        let page = self.page.filter(|page| *page > 1).map(|page| page.to_string());
        let Self { range, from, to, label, by, cohort, stream, name, state, flaw, .. } = self;
        let times = [("range", range), ("from", from), ("to", to)];
        let choices = [
            ("cohort", cohort),
            ("metric", &self.metric),
            ("wave", &self.wave),
            ("since", &self.since),
            ("stream", stream),
            ("exposure", &self.exposure),
            ("kernel", &self.kernel),
            ("role", &self.role),
            ("rank", &self.rank),
            ("name", name),
            ("state", state),
            ("flaw", flaw),
            ("rollout", &self.rollout),
            ("new", &self.new),
            ("max_change", &self.max_change),
            ("like", &self.like),
        ];
        let all = (times.into_iter().chain(choices))
            .chain(label.iter().map(|label| ("label", label)))
            .chain(by.iter().map(|label| ("by", label)))
            .chain(page.iter().map(|page| ("page", page)));
        all.filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key, value.clone()))
            .collect()
    }

    /// A link to the same page, with `change` made to its first page.
    pub(crate) fn with(&self, change: impl FnOnce(&mut Self)) -> String {
        let mut view = Self { page: None, ..self.clone() };
        change(&mut view);
        let pair = |(key, value): (&str, String)| format!("{key}={}", encoded(&value));
        format!("?{}", view.pairs().into_iter().map(pair).collect::<Vec<_>>().join("&"))
    }
}

/// Filters as people type them: with stray spaces, or several with commas between.
pub(crate) fn label_filters(typed: &[String]) -> Vec<String> {
    let is_list = |text: &str| text.split(',').all(|part| part.contains('='));
    let each = typed.iter().flat_map(|text| {
        if is_list(text) { text.split(',').collect() } else { vec![text.as_str()] }
    });
    let tidy = |text: &str| Vec::from_iter(text.splitn(2, '=').map(str::trim)).join("=");
    each.map(tidy).filter(|text| !text.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_keeps_the_filters_and_starts_at_the_first_page() {
        let view: View = serde_html_form::from_str("label=a%3Db+%26c&page=3&name=&from=").unwrap();
        assert_eq!(view.with(|view| view.range = "7d".into()), "?range=7d&label=a%3Db%20%26c");
    }

    #[test]
    fn labels_are_taken_as_people_type_them() {
        let view =
            View::parse("by=instance_type,+engine+&label=a+%3D+b,c%3Dd+&label=e%3Dx,y&label=+")
                .unwrap();
        assert_eq!(
            (view.by.join("|"), view.label.join("|")),
            ("instance_type|engine".into(), "a=b|c=d|e=x,y".into())
        );
    }
}
