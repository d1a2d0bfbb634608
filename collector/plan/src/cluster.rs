//! Whether a cluster can do without one of its members just now.

use patchwatch_analysis::span_in_words;

/// Fewer members have no majority left while one is down, and may have only a synchronous standby.
const FEWEST_MEMBERS: usize = 3;

/// What a host's latest reports show.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    Well,
    #[default]
    Silent,
    /// Its database is gone, has just restarted, or does not answer.
    Down,
    NotReplicating,
    /// By this many milliseconds.
    Behind(i64),
    /// A primary that sees a replica this far behind.
    Ahead(i64),
    /// It runs, but nothing shows whether it has caught up.
    LagUnseen,
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: String,
    pub health: Health,
    pub is_primary: bool,
    pub is_replica: bool,
    /// It is known to have replicas, whether or not they report.
    pub has_replicas: bool,
    /// The primary's commits would wait without it.
    pub is_needed_standby: bool,
    pub is_leased: bool,
}

/// One host's question, with the rules that were given to `start`.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub host: &'a Member,
    /// The other members of its cluster, in the rollout or not.
    pub others: &'a [Member],
    /// It may go with no other member, although its database is then down.
    pub may_stand_alone: bool,
    /// It may go where nothing shows that its cluster can do without it.
    pub is_unchecked: bool,
    pub rolls_back: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Go,
    SwitchOver(String),
    Wait(String),
}

impl Health {
    /// What follows the host's name.
    pub fn in_words(self) -> String {
        match self {
            Self::Well => "is well".into(),
            Self::Silent => "is not reporting".into(),
            Self::Down => "has no database that answers".into(),
            Self::NotReplicating => "is not replicating".into(),
            Self::Behind(millis) => format!("is {} behind", span_in_words(millis)),
            Self::Ahead(millis) => {
                format!("has a replica that is {} behind", span_in_words(millis))
            }
            Self::LagUnseen => {
                "shows no replication lag; its agent needs a probe that answers".into()
            }
        }
    }
}

impl Request<'_> {
    pub fn rule(self) -> Ruling {
        let Self { host, others, .. } = self;
        let (name, primaries) = (&host.name, others.iter().filter(|one| one.is_primary).count());
        let is_well = |one: &Member| match one.health {
            Health::LagUnseen => self.is_unchecked,
            Health::Ahead(_) => self.rolls_back,
            health => health == Health::Well,
        };
        if let Some(other) = others.iter().find(|one| one.is_leased) {
            return Ruling::Wait(format!("{} of its cluster has a permit", other.name));
        }
        if let Some(why) = self.lasting_refusal() {
            return Ruling::Wait(why);
        }
        // A member that is already out of service costs its cluster nothing more. A silent one may
        // still serve, unless it went down for its patch.
        let is_out = match host.health {
            Health::Down | Health::NotReplicating => true,
            health => health == Health::Silent && host.is_leased,
        };
        let is_led = !host.is_primary && others.iter().any(|one| one.is_primary && is_well(one));
        if self.rolls_back && is_out && is_led {
            return Ruling::Go;
        }
        // Its own patch may have stopped its database, and a rollback is meant for a host that ails.
        let is_excused = (host.is_leased || others.is_empty()) && host.health != Health::Silent;
        let own = (!is_excused && !self.rolls_back).then_some(host);
        let is_behind = |one: &Member| matches!(one.health, Health::Behind(_));
        let lags_too =
            |one: &Member| self.rolls_back && is_led && is_behind(host) && is_behind(one);
        if let Some(ill) = own.into_iter().chain(others).find(|one| !is_well(one) && !lags_too(one))
        {
            return Ruling::Wait(format!("{} {}", ill.name, ill.health.in_words()));
        }
        let has_followers = others.iter().any(|one| one.is_replica);
        match (host.is_primary, primaries) {
            _ if others.is_empty() => Ruling::Go,
            (true, 0) => Ruling::SwitchOver(format!("{name} is the primary")),
            (false, 0) if has_followers => Ruling::Wait(
                "no member of its cluster has a role that names a primary, such as primary or leader".into(),
            ),
            _ if self.is_unchecked && !(host.is_primary && has_followers) => Ruling::Go,
            (false, 1) if host.is_needed_standby => {
                Ruling::SwitchOver(format!("{name} is a synchronous standby that commits need"))
            }
            (false, 1) => Ruling::Go,
            (false, 0) => Ruling::Wait(
                "its cluster has no primary; start with --unchecked if it never has".into(),
            ),
            _ => Ruling::Wait("its cluster has several primaries".into()),
        }
    }

    /// What no waiting will mend. It needs no member's health.
    pub fn lasting_refusal(self) -> Option<String> {
        let why = match self.others.len() + 1 {
            1 if self.host.is_replica || self.host.has_replicas => {
                "it replicates, but no other member of its cluster is known; give each an agent and a cluster label"
            }
            _ if self.is_unchecked => return None,
            1 if !self.may_stand_alone => {
                "no other host holds its data; start with --standalone to allow that downtime"
            }
            2..FEWEST_MEMBERS => {
                "its cluster has only two members; start with --unchecked if one can serve alone"
            }
            _ => return None,
        };
        Some(why.into())
    }
}
