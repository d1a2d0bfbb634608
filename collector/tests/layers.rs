//! The direction of the collector's dependencies, where the compiler cannot hold it.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail them by panicking")]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

type Module = Vec<String>;

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|ending| ending == "rs")).collect()
}

/// Each module of a crate, with every path that it names through `crate::` or `super::`.
fn imports(source: &str) -> Vec<(Module, Module)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
    let mut found = Vec::new();
    for file in files(&root) {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let parts = relative.iter().map(|part| part.to_str().unwrap().to_owned());
        let module: Module =
            parts.filter(|part| !["mod", "lib", "main"].contains(&&**part)).collect();
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap();
        for (start, base) in
            [("crate::", &[][..]), ("super::", &module[..module.len().saturating_sub(1)])]
        {
            for rest in code.split(start).skip(1) {
                for path in paths(rest) {
                    found.push((module.clone(), base.iter().cloned().chain(path).collect()));
                }
            }
        }
    }
    found
}

/// The paths at the start of `text`, such as `a::b` or `a::{b, c}`.
fn paths(text: &str) -> Vec<Module> {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap_or(text.len());
    let (head, rest) = text.split_at(end);
    let group = rest.strip_prefix('{').filter(|_| head.is_empty() || head.ends_with("::"));
    let tails = group.map_or("", |group| group.split('}').next().unwrap()).split(',');
    let words = |path: String| path.split("::").map(str::to_owned).collect();
    tails.map(|tail| words(format!("{head}{}", tail.trim()))).collect()
}

/// Pairs of sibling modules, of which the first or something inside it uses the second.
fn edges(source: &str) -> BTreeSet<(String, String)> {
    let edge = |(from, to): (Module, Module)| {
        let at = from.iter().zip(&to).position(|(a, b)| a != b)?;
        Some((from[..=at].join("::"), to[..=at].join("::")))
    };
    imports(source).into_iter().filter_map(edge).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for source in ["src", "service/src", "analysis/src"] {
        let mut left = edges(source);
        assert!(left.len() > 50, "{source} has only {left:?}");
        // What remains once every edge with a loose end is gone lies on a circle.
        while let Some(loose) = left.iter().find(|(from, to)| {
            left.iter().all(|other| other.0 != *to) || left.iter().all(|other| other.1 != *from)
        }) {
            left.remove(&loose.clone());
        }
        assert!(left.is_empty(), "a circle in {source}: {left:#?}");
    }
}

#[test]
fn layers_use_only_those_below_them() {
    let layers = ["cli", "server", "http", "render"];
    let depth = |name: &str| layers.iter().position(|layer| *layer == name);
    for (from, to) in edges("src") {
        assert!(
            depth(&from).zip(depth(&to)).is_none_or(|(from, to)| from < to),
            "{from} uses {to}"
        );
        let is_front = |name: &str| ["http::api", "http::dashboard"].contains(&name);
        assert!(!(is_front(&from) && is_front(&to)), "{from} uses {to}");
    }
}

#[test]
fn the_service_knows_no_front_end_and_the_program_no_database() {
    let service = include_str!("../service/Cargo.toml");
    assert!(["axum", "clap", "maud", "sqlx"].iter().all(|name| !service.contains(name)));
    let program = include_str!("../Cargo.toml");
    assert!(["patchwatch-store", "sqlx"].iter().all(|name| !program.contains(name)));
}

/// PgBouncer shares prepared statements by their text, so one whose columns a migration changes
/// would fail until PgBouncer reconnects.
#[test]
fn every_statement_names_the_columns_that_it_takes_from_a_table() {
    for file in files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("store/src")) {
        let text = std::fs::read_to_string(&file).unwrap();
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        let words = words.replace("SELECT * FROM unnest", "");
        for all_columns in ["SELECT *", "RETURNING *", ".* ", ".*,", "\"TABLE "] {
            assert!(!words.contains(all_columns), "{} has {all_columns}", file.display());
        }
    }
}
