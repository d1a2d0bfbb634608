//! Numbers as people write them: decimal commas, thousands separators and gaps.

use crate::Decimal;

/// Those that are no time, as Grafana and others write them after a number.
const UNITS: &str = "% ops/s req/s tps qps rps rd/s wr/s io/s c/s p/s evt/s msg/s rows/s rec/s ops/m req/m rd/m wr/m c/m B B/s b/s";

/// Whether a cell says that there is no measurement.
pub(crate) fn is_gap(text: &str) -> bool {
    const GAPS: [&str; 16] = [
        "undefined",
        "no data",
        "",
        "-",
        "na",
        "n/a",
        "nan",
        "null",
        "none",
        "\\n",
        "inf",
        "+inf",
        "-inf",
        "infinity",
        "-infinity",
        "#n/a",
    ];
    // A spreadsheet's formula that had nothing to work on gives `#DIV/0!` or the like.
    text.starts_with('#') && text.ends_with('!')
        || GAPS.iter().any(|gap| text.eq_ignore_ascii_case(gap))
}

/// A finite number. Thousands separators must sit three digits apart.
pub(crate) fn parse(text: &str, decimal: Decimal) -> Option<f64> {
    let finite = |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite());
    let (mark, thousands) = match decimal {
        Decimal::Point => ('.', ','),
        Decimal::Comma => (',', '.'),
    };
    if let (Decimal::Point, Some(value)) = (decimal, finite(text)) {
        return Some(value);
    }
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let groups: Vec<_> = whole.split([thousands, ' ', '\'', '\u{a0}', '\u{202f}']).collect();
    if let [first, rest @ ..] = groups.as_slice()
        && !rest.is_empty()
    {
        let first = first.trim_start_matches(['-', '+']);
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if !leads || rest.iter().any(|group| group.len() != 3) {
            return None;
        }
    }
    finite(&format!("{}.{fraction}", groups.concat()))
}

/// The decimal mark that a cell proves, by being a number with one mark and not with the other.
pub(crate) fn proven_decimal(text: &str) -> Option<Decimal> {
    if !text.contains(['.', ',']) {
        return None;
    }
    match (parse(text, Decimal::Point), parse(text, Decimal::Comma)) {
        (Some(_), None) => Some(Decimal::Point),
        (None, Some(_)) => Some(Decimal::Comma),
        _ => None,
    }
}

/// A figure as a program prints it in any locale: no thousands separators, and not negative.
pub(crate) fn printed(text: &str) -> Option<f64> {
    let text = text.trim();
    let value: f64 = text.parse().or_else(|_| text.replacen(',', ".", 1).parse()).ok()?;
    (0.0..1e18).contains(&value).then_some(value)
}

/// Seconds as milliseconds, if a calendar could hold that many.
pub(crate) fn millis(seconds: f64) -> Option<i64> {
    (0.0..1e11).contains(&seconds).then(|| (seconds * 1e3).round() as i64)
}

/// The usual spelling of a unit that may follow a number.
pub(crate) fn unit(text: &str) -> Option<&'static str> {
    let other = || UNITS.split(' ').find(|unit| *unit == text);
    time_unit(text).map(|(usual, _)| usual).or_else(other)
}

/// The usual spelling of a unit of time, and the microseconds in it.
pub(crate) fn time_unit(text: &str) -> Option<(&'static str, f64)> {
    match text {
        "ns" | "nsec" | "nanos" | "nanoseconds" => Some(("ns", 1e-3)),
        "us" | "µs" | "μs" | "usec" | "micros" | "microseconds" => Some(("us", 1.0)),
        "ms" | "msec" | "millis" | "milliseconds" => Some(("ms", 1e3)),
        "s" | "sec" | "secs" | "seconds" => Some(("s", 1e6)),
        _ => None,
    }
}

/// "1.2 ms" is "1.2" in `ms`.
pub(crate) fn split_unit(cell: &str) -> (&str, Option<&'static str>) {
    let (number, unit, _) = split_scaled(cell);
    (number, unit)
}

/// "1.05K ops/s" is "1.05" in `ops/s`, times 1,000.
pub(crate) fn split_scaled(cell: &str) -> (&str, Option<&'static str>, f64) {
    let number = cell.trim_end_matches(|letter: char| !letter.is_ascii_digit());
    let suffix = &cell[number.len()..];
    // A block size such as `4k` or `8KB` names a test case.
    let is_formatted = suffix.contains([' ', '\u{a0}']) || number.contains(['.', ',']);
    let plain = unit(suffix.trim_start())
        .filter(|unit| is_formatted || *unit != "B")
        .map(|unit| (Some(unit), 1.0));
    match plain.or_else(|| scaled_unit(suffix.trim_start()).filter(|_| is_formatted)) {
        Some((unit, scale)) if !number.is_empty() => (number, unit, scale),
        _ => (cell, None, 1.0),
    }
}

fn scaled_unit(text: &str) -> Option<(Option<&'static str>, f64)> {
    const KIBI: f64 = 1024.0;
    const PREFIXES: [(&str, f64); 13] = [
        ("Ki", KIBI),
        ("Mi", KIBI * KIBI),
        ("Gi", KIBI * KIBI * KIBI),
        ("Ti", KIBI * KIBI * KIBI * KIBI),
        ("Mil", 1e6),
        ("Bil", 1e9),
        ("Tri", 1e12),
        ("K", 1e3),
        ("k", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("B", 1e9),
        ("T", 1e12),
    ];
    match text {
        "min" | "mins" => Some((Some("s"), 60.0)),
        "hour" | "hours" => Some((Some("s"), 3600.0)),
        _ => PREFIXES.iter().find_map(|(prefix, scale)| {
            match text.strip_prefix(prefix)?.trim_start() {
                "" => Some((None, *scale)),
                rest => Some((Some(UNITS.split(' ').find(|unit| *unit == rest)?), *scale)),
            }
        }),
    }
}

/// The microseconds in a unit of time.
pub(crate) fn micros_in(unit: &str) -> Option<f64> {
    time_unit(&unit.trim().to_lowercase()).map(|(_, micros)| micros)
}

/// What turns a number in one unit into the same amount in another.
pub(crate) fn factor(from: &str, to: &str) -> Option<f64> {
    if from == to { Some(1.0) } else { Some(micros_in(from)? / micros_in(to)?) }
}

pub(crate) fn is_number(text: &str) -> bool {
    let (text, _) = split_unit(text);
    parse(text, Decimal::Point).or_else(|| parse(text, Decimal::Comma)).is_some()
}
