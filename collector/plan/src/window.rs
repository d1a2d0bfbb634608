//! Maintenance windows: the hours of the week in which hosts may be restarted.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveTime, Weekday};
use chrono_tz::Tz;
use patchwatch_summary::{DAY, MINUTE};
use serde::{Deserialize, Serialize};

/// How far ahead `after_work` searches for open time.
const FARTHEST: i64 = 90 * DAY;

/// Written as `Mon-Fri 22:00-04:00 Europe/Berlin`. The days are those on which it opens.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Window {
    text: String,
    days: Vec<Weekday>,
    opens: NaiveTime,
    closes: NaiveTime,
    zone: Tz,
}

impl Window {
    fn is_open(&self, time: i64) -> bool {
        let local = DateTime::from_timestamp_millis(time).unwrap_or_default();
        let local = local.with_timezone(&self.zone);
        let (day, clock) = (local.weekday(), local.time());
        let opened_today = self.days.contains(&day) && clock >= self.opens;
        match self.opens < self.closes {
            true => opened_today && clock < self.closes,
            false => opened_today || self.days.contains(&day.pred()) && clock < self.closes,
        }
    }
}

/// With no window, any time will do.
pub(crate) fn is_open(windows: &[Window], time: i64) -> bool {
    windows.is_empty() || windows.iter().any(|window| window.is_open(time))
}

/// When work that starts at `from` and takes `work` milliseconds will end, if it runs only while a window is open.
pub(crate) fn after_work(windows: &[Window], from: i64, work: i64) -> i64 {
    if windows.is_empty() {
        return from + work;
    }
    let minutes = (from..from + FARTHEST).step_by(MINUTE as usize);
    let mut open = minutes.filter(|time| is_open(windows, *time));
    open.nth((work / MINUTE) as usize).unwrap_or(from + FARTHEST)
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unclear = |cause: &str| {
            format!(
                "the window {text:?} {cause}; write it as \"Mon-Fri 22:00-04:00 Europe/Berlin\""
            )
        };
        let (days, hours, zone) = match Vec::from_iter(text.split_whitespace())[..] {
            [days, hours, zone] => (days, hours, zone),
            [hours, zone] if !zone.contains(':') => ("Mon-Sun", hours, zone),
            _ => return Err(unclear("needs its hours and a time zone")),
        };
        let clock = |text: &str| match text {
            "24:00" => Some(NaiveTime::MIN),
            _ => NaiveTime::parse_from_str(text, "%H:%M").ok(),
        };
        let hours = hours.split_once('-').and_then(|(from, to)| clock(from).zip(clock(to)));
        let (opens, closes) = hours.ok_or_else(|| unclear("has unclear hours"))?;
        Ok(Self {
            text: text.into(),
            days: parse_days(days).ok_or_else(|| unclear("has unclear days"))?,
            opens,
            closes,
            zone: zone.parse().map_err(|_| unclear("has an unknown time zone"))?,
        })
    }
}

/// Parses a list of days and ranges, such as `Mon-Wed,Sat`.
fn parse_days(text: &str) -> Option<Vec<Weekday>> {
    let mut days = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (Weekday, Weekday) = (first.parse().ok()?, last.parse().ok()?);
        days.extend(std::iter::successors(Some(first), |day| (*day != last).then(|| day.succ())));
    }
    Some(days)
}

impl TryFrom<String> for Window {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Window> for String {
    fn from(window: Window) -> Self {
        window.text
    }
}

impl fmt::Display for Window {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_summary::HOUR;

    use super::*;

    fn at(text: &str) -> i64 {
        DateTime::parse_from_rfc3339(text).unwrap().timestamp_millis()
    }

    #[test]
    fn a_window_follows_its_zones_summer_time_and_runs_past_midnight() {
        let nights = ["Fri-Sat 22:00-04:00 Europe/Berlin".parse().unwrap()];
        for (time, expected) in [
            ("2026-01-09T20:59:00Z", false),
            ("2026-01-09T21:00:00Z", true),
            ("2026-07-10T20:00:00Z", true),
            ("2026-01-11T02:59:00Z", true),
            ("2026-01-11T03:00:00Z", false),
            ("2026-01-11T22:00:00Z", false),
        ] {
            assert_eq!(is_open(&nights, at(time)), expected, "{time}");
        }
        let done = after_work(&nights, at("2026-01-05T00:00:00Z"), 7 * HOUR);
        assert_eq!(done, at("2026-01-10T22:00:00Z"));
    }

    #[test]
    fn an_unclear_window_names_its_fault() {
        for (text, fault) in [
            ("Mon 22:00-04:00", "a time zone"),
            ("22-04 UTC", "unclear hours"),
            ("Mo 22:00-04:00 UTC", "unclear days"),
            ("22:00-04:00 Berlin", "unknown time zone"),
        ] {
            assert!(text.parse::<Window>().unwrap_err().contains(fault), "{text}");
        }
        let mut random = fastrand::Rng::with_seed(1);
        let words = ["Sat", "Sun", "-", ",", " ", "00:00", "24:00", "é", "UTC"];
        for _ in 0..20_000 {
            let text = String::from_iter((0..random.u8(..9)).filter_map(|_| random.choice(words)));
            if let Ok(window) = text.parse::<Window>() {
                assert!(after_work(&[window], 0, 0) < 7 * DAY, "{text}");
            }
        }
    }
}
