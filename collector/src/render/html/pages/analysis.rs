//! What `analyze` finds in files, as one self-contained page.

use std::collections::BTreeSet;

use maud::{Markup, html};
use patchwatch_analysis::{Dataset, Impact, SeriesStep, Verdict, worst_first};
use patchwatch_service::labels;
use patchwatch_service::overview::CohortDetail;

use super::cohorts::{self, Extras};
use super::rollout::{COHORTS_IN_A_FILE, DETAILS_IN_A_FILE};
use super::{steps, verdicts};
use crate::render::html::frame::HtmlPage;
use crate::render::html::widgets;
use crate::render::words;

/// `rollouts` holds the cohorts of each rollout, none of them empty. `read` says how the files were read.
pub(crate) fn page(
    dataset: &Dataset,
    rollouts: &[Vec<CohortDetail>],
    found: &[SeriesStep],
    (read, no_verdict): (&[String], Option<&str>),
) -> String {
    let points = dataset.series.iter().map(|series| series.points.len()).sum();
    let is_simulated = dataset.series.iter().any(|series| labels::is_simulated(&series.labels));

    let details = (DETAILS_IN_A_FILE / rollouts.len().max(1)).max(1);
    let body = html! {
        header.title { div {
            h1 { "Analysis" (widgets::simulated(is_simulated)) }
            p.quiet { (words::grouped(dataset.series.len())) " series · " (words::count(points, "point")) }
        } }
        @if let Some(why) = no_verdict { section.card { (widgets::empty(why)) } }
        @for cohorts in rollouts { (rollout(cohorts, details, is_simulated)) }
        (steps::section(found, &dataset.series))
        section.card { h2 { "How the files were read" } ul { @for line in read { li { (line) } } } }
    };
    HtmlPage { title: "Analysis".into(), body }.into_file()
}

fn rollout(cohorts: &[CohortDetail], details: usize, is_simulated: bool) -> Markup {
    let impacts: Vec<_> = cohorts.iter().map(|cohort| cohort.impact.clone()).collect();
    let sorted = worst_first(&impacts);
    let detail = |impact: &&Impact| cohorts.iter().find(|one| one.impact.cohort == impact.cohort);
    let listed = &sorted[..sorted.len().min(COHORTS_IN_A_FILE)];
    let has = |verdict| sorted.iter().any(|impact| impact.verdict == verdict);
    let is_open = sorted.iter().any(|impact| impact.verdict.is_open());
    let assumed: BTreeSet<_> = impacts
        .iter()
        .filter(|impact| impact.direction_assumed)
        .map(|impact| &impact.metric)
        .collect();
    let class = if has(Verdict::Regression) {
        "fail"
    } else if is_open {
        "unknown"
    } else {
        "pass"
    };
    html! {
        section.answer.(class) { div {
            p.crumbs { "Rollout " (impacts[0].rollout) }
            h2 { (words::summary(&sorted)) }
            @for metric in assumed { p { "For " (metric) ", " (words::assumed_direction(metric)) "." } }
        } }
        section.card { (verdicts::table(listed, is_simulated, &Default::default(), None, |_| None)) (widgets::more(sorted.len(), listed.len())) }
        @for cohort in sorted.iter().take(details).filter_map(detail) {
            (cohorts::section(cohort, Extras { is_simulated, ..Extras::default() }))
        }
        @if sorted.len() > details { p.note { "This file has the details of the worst " (words::count(details, "cohort")) "." } }
    }
}
