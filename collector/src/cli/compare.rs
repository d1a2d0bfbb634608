//! `patchwatch compare`: verdicts for two sets of runs that have no dates.

use std::path::PathBuf;

use anyhow::bail;
use patchwatch_analysis::{RunResult, compare_runs};
use patchwatch_formats::unify_results;
use serde_json::json;

use super::{print, print_json};
use crate::cli::analyze::JudgeArgs;
use crate::cli::read::ReadArgs;
use crate::render::text::{Style, comparison_report};

#[derive(Debug, clap::Args)]
pub(super) struct CompareArgs {
    /// Results without the patch: files, or folders of them
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    before: Vec<PathBuf>,
    /// Results with the patch
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    after: Vec<PathBuf>,
    #[command(flatten)]
    judge: JudgeArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    read: ReadArgs,
}

pub(super) async fn compare(args: CompareArgs) -> anyhow::Result<()> {
    let [mut before, mut after] = args.read.read_sides([&args.before, &args.after])?;
    unify_results(&mut before.results, &mut after.results);
    let labels = before.results.iter().chain(&after.results).map(|result| &result.labels);
    let options = args.judge.options(labels)?;
    let (mut impacts, unmatched) = compare_runs(&before.results, &after.results, &options);
    impacts
        .iter_mut()
        .for_each(|one| one.direction_assumed = before.assumed_directions.contains(&one.metric));
    if impacts.is_empty() {
        bail!(
            "no test case is on both sides: --before has {}, and --after has {}; a column that \
             names the side can be left out with --ignore-column",
            example(&before.results),
            example(&after.results)
        );
    }
    if args.json {
        let files = json!({"before": before.files, "after": after.files});
        return print_json(&json!({"impacts": impacts, "unmatched": unmatched, "files": files}));
    }
    let style = if args.markdown { Style::Markdown } else { Style::Text };
    print(&comparison_report([&before, &after], &impacts, &unmatched, style))
}

fn example(results: &[RunResult]) -> String {
    let Some(one) = results.iter().find(|result| result.value > 0.0) else {
        return "no value above zero".to_owned();
    };
    let unit = one.unit.as_ref().map(|unit| format!(" in {unit:?}")).unwrap_or_default();
    format!("{:?}{unit} of {:?}", one.metric, one.labels)
}
