//! How many hosts of one instance type and role may have the patch by now.
//!
//! Canaries go first. Exposure then grows to half while nothing suggests harm, since more hosts are what
//! narrows the interval. The second half needs a pass.

use patchwatch_analysis::clock_time;
use patchwatch_analysis::words::count;
use patchwatch_summary::{DAY, HOUR};

use crate::evidence::{Evidence, EvidenceStandard};
use crate::{CANARIES, PlanHost};

/// Each wave raises the number of patched hosts to this multiple of the number that have been watched.
const GROWTH: usize = 4;
/// After the canaries, at least one in this many hosts may go, so that a large group needs no more
/// waves than a small one.
const FIRST_PART: usize = 10;
/// Without a pass, a wave is watched for at least this long.
const WATCH: i64 = 10 * HOUR;
/// Reports and blocks lag the clock, so this much counts as a whole day.
const NEARLY_A_DAY: i64 = DAY - 2 * HOUR;
/// After this long, more time hardly narrows the interval, since hosts vary from day to day.
pub(crate) const SETTLED: i64 = 2 * DAY + NEARLY_A_DAY;

/// How near a deadline is.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Hurry {
    #[default]
    None,
    /// Half of the hosts must be patched now, or the deadline is at risk.
    ToHalf,
    ToFinish,
}

pub(crate) struct Pace<'a> {
    pub(crate) hosts: &'a [&'a PlanHost],
    pub(crate) evidence: Evidence<'a>,
    pub(crate) is_replica: bool,
    pub(crate) hurry: Hurry,
    pub(crate) now: i64,
}

pub(crate) struct Quota {
    pub(crate) hosts: usize,
    /// Why up to `hosts` hosts may be patched, or why no more may be.
    pub(crate) reason: String,
}

impl Pace<'_> {
    pub(crate) fn quota(&self) -> Quota {
        let quota = |hosts, reason: &str| Quota { hosts, reason: reason.into() };
        if let Some(hold) = self.evidence.hold {
            return quota(0, &hold.sentence());
        }
        let (patched, watched) = (self.patched().count(), self.watched());
        if patched < self.canaries() {
            return quota(self.canaries(), "The canaries go first.");
        }
        let wave = self.after(watched);
        if patched < wave {
            let reason = format!("Nothing suggests harm on {}.", count(watched, "patched host"));
            return quota(wave, &reason);
        }
        // Stop waiting for a few hosts that have had no daily peak in three days, since they may not have one.
        let lacking = self.evidence.before_peak.len();
        let peaks_are_seen =
            lacking == 0 || self.has_passed_half() || self.has_settled() && 3 * lacking <= patched;
        let has_seen_all = self.has_had_a_day() && peaks_are_seen;
        let may_finish = watched >= self.half() && (has_seen_all || self.is_late());
        match self.grounds().filter(|_| may_finish) {
            Some(grounds) => quota(self.hosts.len(), &grounds),
            None => quota(patched, &self.why_wait()),
        }
    }

    /// Whether a patched host has been observed for long enough that more hosts may follow it.
    pub(crate) fn is_watched(&self, host: &PlanHost) -> bool {
        let (evidence, name) = (&self.evidence, host.name.as_str());
        let is_hurried = self.hurry != Hurry::None;
        let needs_time =
            !is_hurried && !evidence.lacks_a_day && !evidence.clears(EvidenceStandard::PASS);
        // A quiet day may have no peak, so stop waiting for one after a day. A missing peak then blocks
        // only the second half of the rollout.
        let awaits_peak =
            evidence.before_peak.contains(name) && self.now < host.counts_from + NEARLY_A_DAY;
        self.has_data(host)
            && (is_hurried || !awaits_peak)
            && (!needs_time || host.counts_from + WATCH <= self.now)
    }

    pub(crate) fn has_data(&self, host: &PlanHost) -> bool {
        host.is_patched
            && host.counts_from <= self.now
            && self.evidence.has_verdict()
            && !self.evidence.too_fresh.contains(host.name.as_str())
    }

    /// The expected time at which the last of these hosts may go, if the patch is harmless and none goes before `from`.
    /// `needs` is how long the gate takes to pass with half of them patched.
    pub(crate) fn expected_end(&self, from: i64, (has_a_day, needs): (bool, i64)) -> i64 {
        let watch = if has_a_day { DAY } else { needs };
        let times = || self.patched().map(|host| host.counts_from);
        let (mut patched, mut last) = (times().count(), times().max().unwrap_or(from));
        if patched < self.canaries() {
            (patched, last) = (self.canaries(), from);
        }
        while patched < self.half() {
            (patched, last) = (self.after(patched), from.max(last + watch));
        }
        if patched == self.hosts.len() {
            return from;
        }
        let from =
            from.max(self.first_day_ends().filter(|_| !self.has_had_a_day()).unwrap_or(from));
        if patched > self.half() {
            return from;
        }
        from.max(last + watch.max(needs))
    }

    /// Whether the group has too few hosts, or is made of idle replicas. Such a group can reveal a large cost, but can
    /// never prove that there is none.
    pub(crate) fn cannot_prove(&self) -> bool {
        self.hosts.len() < 2 * CANARIES || self.is_replica && self.evidence.is_idle
    }

    /// The reason why the evidence is good enough to patch the second half. `None` if it is not.
    fn grounds(&self) -> Option<String> {
        let has_begun = self.has_passed_half();
        if self.evidence.clears(EvidenceStandard::PASS) {
            Some("The cost is within the limit.".into())
        } else if self.has_settled() && self.evidence.clears(EvidenceStandard::SETTLED) {
            Some("After three days on half of the hosts, it goes on weaker evidence: the estimate is under half of the limit, and the cost under twice the limit.".into())
        } else if self.cannot_prove() && self.evidence.clears(EvidenceStandard::NO_SIGN_OF_HARM) {
            Some(
                "Nothing suggests harm, and these hosts are too few or too idle to prove more."
                    .into(),
            )
        } else if self.evidence.clears(EvidenceStandard::DEADLINE) && (has_begun || self.is_late())
        {
            let cause =
                if has_begun { "Well over half are patched" } else { "The deadline is near" };
            Some(format!(
                "{cause}, so it goes on weaker evidence: nothing suggests harm, and the cost is under three times the limit."
            ))
        } else {
            None
        }
    }

    fn why_wait(&self) -> String {
        match self.evidence.doubt {
            Some(doubt) => doubt.sentence(),
            None if !self.has_had_a_day() => format!(
                "The patched hosts are watched for a day, so that nightly jobs have run. That ends by {}.",
                clock_time(self.first_day_ends().unwrap_or(self.now + NEARLY_A_DAY))
            ),
            None => "The hosts that were patched last have yet to show enough.".into(),
        }
    }

    fn has_had_a_day(&self) -> bool {
        self.evidence.lacks_a_day || self.first_day_ends().is_some_and(|end| end <= self.now)
    }

    /// When as many hosts as there are canaries will have had the patch for a day.
    fn first_day_ends(&self) -> Option<i64> {
        let mut times = Vec::from_iter(self.patched().map(|host| host.counts_from));
        times.sort_unstable();
        Some(times.get(self.canaries() - 1)? + NEARLY_A_DAY)
    }

    fn has_settled(&self) -> bool {
        self.patched().filter(|host| host.counts_from + SETTLED <= self.now).count() >= self.half()
    }

    /// Whether clearly more than half are patched: by more than a failover or a retired host could explain.
    fn has_passed_half(&self) -> bool {
        self.patched().count() > self.half() + self.hosts.len().div_ceil(20)
    }

    fn is_late(&self) -> bool {
        self.hurry == Hurry::ToFinish
    }

    /// How many hosts may be patched in all, once `watched` hosts have been observed for long enough.
    fn after(&self, watched: usize) -> usize {
        match watched < self.canaries() {
            true => self.canaries(),
            false if self.hurry != Hurry::None => self.half(),
            false => (GROWTH * watched).max(self.hosts.len() / FIRST_PART).min(self.half()),
        }
    }

    fn watched(&self) -> usize {
        self.hosts.iter().filter(|host| self.is_watched(host)).count()
    }

    fn patched(&self) -> impl Iterator<Item = &&PlanHost> {
        self.hosts.iter().filter(|host| host.is_patched)
    }

    fn canaries(&self) -> usize {
        CANARIES.min(self.half())
    }

    fn half(&self) -> usize {
        (self.hosts.len() / 2).max(1)
    }
}
