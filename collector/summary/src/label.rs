//! Labels that mean something to patchwatch. Any other label only tells series apart.

/// The machine: the unit of evidence, and what a patch event names.
pub const HOST: &str = "host";
/// What cohorts are formed by, unless the options say otherwise.
pub const INSTANCE_TYPE: &str = "instance_type";
/// A query or test case. A host's workloads are combined by geometric mean.
pub const WORKLOAD: &str = "workload";
/// The software under test. Each version is compared only with itself.
pub const VERSION: &str = "version";
/// A latency stream. Streams are judged apart and never pooled.
pub const STREAM: &str = "stream";
/// Who timed a stream: the text of a [`patchwatch_proto::Source`].
pub const SOURCE: &str = "source";
/// A host's job in its cluster, in the user's own words. Each role is compared only with itself.
pub const ROLE: &str = "role";
/// Stands for the role of a host that has none, among hosts that do.
pub const NO_ROLE: &str = "no role";
/// Hosts that hold the same data. One that takes over a role takes over its baseline.
pub const CLUSTER: &str = "cluster";
/// What people call a cluster whose `cluster` label is a number.
pub const CLUSTER_NAME: &str = "cluster_name";
/// The application's host that recorded a stream about another.
pub const OBSERVER: &str = "observer";
/// `true` on whatever the demo made up.
pub const SIMULATED: &str = "simulated";

/// A role with one of these words in it takes the writes.
const PRIMARY_WORDS: [&str; 6] = ["primary", "master", "leader", "writer", "source", "active"];
/// Unless it has one of these too, as `active-standby` and Patroni's `standby_leader` do.
const REPLICA_WORDS: [&str; 6] = ["replica", "standby", "secondary", "follower", "reader", "slave"];

/// Whether a host's role is known to take the writes. One with several databases has a role for each.
pub fn is_primary(labels: &crate::Labels) -> bool {
    let mut roles = labels.get(ROLE).into_iter().flat_map(|all| all.split('+'));
    roles.any(|role| has_word(role, &PRIMARY_WORDS) && !has_word(role, &REPLICA_WORDS))
}

/// Whether a host's role is known to follow another.
pub fn is_replica(labels: &crate::Labels) -> bool {
    labels.get(ROLE).is_some_and(|role| has_word(role, &REPLICA_WORDS))
}

fn has_word(role: &str, words: &[&str]) -> bool {
    let mut own = role.split(|letter: char| !letter.is_alphanumeric());
    own.any(|one| words.iter().any(|word| word.eq_ignore_ascii_case(one)))
}

/// What all members of a host's cluster share. An agent with no login may know only its name.
pub fn cluster_of(labels: &crate::Labels) -> Option<&String> {
    labels.get(CLUSTER).or(labels.get(CLUSTER_NAME))
}

/// A host's cluster, by its own name if it has one.
pub fn cluster_in_words(labels: &crate::Labels) -> Option<&String> {
    labels.get(CLUSTER_NAME).or(labels.get(CLUSTER))
}
