//! Merges flags, environment and file. The file's keys become flags, so one parser checks all.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches};
use toml::{Table, Value};

use super::AgentConfig;

const PREFIX: &str = "PATCHWATCH_AGENT_";

pub(super) fn merge() -> anyhow::Result<AgentConfig> {
    let given = command().get_matches();
    refuse_misspelt_variables()?;
    let mut config = AgentConfig::from_arg_matches(&given)?;
    let path = config.file();
    if config.config.is_none() && !path.exists() {
        return Ok(config);
    }

    let in_file = || format!("in {}", path.display());
    let flags = file_flags(&read(&path)?).with_context(in_file)?;
    let (kept, overridden): (Vec<_>, Vec<_>) =
        flags.into_iter().partition(|(id, _)| !is_given(&given, id));
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let after_program = arguments.len().min(1);
    arguments.splice(after_program..after_program, kept.into_iter().map(|(_, flag)| flag.into()));
    config = parse(arguments).with_context(in_file)?;

    // Labels are merged rather than overridden, so a fleet-wide file and a host's flags can each
    // set some.
    let labels = overridden.into_iter().filter(|(id, _)| id == "label").map(|(_, flag)| flag);
    let arguments = std::iter::once(String::new()).chain(labels).map(OsString::from).collect();
    config.label.splice(0..0, parse(arguments).with_context(in_file)?.label);
    Ok(config)
}

/// Lets every flag be given after a subcommand too, and gives each an environment variable.
pub(crate) fn command() -> Command {
    AgentConfig::command().mut_args(|arg| {
        let variable = format!("{PREFIX}{}", arg.get_id().as_str().to_uppercase());
        let arg = if arg.get_env().is_none() { arg.env(variable) } else { arg };
        let arg = arg.global(true).hide_env_values(true);
        match arg.get_action() {
            ArgAction::SetTrue => arg.value_parser(clap::builder::BoolishValueParser::new()),
            _ if matches!(arg.get_id().as_str(), "label" | "watch_port") => {
                arg.value_delimiter(',')
            }
            _ => arg,
        }
    })
}

fn parse(arguments: Vec<OsString>) -> anyhow::Result<AgentConfig> {
    let matches = command().try_get_matches_from(arguments).map_err(|error| {
        let text = error.to_string();
        anyhow!("{}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
    })?;
    Ok(AgentConfig::from_arg_matches(&matches)?)
}

fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue)
}

fn read(path: &Path) -> anyhow::Result<Table> {
    let shown = path.display();
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read the settings in {shown}; check --config"))?;
    // The error's own rendering quotes the line, which may hold a password.
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        anyhow!("{shown} is not valid TOML; fix line {line}: {}", error.message())
    })
}

/// The id and the text of a flag for each value in the file.
fn file_flags(table: &Table) -> anyhow::Result<Vec<(String, String)>> {
    let command = command();
    let keys = || command.get_arguments().filter(|arg| arg.get_id() != "config");
    let mut flags = Vec::new();
    for (key, value) in table {
        let id = key.replace('-', "_");
        let Some(arg) = keys().find(|arg| arg.get_id() == &id) else {
            match nearest(&id, keys().map(|arg| arg.get_id().as_str())) {
                Some(known) => bail!("unknown key `{key}`; did you mean `{known}`?"),
                None => bail!("unknown key `{key}`; the keys are the flags that --help lists"),
            }
        };
        let texts = flags_for(arg, value).with_context(|| format!("key `{key}`"))?;
        flags.extend(texts.into_iter().map(|text| (id.clone(), text)));
    }
    Ok(flags)
}

fn flags_for(arg: &Arg, value: &Value) -> anyhow::Result<Vec<String>> {
    let long = arg.get_long().unwrap_or_default();
    let flag = |prefix: &str, value: &Value| match value {
        Value::String(text) => Ok(format!("--{long}={prefix}{text}")),
        Value::Integer(number) => Ok(format!("--{long}={prefix}{number}")),
        Value::Float(number) => Ok(format!("--{long}={prefix}{number}")),
        other => bail!("write a string or a number, not this {}", other.type_str()),
    };
    match (arg.get_action(), value) {
        (ArgAction::SetTrue, Value::Boolean(on)) => {
            Ok(on.then(|| format!("--{long}")).into_iter().collect())
        }
        (ArgAction::SetTrue, _) => bail!("write true or false"),
        (ArgAction::Append, Value::Array(values)) => values.iter().map(|v| flag("", v)).collect(),
        (ArgAction::Append, Value::Table(pairs)) => {
            pairs.iter().map(|(name, value)| flag(&format!("{name}="), value)).collect()
        }
        _ => Ok(vec![flag("", value)?]),
    }
}

/// Only near misses are refused: Kubernetes sets variables such as `PATCHWATCH_AGENT_PORT`.
fn refuse_misspelt_variables() -> anyhow::Result<()> {
    let command = command();
    let known = command.get_arguments().filter_map(|arg| arg.get_env()?.to_str());
    let known: Vec<_> = known.chain(["PATCHWATCH_TOKEN"]).collect();
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let prefix = if name.starts_with(PREFIX) { PREFIX } else { "PATCHWATCH_" };
        let siblings = known.iter().filter_map(|known| known.strip_prefix(prefix));
        if let Some(word) = name.strip_prefix(prefix)
            && let Some(meant) = nearest(word, siblings).filter(|meant| *meant != word)
        {
            bail!("unknown environment variable {name}; did you mean {prefix}{meant}?");
        }
    }
    Ok(())
}

fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = known.map(|name| (strsim::osa_distance(word, name), name));
    let allowed = if word.len() > 6 { 2 } else { 1 };
    distances.min().filter(|&(distance, _)| distance <= allowed).map(|(_, name)| name)
}
