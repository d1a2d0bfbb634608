//! JSON documents that follow each other in a file, one a line or spread over many.

use serde_json::Value;

use crate::Cause;
use crate::error::ParseError;
use crate::text::Text;

/// What to do with a line between documents that starts none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OtherLines {
    Skipped,
    Refused,
}

/// Visits each document with the line that it starts on. One is held in memory at a time.
pub(crate) fn documents(
    mut text: Text,
    other_lines: OtherLines,
    mut visit: impl FnMut(u64, Value) -> Result<(), ParseError>,
) -> Result<(), ParseError> {
    let (mut pending, mut first_line) = (String::new(), 0);
    text.raw_lines(|number, line| {
        let starts = pending.is_empty();
        if starts
            && (is_filler(line) || other_lines == OtherLines::Skipped && !line.starts_with('{'))
        {
            return Ok(());
        }
        if starts {
            first_line = number;
        }
        pending.extend([line, "\n"]);
        // Parsing after every line would take quadratic time, so it is tried only at an unindented
        // bracket, where a document is likely to end.
        let closer = if pending.starts_with('[') { "]" } else { "}" };
        if !starts && line.trim_end() != closer {
            return Ok(());
        }
        match parse(&pending) {
            Err(error) if error.is_eof() => Ok(()),
            Err(error) => Err(malformed(&error, first_line)),
            Ok(all) => {
                pending.clear();
                all.into_iter().try_for_each(|document| visit(first_line, document))
            }
        }
    })?;
    let rest = parse(&pending).map_err(|error| malformed(&error, first_line))?;
    rest.into_iter().try_for_each(|document| visit(first_line, document))
}

/// A blank line, a comment, or a Markdown fence.
pub(crate) fn is_filler(line: &str) -> bool {
    let line = line.trim();
    line.is_empty() || ["#", "//", "```"].iter().any(|mark| line.starts_with(mark))
}

/// A figure that is there, and is not negative.
pub(crate) fn figure(value: &Value) -> Option<f64> {
    value.as_f64().filter(|figure| (0.0..1e18).contains(figure))
}

/// A string, number or boolean as text.
pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn parse(text: &str) -> serde_json::Result<Vec<Value>> {
    let all =
        |text: &str| serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>();
    // Python and C write these bare, though JSON has no such values.
    all(text).or_else(|_| {
        let nulled = |text: String, word| {
            text.replace(&format!(":{word}"), ":null").replace(&format!(": {word}"), ": null")
        };
        all(&["NaN", "nan", "-nan", "Infinity", "-Infinity"]
            .into_iter()
            .fold(text.to_owned(), nulled))
    })
}

fn malformed(error: &serde_json::Error, first_line: u64) -> ParseError {
    let words = error.to_string();
    let words = words.split(" at line ").next().unwrap_or_default().to_owned();
    // An error at column 0 was caused by the line feed that ends the previous line.
    let back = 1 + usize::from(error.column() == 0);
    let further = if error.is_eof() { 0 } else { error.line().saturating_sub(back) };
    Cause::BadJson(words).at(first_line + further as u64)
}
