//! `patchwatch analyze`: files in, verdicts out, with no server.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use patchwatch_analysis::{
    CohortStep, Dataset, EventKind, Impact, Labels, Options, PatchEvent, SeriesStep,
    cohort_measures, judge, judged_series, label, rollouts, steps_in,
};
use patchwatch_formats::parse_when;
use patchwatch_service::overview::CohortDetail;
use patchwatch_summary::DAY;

use super::{print, print_json};
use crate::cli::read::{ReadArgs, SeriesArgs};
use crate::render::text::Style;
use crate::render::{html, text};

/// Finds steps and judges rollouts in files. Needs no server.
#[derive(Debug, clap::Args)]
pub(super) struct AnalyzeArgs {
    /// When everything was patched. A date without a time leaves that whole day out. Repeat it
    /// for stacked patches
    #[arg(long, value_name = "WHEN")]
    patch_at: Vec<String>,
    #[command(flatten)]
    judge: JudgeArgs,
    /// Days to use on each side of a host's patch [default: 7 runs of nightly data, else 15 before and all since]
    #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u16).range(1..))]
    window: Option<u16>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Also write a page with charts to this file. It needs no server
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    read: SeriesArgs,
}

/// How changes are grouped and weighed.
#[derive(Debug, clap::Args)]
pub(super) struct JudgeArgs {
    /// Form cohorts by this label. Repeat it to combine labels [default: instance_type]
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    by: Vec<String>,
    /// A change smaller than this many percent is no change
    #[arg(long, value_name = "PCT", default_value_t = Options::default().tolerance_pct)]
    tolerance: f64,
}

/// What `--json` prints.
#[derive(serde::Serialize)]
struct Findings<'a> {
    steps: Vec<SeriesStep>,
    impacts: Vec<Impact>,
    fleet_steps: Vec<CohortStep>,
    files: &'a [patchwatch_formats::Reading],
    #[serde(skip_serializing_if = "Option::is_none")]
    no_verdict: Option<String>,
}

pub(super) fn analyze(args: AnalyzeArgs) -> anyhow::Result<()> {
    // With the page's name forgotten, `--html *.csv` would write over the first of the results.
    if let Some(file) = args.html.as_ref().filter(|file| file.is_file()) {
        let is_page =
            |end: &OsStr| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm");
        ensure!(
            file.extension().is_some_and(is_page) || file.metadata()?.len() == 0,
            "--html would overwrite {file:?}; give a name that ends in .html"
        );
    }
    let table = args.read.read(None)?;
    let mut dataset = table.to_dataset();
    for text in &args.patch_at {
        dataset.events.push(declared(text, &args.read.how)?);
    }
    let mut options = args.judge.options(dataset.series.iter().map(|series| &series.labels))?;
    options.window_ms = args.window.map(|days| i64::from(days) * DAY);
    let (steps, fleet_steps) = steps_in(&dataset, &options.by);
    let mut impacts: Vec<_> =
        rollouts(&dataset).iter().flat_map(|id| judge(&dataset, id, &options)).collect();
    let mark = |impact: &mut Impact| {
        impact.direction_assumed = table.assumed_directions.contains(&impact.metric)
    };
    impacts.iter_mut().for_each(mark);
    let no_verdict =
        impacts.is_empty().then(|| format!("No rollout to judge: {}.", table.why_no_rollout()));
    if let Some(file) = &args.html {
        let mut details = in_detail(&dataset, &options);
        details.iter_mut().flatten().for_each(|cohort| mark(&mut cohort.impact));
        let read = text::reading_lines(&table);
        let page =
            html::pages::analysis::page(&dataset, &details, &steps, (&read, no_verdict.as_deref()));
        std::fs::write(file, page).with_context(|| format!("cannot write --html {file:?}"))?;
    }
    if args.json {
        return print_json(&Findings {
            steps,
            impacts,
            fleet_steps,
            files: &table.files,
            no_verdict,
        });
    }
    let style = if args.markdown { Style::Markdown } else { Style::Text };
    print(&text::findings(&table, (&impacts, no_verdict), (&steps, &fleet_steps), style))
}

impl JudgeArgs {
    pub(super) fn options<'a>(
        &self,
        labels: impl Iterator<Item = &'a Labels>,
    ) -> anyhow::Result<Options> {
        ensure!(
            self.tolerance.is_finite() && self.tolerance >= 0.0,
            "--tolerance must be zero or more"
        );
        let known: BTreeSet<_> = labels.flat_map(Labels::keys).collect();
        let mut by = Vec::new();
        for name in &self.by {
            let spelled = name.to_lowercase().replace([' ', '-'], "_");
            if !known.contains(&spelled) && spelled != label::INSTANCE_TYPE {
                bail!(
                    "--by names {name:?}, but the labels are {known:?}; --label-column makes a \
                     label of any column"
                );
            }
            by.push(spelled);
        }
        Ok(Options {
            by: if by.is_empty() { Options::default().by } else { by },
            tolerance_pct: self.tolerance,
            ..Options::default()
        })
    }
}

/// Each rollout's cohorts, with the series that they were judged on.
fn in_detail(dataset: &Dataset, options: &Options) -> Vec<Vec<CohortDetail>> {
    let cohorts = |id: &String| {
        let events: Vec<_> =
            dataset.events.iter().filter(|event| event.rollout == *id).cloned().collect();
        let detail = |impact: Impact| {
            let measures = cohort_measures(dataset, id, options, &impact.cohort);
            let series = judged_series(&measures, &impact, &dataset.events);
            CohortDetail { impact, series, events: events.clone(), ..CohortDetail::default() }
        };
        judge(dataset, id, options).into_iter().map(detail).collect::<Vec<_>>()
    };
    rollouts(dataset).iter().map(cohorts).filter(|cohorts| !cohorts.is_empty()).collect()
}

fn declared(text: &str, read: &ReadArgs) -> anyhow::Result<PatchEvent> {
    let Ok(when) = parse_when(text, read.date_order()) else {
        bail!("--patch-at {text:?} is not a clear date; write 2018-01-03 or 2018-01-03T14:00:00Z");
    };
    Ok(PatchEvent {
        rollout: text.to_owned(),
        time: when.time,
        kind: EventKind::Declared,
        whole_day: when.whole_day,
        ..PatchEvent::default()
    })
}
