//! How long the gate will need to pass a harmless patch, from placebo dates in a cohort's history.

use serde::{Deserialize, Serialize};

use super::Group;
use crate::judge::rehearsal::Rehearsal;
use crate::time::{DAY, span_in_words};
use crate::words::{count, of_stream};
use crate::{Labels, label, metric};

/// Each length of time is tried at this many dates.
const DATES: i64 = 7;

/// It is long enough if most of them pass.
const PASSES: usize = 4;

/// The first third of the history is only baseline.
const LEAD_IN_PART: i64 = 3;

/// No time is tried that is over this share of the history: three days of a week.
const LONGEST_SHARE: f64 = 0.45;

/// The first time tried is this many points, which is the least that a verdict takes.
const FEWEST_POINTS: i64 = 4;

/// Each time tried is this many times the last.
const GROWTH: f64 = 1.5;

/// A gate that needs longer than this gets advice on what would help.
const PATIENCE: i64 = DAY;

/// Up to this many other metrics are tried.
const OTHER_METRICS: usize = 4;

/// What the gate can be expected to do with the canaries of one instance type and role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Outlook {
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, String>))]
    pub cohort: Labels,
    pub hosts: usize,
    pub patched: usize,
    pub canaries: Vec<String>,
    /// Held back to the last stage.
    pub controls: Vec<String>,
    /// What would lead the verdict.
    pub metric: Option<String>,
    pub stream: Option<String>,
    /// About how long after the canaries' patch a harmless one would pass. Null if that is not known,
    /// or it `never` would.
    pub needs_seconds: Option<u64>,
    /// The placebos did not pass in the longest time that the history can show.
    pub never: bool,
    /// The same in a sentence.
    pub text: String,
    /// What would let it pass sooner, in sentences.
    pub help: Vec<String>,
}

impl Outlook {
    pub(super) fn new(group: &Group, canaries: &[&str], controls: &[&str], limit_pct: f64) -> Self {
        let names = |hosts: &[&str]| hosts.iter().map(|host| (*host).to_owned()).collect();
        let headline = group.rehearsals.first();
        let mut outlook = Self {
            cohort: group.cohort.clone(),
            hosts: group.hosts.len(),
            patched: group.hosts.iter().filter(|host| host.is_patched).count(),
            canaries: names(canaries),
            controls: names(controls),
            metric: headline.map(|one| one.series[0].metric.clone()),
            stream: headline.and_then(|one| one.series[0].label(label::STREAM)).map(str::to_owned),
            ..Self::default()
        };
        outlook.text = match headline {
            _ if canaries.is_empty() && outlook.patched > 0 => {
                "Its canaries are patched, so ask the gate.".to_owned()
            }
            _ if canaries.is_empty() => {
                "It has no canary: its hosts or their clusters are silent or short of headroom."
                    .to_owned()
            }
            Some(headline) => outlook.rehearse(group, headline, canaries, limit_pct),
            None => {
                "It has no history yet, so the gate will have nothing to compare with.".to_owned()
            }
        };
        outlook
    }

    /// Fills in the time and the help, and returns the sentence.
    fn rehearse(
        &mut self,
        group: &Group,
        headline: &Rehearsal,
        canaries: &[&str],
        limit_pct: f64,
    ) -> String {
        let (first, last) = headline.span();
        let longest = ((last - first) as f64 * LONGEST_SHARE) as i64;
        let grow =
            |time: &i64| (*time < longest).then(|| longest.min((*time as f64 * GROWTH) as i64));
        let shortest = Some(FEWEST_POINTS * headline.spacing).filter(|time| *time <= longest);
        let passes =
            |time: &i64| least_limit(headline, canaries, *time).is_some_and(|pct| pct < limit_pct);
        let needed = std::iter::successors(shortest, grow).find(passes);
        self.needs_seconds = needed.map(|time| time.unsigned_abs().div_ceil(1000));
        if needed.is_none_or(|time| time > PATIENCE) {
            let time = PATIENCE.max(FEWEST_POINTS * headline.spacing).min(longest);
            let Some(least) = least_limit(headline, canaries, time)
                .or_else(|| least_limit(headline, canaries, longest))
            else {
                return "Its history is too short to tell how long the gate will need.".to_owned();
            };
            self.help = help(group, canaries, time, limit_pct);
            self.help.push(format!(
                "A limit of {:.0}% would pass within {}.",
                least.max(limit_pct).floor() + 1.0,
                span_in_words(time)
            ));
        }
        self.never = needed.is_none();
        match needed {
            Some(time) => format!("A harmless patch should pass in about {}.", span_in_words(time)),
            None => format!(
                "It is too noisy for this limit: a harmless patch would not pass in {}, and may never.",
                span_in_words(longest)
            ),
        }
    }
}

/// The changes, other than to the limit, with which placebos pass within `time`.
fn help(group: &Group, canaries: &[&str], time: i64, limit_pct: f64) -> Vec<String> {
    let passes = |rehearsal, canaries: &[&str]| {
        least_limit(rehearsal, canaries, time).is_some_and(|pct| pct < limit_pct)
    };
    let within = span_in_words(time);
    let others = group
        .candidates
        .iter()
        .map(|host| host.name.as_str())
        .filter(|host| !canaries.contains(host));
    let order: Vec<_> = canaries.iter().copied().chain(others).collect();
    let sizes = std::iter::successors(Some(2 * canaries.len()), |size| Some(2 * size));
    let measured = group.rehearsals[0].series.len();
    let mut sizes = sizes.take_while(|size| *size <= order.len().min(measured) / 2);
    let more = sizes.find(|size| passes(&group.rehearsals[0], &order[..*size]));
    let more = more.map(|size| {
        format!("With {} in the first wave, it would pass within {within}.", count(size, "host"))
    });
    // Throughput mostly follows demand, and so says little of a patch.
    let others =
        group.rehearsals[1..].iter().filter(|other| other.series[0].metric != metric::THROUGHPUT);
    let steadier = others.take(OTHER_METRICS).find(|other| passes(other, canaries)).map(|other| {
        let name = of_stream(&other.series[0].metric, other.series[0].label(label::STREAM));
        format!("{name} is steady enough to be judged within {within}; the report lists it.")
    });
    more.into_iter().chain(steadier).collect()
}

/// The limit, in percent, above which enough placebos pass `time` after their date.
fn least_limit(rehearsal: &Rehearsal, canaries: &[&str], time: i64) -> Option<f64> {
    let (first, last) = rehearsal.span();
    let (from, to) = (first + (last - first) / LEAD_IN_PART, last - time);
    let cost = |number: i64| {
        // A patch is taken to come when the hosts are measured, if that is only part of each day.
        let wanted = from + (to - from) / (DATES - 1) * number;
        let date = *rehearsal.times.get(rehearsal.times.partition_point(|time| *time < wanted))?;
        rehearsal.largest_cost_pct(canaries, date, date + time)
    };
    let mut costs: Vec<_> = (0..DATES).filter_map(cost).collect();
    costs.sort_by(f64::total_cmp);
    costs.get(PASSES - 1).copied()
}
