//! Rollouts' verdicts, with their evidence.

use std::collections::BTreeSet;

use patchwatch_analysis::{Decision, Finding, Impact, Part, PartKind, Verdict, Where};

use super::style::Style;
use crate::render::words;

const MOST_PARTS: usize = 5;

/// For each rollout, a table of its cohorts and then the evidence for each.
pub(super) fn impacts_table(impacts: &[Impact], style: Style) -> String {
    let mut blocks = Vec::new();
    for impacts in impacts.chunk_by(|a, b| a.rollout == b.rollout) {
        let labels: BTreeSet<_> = impacts.iter().flat_map(|impact| impact.cohort.keys()).collect();
        let labels: Vec<_> = labels.iter().map(|name| name.replace('_', " ")).collect();
        let cohort = if labels.is_empty() { "cohort".to_owned() } else { labels.join(" / ") };
        let header = [&cohort, "verdict", "metric", "change", "95% interval", "compared with"];
        blocks.push(style.heading(&format!("rollout {}", impacts[0].rollout)));
        blocks.push(style.table(header, &impacts.iter().map(row).collect::<Vec<_>>()));
        blocks.extend(
            impacts.iter().map(|impact| style.list(&impact.cohort_name(), &details(impact))),
        );
    }
    blocks.join("\n")
}

pub(super) fn row(impact: &Impact) -> [String; 6] {
    let ended = if impact.ended.is_some() { " (ended)" } else { "" };

    [
        impact.cohort_name(),
        format!("{}{ended}", impact.verdict),
        words::in_role(
            words::metric(&impact.metric, impact.stream.as_deref()),
            impact.role.as_deref(),
        ),
        impact.change_pct.map(words::percent).unwrap_or_default(),
        impact.interval_pct.map(words::interval).unwrap_or_default(),
        [words::basis(impact)]
            .into_iter()
            .chain(impact.direction_assumed.then(|| words::assumed_direction(&impact.metric)))
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("; "),
    ]
}

/// The evidence, then the other metrics and workloads that clearly moved.
fn details(impact: &Impact) -> Vec<String> {
    let decides = |one: &&Finding| {
        one.decision != Decision::Pass && one.moved().is_some_and(|moved| moved.slice != Where::All)
    };
    let mut lines: Vec<_> = impact
        .findings
        .iter()
        .filter(decides)
        .map(Finding::sentence)
        .chain(impact.ended.clone())
        .chain(words::pooled(impact))
        .chain(impact.evidence.clone())
        .collect();
    let roles = impact.breakdown.iter().filter(|part| part.kind == PartKind::Role);
    lines.splice(
        0..0,
        roles.map(|part| {
            let size = part.change_pct.zip(part.interval_pct).map(|(change, interval)| {
                format!(" {} ({})", words::percent(change), words::interval(interval))
            });
            format!(
                "As {}: {}, {}{}.",
                part.name,
                part.verdict,
                words::metric(&part.metric, part.stream.as_deref()),
                size.unwrap_or_default()
            )
        }),
    );
    for (kind, title) in [(PartKind::Metric, "Other metrics"), (PartKind::Workload, "Workloads")] {
        let moved = |part: &&Part| {
            let headline = kind == PartKind::Metric
                && (&part.metric, &part.stream, &part.role)
                    == (&impact.metric, &impact.stream, &impact.role);
            let clear = matches!(part.verdict, Verdict::Regression | Verdict::Improvement);
            part.kind == kind && clear && !headline
        };
        let mut parts: Vec<_> = impact.breakdown.iter().filter(moved).collect();
        let size = |part: &Part| part.change_pct.unwrap_or_default().abs();
        parts.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let named: Vec<_> = parts.into_iter().map(part_text).collect();
        lines.extend((!named.is_empty()).then(|| {
            format!("{title} that moved: {}.", words::list(&named, MOST_PARTS, named.len()))
        }));
    }
    lines
}

fn part_text(part: &Part) -> String {
    let name = if part.kind == PartKind::Metric {
        words::in_role(words::metric(&part.name, part.stream.as_deref()), part.role.as_deref())
    } else {
        part.name.clone()
    };
    format!("{name} {}", words::percent(part.change_pct.unwrap_or_default()))
}
