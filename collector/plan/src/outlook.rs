//! How long the gate will need to pass a harmless patch, from the cohort's own A/A tests.

use serde::{Deserialize, Serialize};

use crate::Group;
use patchwatch_analysis::words::count;
use patchwatch_analysis::{Calibration, FEWEST_BLOCKS, Labels, span_in_words};
use patchwatch_summary::DAY;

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
    /// The hosts that stay unpatched until the last stage.
    pub controls: Vec<String>,
    /// The metric that the verdict would be based on.
    pub metric: Option<String>,
    pub stream: Option<String>,
    /// About how long the gate would need to pass a harmless patch, once the canaries have it. Null if that is not
    /// known, or if `never` is true.
    pub needs_seconds: Option<u64>,
    /// Like `needs_seconds`, but with half of the hosts patched.
    pub half_needs_seconds: Option<u64>,
    /// How much history these estimates are based on.
    pub history_seconds: u64,
    /// A harmless patch would not pass within the longest time that can be tested on the history.
    pub never: bool,
    /// The outlook as a sentence.
    pub text: String,
    /// What would let it pass sooner, in sentences.
    pub help: Vec<String>,
}

impl Outlook {
    pub(super) fn new(group: &Group, canaries: &[&str], controls: &[&str], limit_pct: f64) -> Self {
        let names = |hosts: &[&str]| hosts.iter().map(|host| (*host).to_owned()).collect();
        let headline = group.headline.as_ref();
        let mut outlook = Self {
            cohort: group.cohort.clone(),
            hosts: group.hosts.len(),
            patched: group.hosts.iter().filter(|host| host.is_patched).count(),
            canaries: names(canaries),
            controls: names(controls),
            metric: headline.map(|one| one.measure.metric.clone()),
            stream: headline.and_then(|one| one.measure.stream.clone()),
            ..Self::default()
        };
        if let Some(headline) = headline {
            let grid = &headline.measure.grid;
            let span =
                grid.starts.last().zip(grid.starts.first()).map(|(last, first)| last - first);
            outlook.history_seconds = (span.unwrap_or(0) + grid.width).unsigned_abs() / 1000;
            let half = group.hosts.iter().step_by(2).map(|host| host.name.as_str());
            let needed = blocks_to_pass(headline, &Vec::from_iter(half), limit_pct);
            outlook.half_needs_seconds = needed.map(|blocks| seconds(headline, blocks));
        }
        outlook.text = match headline {
            _ if canaries.is_empty() && outlook.patched > 0 => {
                "Its canaries are patched, so ask the gate.".to_owned()
            }
            _ if canaries.is_empty() => {
                "It has no canary: its hosts or their clusters are silent or short of headroom."
                    .to_owned()
            }
            Some(headline) => outlook.predict(group, headline, canaries, limit_pct),
            None => {
                "It has no history yet, so the gate will have nothing to compare with.".to_owned()
            }
        };
        outlook
    }

    /// Fills in the time and the help, and returns the sentence.
    fn predict(
        &mut self,
        group: &Group,
        headline: &Calibration,
        canaries: &[&str],
        limit_pct: f64,
    ) -> String {
        let grid = &headline.measure.grid;
        let longest = grid.starts.len() / 2;
        let day = ((DAY / grid.width) as usize).min(longest).max(FEWEST_BLOCKS);
        let Some(least) =
            headline.least_limit_pct(canaries, day).filter(|_| longest > FEWEST_BLOCKS)
        else {
            return "Its history is too short to tell how long the gate will need.".to_owned();
        };
        let passes = |canaries: &[&str], blocks| {
            headline.least_limit_pct(canaries, blocks) < Some(limit_pct)
        };
        let time = |blocks: usize| 1000 * seconds(headline, blocks) as i64;
        let needed = blocks_to_pass(headline, canaries, limit_pct);
        self.needs_seconds = needed.map(|blocks| seconds(headline, blocks));
        self.never = needed.is_none();

        if needed.is_none_or(|blocks| blocks > day) {
            let within = span_in_words(time(day - 1));
            let others = group.candidates.iter().map(|host| host.name.as_str());
            let order = Vec::from_iter(
                canaries.iter().copied().chain(others.filter(|host| !canaries.contains(host))),
            );
            let sizes = std::iter::successors(Some(2 * canaries.len()), |size| Some(2 * size));
            if let Some(size) = sizes
                .take_while(|size| 2 * size <= order.len())
                .find(|size| passes(&order[..*size], day))
            {
                self.help.push(format!(
                    "With {} in the first wave, it would pass within {within}.",
                    count(size, "host")
                ));
            }
            self.help.push(format!(
                "A limit of {:.0}% would pass within {within}.",
                least.max(limit_pct).floor() + 1.0
            ));
        }
        match needed {
            Some(blocks) => {
                format!("A harmless patch should pass in about {}.", span_in_words(time(blocks)))
            }
            None => format!(
                "It is too noisy for this limit: a harmless patch would not pass in {}, and may never.",
                span_in_words(time(longest))
            ),
        }
    }
}

/// How many blocks a harmless patch needs to pass. The search stops at half of the history, since an A/A test needs as
/// many blocks on each side.
fn blocks_to_pass(headline: &Calibration, patched: &[&str], limit_pct: f64) -> Option<usize> {
    let lengths = std::iter::successors(Some(FEWEST_BLOCKS), |blocks| Some(blocks * 3 / 2));
    let mut lengths =
        lengths.take_while(|blocks| *blocks <= headline.measure.grid.starts.len() / 2);
    lengths.find(|blocks| {
        headline.least_limit_pct(patched, *blocks).is_some_and(|least| least < limit_pct)
    })
}

/// The time that it takes to get `blocks` usable blocks. The first block after the patch is left out as warm-up.
fn seconds(headline: &Calibration, blocks: usize) -> u64 {
    ((blocks as u64 + 1) * headline.measure.grid.width.unsigned_abs()).div_ceil(1000)
}
