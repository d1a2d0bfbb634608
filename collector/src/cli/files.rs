//! Opens the files and folders that a command names, and shows how far reading has come.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use patchwatch_formats::{ReadOptions, Reader, Table};

/// Less than this is read before anyone could watch.
const LARGE_BYTES: u64 = 8 << 20;

/// With `by_modified`, a file that holds no time is dated by its last change.
pub(super) fn read_all(
    paths: &[PathBuf],
    options: &ReadOptions,
    by_modified: bool,
) -> anyhow::Result<Table> {
    let (mut files, mut seen) = (Vec::new(), BTreeSet::new());
    for path in paths {
        gather(path, &mut seen, &mut files).with_context(|| format!("cannot read {path:?}"))?;
    }
    ensure!(!files.is_empty(), "there is no file in {paths:?}");
    let bytes = files.iter().filter_map(|path| path.metadata().ok()).map(|about| about.len()).sum();
    let progress = match bytes {
        ..LARGE_BYTES => ProgressBar::hidden(),
        _ => progress_bar(bytes, "reading {bytes} of {total_bytes}"),
    };
    let mut reader = Reader::default();
    for path in files {
        let (source, modified) = open(&path).with_context(|| format!("cannot read {path:?}"))?;
        let time = if by_modified { modified } else { options.time };
        let options = ReadOptions { time, ..options.clone() };
        reader.add(&path.to_string_lossy(), progress.wrap_read(source), &options)?;
    }
    let table = reader.finish()?;
    let series = table.series.iter().map(|series| &series.metric);
    let metrics: BTreeSet<_> = series.chain(table.results.iter().map(|one| &one.metric)).collect();
    for (name, _) in &options.directions {
        ensure!(
            metrics.iter().any(|metric| patchwatch_formats::is_same_metric(metric, name)),
            "a direction is given for {name:?}, but the metrics are {metrics:?}"
        );
    }
    Ok(table)
}

/// A bar that shows only on a terminal, and leaves nothing behind.
pub(crate) fn progress_bar(length: u64, words: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{words} {{wide_bar}} {{eta}}"));
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A file that is named twice is read once, or one run would count as two.
fn gather(path: &Path, seen: &mut BTreeSet<PathBuf>, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.into())) {
        return Ok(());
    }
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    let mut entries = path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    // Spark leaves `_SUCCESS` and checksums beside its results.
    entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']));
    entries.sort_by_key(|entry| entry.file_name());
    entries.iter().try_for_each(|entry| gather(&entry.path(), seen, files))
}

/// The contents, and when they last changed.
fn open(path: &Path) -> io::Result<(Box<dyn Read>, Option<i64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(path)?;
    let modified = DateTime::<Utc>::from(file.metadata()?.modified()?);
    Ok((Box::new(file), Some(modified.timestamp_millis())))
}
