//! Dates and times in their usual spellings. Without a zone they are UTC.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

use crate::error::excerpt;
use crate::{Cause, DateOrder};

/// A moment, or a whole day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct When {
    /// Unix milliseconds.
    pub time: i64,
    /// No time of day was given, and `time` is midnight UTC.
    pub whole_day: bool,
}

/// Reads RFC 3339, Unix time from seconds to nanoseconds, and dates in digits or with month names.
///
/// `order` is needed only for a date that reads both ways, such as 03/01/2018.
pub fn parse_when(text: &str, order: Option<DateOrder>) -> Result<When, Cause> {
    let text = text.trim();
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Ok(When { time: time.timestamp_millis(), whole_day: false });
    }
    if let Some(when) = digits_only(text) {
        return Ok(when);
    }
    let read = |order| spelled(text, order);
    let when = match order {
        Some(order) => read(order),
        None => match (read(DateOrder::DayFirst), read(DateOrder::MonthFirst)) {
            // Nobody writes the month first between dots.
            (Some(when), Some(_)) if is_dotted(text) => Some(when),
            (Some(one), Some(other)) if one != other => {
                return Err(Cause::AmbiguousDate(excerpt(text)));
            }
            (one, other) => one.or(other),
        },
    };
    when.ok_or_else(|| Cause::BadTime(excerpt(text)))
}

/// The last date in a path, such as `2018-01-03/ycsb.txt` or `run-20180103T1400.log`.
pub(crate) fn in_path(path: &str) -> Option<i64> {
    const SHAPES: [(&str, &str); 7] = [
        ("dddd-dd-dd-dd-dd-dd", "%Y%m%d%H%M%S"),
        ("dddd-dd-dd-dd-dd", "%Y%m%d%H%M"),
        ("dddd-dd-dd-dddddd", "%Y%m%d%H%M%S"),
        ("dddddddd-dddddd", "%Y%m%d%H%M%S"),
        ("dddddddd-dddd", "%Y%m%d%H%M"),
        ("dddd-dd-dd", "%Y%m%d"),
        ("dddddddd", "%Y%m%d"),
    ];
    let shape_of = |byte: u8| match byte {
        b'0'..=b'9' => 'd',
        b'-' | b'_' | b'.' | b':' | b' ' | b'T' | b'/' => '-',
        _ => 'x',
    };
    let shape: String = path.bytes().map(shape_of).collect();
    let read = |at: usize, (pattern, format): (&str, &str)| {
        let alone =
            !shape[..at].ends_with('d') && !shape[at..].strip_prefix(pattern)?.starts_with('d');
        let digits = alone
            .then(|| path[at..at + pattern.len()].replace(|c: char| !c.is_ascii_digit(), ""))?;
        let time = NaiveDateTime::parse_from_str(&digits, format)
            .or_else(|_| NaiveDate::parse_from_str(&digits, "%Y%m%d").map(NaiveDateTime::from));
        Some(time.ok()?.and_utc().timestamp_millis())
    };
    let mut years = path.rmatch_indices("20").map(|(at, _)| at);
    years.find_map(|at| SHAPES.into_iter().find_map(|shape| read(at, shape)))
}

/// The order that a date proves, by being valid one way only.
pub(crate) fn proven_order(text: &str) -> Option<DateOrder> {
    match (spelled(text, DateOrder::DayFirst), spelled(text, DateOrder::MonthFirst)) {
        (Some(_), None) => Some(DateOrder::DayFirst),
        (None, Some(_)) => Some(DateOrder::MonthFirst),
        _ => None,
    }
}

fn is_dotted(text: &str) -> bool {
    text.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.')
}

/// 20180103, 20180103T140000Z, or Unix time, whose unit follows from its size.
fn digits_only(text: &str) -> Option<When> {
    if text.starts_with("19") || text.starts_with("20") {
        let digits = text.trim_end_matches('Z').replacen(['T', '_'], "", 1);
        if digits.bytes().all(|byte| byte.is_ascii_digit()) && matches!(digits.len(), 8 | 14) {
            let date = NaiveDate::parse_from_str(&digits[..8], "%Y%m%d").ok()?;
            let whole_day = digits.len() == 8;
            let clock = if whole_day { "000000" } else { &digits[8..] };
            let clock = NaiveTime::parse_from_str(clock, "%H%M%S").ok()?;
            return Some(When {
                time: date.and_time(clock).and_utc().timestamp_millis(),
                whole_day,
            });
        }
    }
    let number: f64 = text.parse().or_else(|_| text.replacen(',', ".", 1).parse()).ok()?;
    let millis = match number {
        0.0..1e11 => number * 1e3,
        1e11..1e14 => number,
        1e14..1e17 => number / 1e3,
        1e17..1e20 => number / 1e6,
        _ => return None,
    };
    Some(When { time: millis.round() as i64, whole_day: false })
}

/// A date, then perhaps a clock and a zone; or the clock in the middle, as `date` prints it.
fn spelled(text: &str, order: DateOrder) -> Option<When> {
    let text = text.to_ascii_lowercase();
    let Some(colon) = text.find(':') else {
        let time = date(&text, order)?.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
        return Some(When { time, whole_day: true });
    };
    let day = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    let rest = &text[day.len()..];
    let (clock, rest) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(rest.len()),
    );
    let mut day = match day.strip_suffix(['t', '_']) {
        Some(day) if day.ends_with(|c: char| c.is_ascii_digit()) => day.to_owned(),
        _ => day.to_owned(),
    };
    let (mut clock, mut twelve_hour, mut east) = (clock.replace(',', "."), "", None);
    for word in rest.split_whitespace() {
        match word {
            "am" | "pm" => twelve_hour = word,
            _ if word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit()) => {
                day = format!("{day} {word}");
            }
            // Go prints the zone's name after its offset.
            _ if east.is_some() && word.bytes().all(|byte| byte.is_ascii_alphabetic()) => {}
            _ => east = Some(zone_minutes(word)?),
        }
    }
    if clock.matches(':').count() == 1 {
        clock += ":00";
    }
    let format = if twelve_hour.is_empty() { "%H:%M:%S%.f" } else { "%I:%M:%S%.f%p" };
    let clock = NaiveTime::parse_from_str(&(clock + twelve_hour), format).ok()?;
    let local = date(&day, order)?.and_time(clock).and_utc().timestamp_millis();
    Some(When { time: local - east.unwrap_or(0) * 60_000, whole_day: false })
}

/// Minutes east of UTC. Names such as CST mean several zones, so they are refused.
fn zone_minutes(word: &str) -> Option<i64> {
    let offset = ["utc", "gmt", "z"].iter().find_map(|name| word.strip_prefix(name));
    let offset = offset.unwrap_or(word).replace(':', "");
    if offset.is_empty() {
        return Some(0);
    }
    let number = i64::from(offset.parse::<i16>().ok().filter(|_| offset.starts_with(['+', '-']))?);
    let minutes = if offset.len() <= 3 { number * 60 } else { number / 100 * 60 + number % 100 };
    (minutes.abs() <= 14 * 60).then_some(minutes)
}

fn date(text: &str, order: DateOrder) -> Option<NaiveDate> {
    let mut named_month = None;
    let mut numbers = Vec::new();
    for word in text.split([' ', '-', '/', '.', ',']).filter(|word| !word.is_empty()) {
        if let Ok(month) = word.parse::<chrono::Month>() {
            named_month = Some(month.number_from_month());
        } else if word != "at" && word.parse::<chrono::Weekday>().is_err() {
            let digits = ["st", "nd", "rd", "th"].iter().find_map(|end| word.strip_suffix(end));
            numbers.push(u32::from(digits.unwrap_or(word).parse::<u16>().ok()?));
        }
    }
    let (year, month, day) = match (named_month, numbers.as_slice(), order) {
        (Some(month), &[year @ 1000..=9999, day] | &[day, year], _)
        | (None, &[year @ 1000..=9999, month, day], _)
        | (None, &[day, month, year], DateOrder::DayFirst)
        | (None, &[month, day, year], DateOrder::MonthFirst) => (year, month, day),
        _ => return None,
    };
    let year = match year {
        0..70 => year + 2000,
        70..100 => year + 1900,
        1900..=9999 => year,
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)
}
