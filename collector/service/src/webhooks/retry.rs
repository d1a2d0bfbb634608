//! What a receiver's answer means for a message.

use std::time::Duration;

use chrono::{DateTime, Utc};
use patchwatch_store::DeliveryOutcome;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use super::format::{REPEAT_EVERY, WebhookFormat};

/// Seconds before each further attempt: 27 hours in all.
const RETRY_SECONDS: [u64; 15] =
    [2, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14_400, 18_000, 21_600, 28_800];
const LONGEST_WAIT: Duration = Duration::from_secs(8 * 3600);
/// PagerDuty counts its limit by the minute.
const MAX_PAUSE_WITHOUT_RETRY_AFTER: Duration = Duration::from_secs(60);

/// `status` is `None` when no answer came. `asked` is the answer's `Retry-After`.
pub(super) fn outcome(
    format: WebhookFormat,
    status: Option<StatusCode>,
    asked: Duration,
    attempts: i32,
) -> DeliveryOutcome {
    let scheduled = usize::try_from(attempts - 1).ok().and_then(|index| RETRY_SECONDS.get(index));
    match (status, scheduled) {
        (Some(status), _) if status.is_success() => DeliveryOutcome::Delivered,
        (Some(StatusCode::GONE), _) => DeliveryOutcome::Gone,
        (Some(status), _) if format.is_final(status) => DeliveryOutcome::Failed,
        (_, None) => DeliveryOutcome::Failed,
        (_, Some(&seconds)) => {
            // Alertmanager forgets its alerts when it restarts, so it is never left for long.
            let longest =
                if format == WebhookFormat::Alertmanager { REPEAT_EVERY } else { LONGEST_WAIT };
            let wait = Duration::from_secs(seconds).min(longest);
            DeliveryOutcome::RetryIn(wait.mul_f64(1.0 + fastrand::f64() / 5.0).max(asked))
        }
    }
}

/// How long all of the webhook's messages must wait. A 429 applies to the sender, not to one message.
/// If it gives no `Retry-After`, they all wait for this message's next attempt, but at most a minute.
pub(super) fn pause(
    status: Option<StatusCode>,
    asked: Duration,
    outcome: DeliveryOutcome,
) -> Duration {
    match (status, outcome) {
        (Some(StatusCode::TOO_MANY_REQUESTS), DeliveryOutcome::RetryIn(wait))
            if asked.is_zero() =>
        {
            wait.min(MAX_PAUSE_WITHOUT_RETRY_AFTER)
        }
        _ => asked,
    }
}

/// Zero if the receiver asked for no pause.
pub(super) fn retry_after(headers: &HeaderMap, now: DateTime<Utc>) -> Duration {
    let text = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()).unwrap_or("").trim();
    let until_date = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - now).to_std().ok();
    let asked = text.parse().map(Duration::from_secs).ok().or_else(until_date);
    asked.unwrap_or_default().min(LONGEST_WAIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(format: WebhookFormat, status: u16) -> Vec<Duration> {
        let status = StatusCode::from_u16(status).ok();
        let wait = |attempts| match outcome(format, status, Duration::ZERO, attempts) {
            DeliveryOutcome::RetryIn(wait) => Some(wait),
            _ => None,
        };
        (1..).map_while(wait).collect()
    }

    #[test]
    fn retries_last_over_a_day_and_then_stop() {
        for (format, status) in [
            (WebhookFormat::Json, 302),
            (WebhookFormat::Json, 404),
            (WebhookFormat::Slack, 429),
            (WebhookFormat::Pagerduty, 500),
        ] {
            let hours = waits(format, status).iter().sum::<Duration>().as_secs() / 3600;
            assert!((24..36).contains(&hours), "{format:?} {status}: {hours}");
        }
    }

    #[test]
    fn what_a_service_calls_permanent_is_not_retried() {
        for (format, status) in [
            (WebhookFormat::Slack, 403),
            (WebhookFormat::Pagerduty, 400),
            (WebhookFormat::Alertmanager, 400),
        ] {
            assert_eq!(waits(format, status), []);
        }
    }

    #[test]
    fn an_alertmanager_that_is_down_is_tried_about_every_minute() {
        let longest = waits(WebhookFormat::Alertmanager, 500).into_iter().max().unwrap();
        assert!((60..=72).contains(&longest.as_secs()));
    }

    #[test]
    fn a_429_that_names_no_time_pauses_the_whole_webhook() {
        let seconds = |status: u16, wait| {
            let outcome = DeliveryOutcome::RetryIn(Duration::from_secs(wait));
            pause(StatusCode::from_u16(status).ok(), Duration::ZERO, outcome).as_secs()
        };
        assert_eq!([seconds(429, 5), seconds(429, 3600), seconds(500, 5)], [5, 60, 0]);
    }

    #[test]
    fn retry_after_is_honoured_as_seconds_or_a_date_and_within_reason() {
        let now = "2018-01-03T10:00:00Z".parse().unwrap();
        for (text, seconds) in
            [("90", 90), ("Wed, 03 Jan 2018 10:01:30 GMT", 90), ("18446744073709551615", 8 * 3600)]
        {
            let asked =
                retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]), now);
            let outcome =
                outcome(WebhookFormat::Json, Some(StatusCode::TOO_MANY_REQUESTS), asked, 1);
            assert_eq!(outcome, DeliveryOutcome::RetryIn(Duration::from_secs(seconds)));
        }
    }
}
