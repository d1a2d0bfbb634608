//! Whether a cluster can do without one of its members just now.

use patchwatch_analysis::span_in_words;

/// A smaller cluster loses its majority while one member is down, and its only replica may be a synchronous standby.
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
    /// A replica that lags by this many milliseconds.
    Behind(i64),
    /// A primary that has a replica lagging by this many milliseconds.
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

/// A request to restart one host, with the options that were given to `patchwatch start`.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub host: &'a Member,
    /// The other members of its cluster, in the rollout or not.
    pub others: &'a [Member],
    /// The host may restart even if its cluster has no other member, which means downtime for its database.
    pub may_stand_alone: bool,
    /// The host may restart even without evidence that its cluster can do without it (`--unchecked`).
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
    /// The rest of a sentence that begins with the host's name, such as "is not reporting".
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
        // Restarting a member that is already out of service does no further harm. A silent member may still be
        // serving, unless it holds a permit and so went down for its patch.
        let is_out = match host.health {
            Health::Down | Health::NotReplicating => true,
            health => health == Health::Silent && host.is_leased,
        };
        let is_led = !host.is_primary && others.iter().any(|one| one.is_primary && is_well(one));
        if self.rolls_back && is_out && is_led {
            return Ruling::Go;
        }
        // The host's own health is ignored in some cases: its own patch may have stopped its database, and a rollback
        // is meant for unhealthy hosts.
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

    /// A reason to refuse that waiting cannot fix. It depends on the cluster's members, but not on their health.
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
