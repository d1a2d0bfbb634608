//! Times the requests to one TCP port while attached to the cgroup of its server.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;

use patchwatch_proto::Unavailable;

use super::GRANT;
use crate::root::Root;
use crate::samplers::roles::Replica;
use crate::samplers::unavailable;
use crate::sys::bpf::{Direction, Link, Map, Object, Program};

/// Flags that select the rules by which `bpf/latency.c` tells real requests from waits, such as long polls.
const REPLICAS: u64 = 1;
const FEEDS: u64 = 2;
const OVERTAKEN: u64 = 4;
const TIMERS: u64 = 8;
const AWAITED_HELLO: u64 = 16;
/// The size of its map of replicas.
const MOST_REPLICAS: usize = 256;

pub(super) struct LatencyHook {
    rules: u64,
    replicas: Map,
    replica_keys: BTreeSet<u64>,
    timing: bool,
    port: u16,
    cgroup: File,
    programs: [Program; 2],
    requests_link: Option<Link>,
    replies_link: Option<Link>,
    settings: Map,
    totals: Map,
    histogram: Map,
    window: u64,
    /// Requests that earlier windows never saw answered.
    abandoned: u64,
    taken: Timed,
}

/// Counted since the hook was loaded.
#[derive(Clone, Copy, Default)]
pub(super) struct HookTotals {
    /// Packets on any port, since the hook runs for each and adds to its cost.
    pub(super) packets: u64,
    pub(super) requests: u64,
    replies: u64,
    nanos: u64,
    set_aside: u64,
}

#[derive(Default)]
pub(super) struct Timed {
    /// By bucket of the wire's histogram.
    pub(super) counts: Vec<u64>,
    pub(super) nanos: u64,
    pub(super) unanswered: u64,
    pub(super) set_aside: u64,
}

impl LatencyHook {
    /// Loads the hook for the cgroup of `pid`. Without a `pid`, the hook sees the packets of every cgroup.
    pub(super) fn load(
        port: u16,
        pid: Option<u32>,
        engine: Option<&str>,
    ) -> Result<Self, Unavailable> {
        let rules = match engine {
            // They have no long polls, and a reply may come in pieces with pauses between them.
            Some("postgres" | "mysql" | "aerospike") => 0,
            Some("redis") => FEEDS | OVERTAKEN | TIMERS,
            Some("mongodb") => TIMERS | AWAITED_HELLO,
            // Here too a reply in pieces would look like a feed.
            _ => TIMERS,
        };
        let cgroup = open_cgroup(pid)?;
        let load = || {
            let mut object = Object::load(include_bytes!("../../../bpf/latency.o"))?;
            Ok(Self {
                port,
                cgroup,
                programs: [object.program("pw_request")?, object.program("pw_reply")?],
                requests_link: None,
                replies_link: None,
                settings: object.map("settings")?,
                rules,
                replicas: object.map("replicas")?,
                replica_keys: BTreeSet::new(),
                timing: false,
                totals: object.map("totals")?,
                histogram: object.map("histogram")?,
                window: 0,
                abandoned: 0,
                taken: Timed::default(),
            })
        };
        load().map_err(failure)
    }

    pub(super) fn is_attached(&self) -> bool {
        self.requests_link.is_some()
    }

    pub(super) fn attach(&mut self) -> io::Result<()> {
        if self.replies_link.is_none() {
            self.window += 1;
            self.time_requests(false)?;
            self.replies_link =
                Some(self.programs[1].attach_to_cgroup(self.cgroup.as_fd(), Direction::Egress)?);
        }
        if self.requests_link.is_none() {
            let link =
                self.programs[0].attach_to_cgroup(self.cgroup.as_fd(), Direction::Ingress)?;
            self.requests_link = Some(link);
        }
        Ok(())
    }

    /// Whether new requests are timed. Replies to earlier ones are, either way.
    pub(super) fn time_requests(&mut self, on: bool) -> io::Result<()> {
        self.timing = on;
        let rules = self.rules | if self.replica_keys.is_empty() { 0 } else { REPLICAS };
        self.settings.set(0, &[self.port.into(), self.window, on.into(), rules])
    }

    /// Replaces the list of replicas, whose timings are kept apart from those of client requests.
    pub(super) fn set_replicas<'a>(
        &mut self,
        replicas: impl Iterator<Item = &'a Replica>,
    ) -> io::Result<()> {
        let keys: BTreeSet<_> = replicas.map(key_of).take(MOST_REPLICAS).collect();
        if keys == self.replica_keys {
            return Ok(());
        }
        self.replica_keys.difference(&keys).try_for_each(|key| self.replicas.delete(*key))?;
        keys.iter().try_for_each(|key| self.replicas.set(*key, &[1]))?;
        self.replica_keys = keys;
        self.time_requests(self.timing)
    }

    /// Stops timing new requests but still times replies, or slow requests would be missed.
    pub(super) fn wind_down(&mut self) {
        self.requests_link = None;
    }

    /// After [`Self::wind_down`], detaches the reply hook once no request is in flight, or at once
    /// if `force`. Returns whether replies are still awaited.
    pub(super) fn drain(&mut self, force: bool) -> bool {
        if self.is_attached() || self.replies_link.is_none() {
            return false;
        }
        let totals = self.totals().unwrap_or_default();
        let unanswered = totals.requests.saturating_sub(totals.replies);
        if force || unanswered <= self.abandoned {
            self.replies_link = None;
            self.abandoned = self.abandoned.max(unanswered);
        }
        self.replies_link.is_some()
    }

    pub(super) fn totals(&self) -> io::Result<HookTotals> {
        let [packets, requests, replies, nanos, set_aside] = self.totals.get(0)?[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        Ok(HookTotals { packets, requests, replies, nanos, set_aside })
    }

    /// The timings since the last call.
    pub(super) fn take(&mut self) -> io::Result<Timed> {
        let (counts, HookTotals { nanos, set_aside, .. }) =
            (self.histogram.get(0)?, self.totals()?);
        let now = Timed { counts, nanos, unanswered: self.abandoned, set_aside };
        let mut rise = std::mem::replace(&mut self.taken, now);
        rise.counts.resize(self.taken.counts.len(), 0);
        rise.counts.iter_mut().zip(&self.taken.counts).for_each(|(old, now)| *old = now - *old);
        rise.nanos = self.taken.nanos.wrapping_sub(rise.nanos);
        rise.unanswered = self.taken.unanswered - rise.unanswered;
        rise.set_aside = self.taken.set_aside - rise.set_aside;
        Ok(rise)
    }
}

/// As `parse` in `bpf/latency.c` makes it from a packet's headers.
fn key_of(replica: &Replica) -> u64 {
    let word = |bytes: &[u8; 4]| u64::from(u32::from_ne_bytes(*bytes));
    let mix = |hash: u64, bytes: &[u8; 4]| {
        let hash = (hash ^ word(bytes)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        hash ^ hash >> 32
    };
    match replica {
        Replica::ClientPort(port) => port.to_be().into(),
        Replica::Machine(IpAddr::V4(address)) => word(&address.octets()) << 16,
        Replica::Machine(IpAddr::V6(address)) => {
            address.octets().as_chunks().0.iter().fold(0, mix) << 16
        }
    }
}

/// The shortest timing that `bpf/latency.c` counts in a bucket.
pub(super) fn lowest_nanos(bucket: usize) -> u64 {
    let shift = (bucket >> 6).saturating_sub(1);
    ((bucket - (shift << 6)) as u64) << shift
}

pub(super) fn failure(error: io::Error) -> Unavailable {
    let denied = error.kind() == io::ErrorKind::PermissionDenied;
    let remedy =
        if denied { GRANT } else { "run Linux 5.8 or later, built with CONFIG_CGROUP_BPF" };
    unavailable(format!("cannot hook the database's packets: {error}"), remedy)
}

fn open_cgroup(pid: Option<u32>) -> Result<File, Unavailable> {
    let root = Root::live();
    let mounts = root.read("proc/self/mounts").unwrap_or_default();
    let mount = mounts.lines().find_map(|line| match Vec::from_iter(line.split(' '))[..] {
        [_, point, "cgroup2", ..] => Some(PathBuf::from(point)),
        _ => None,
    });
    let remedy = "mount the host's cgroup2, and run the agent in the host's cgroup namespace";
    let mount = mount.ok_or_else(|| unavailable("cgroup2 is not mounted", remedy))?;
    let groups = pid.and_then(|pid| root.value(&format!("proc/{pid}/cgroup"))).unwrap_or_default();
    if hidden_by_net_cls(&groups, &root.value("proc/sys/kernel/osrelease").unwrap_or_default()) {
        let reason =
            "before Linux 5.15, cgroup v1's net_cls and net_prio hide sockets from the hook";
        return Err(unavailable(
            reason,
            "use cgroup2 alone, or boot with cgroup_no_v1=net_cls,net_prio",
        ));
    }
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    if group.starts_with("..") {
        return Err(unavailable("the database's cgroup is outside the agent's view", remedy));
    }
    let why = |error| unavailable(format!("cannot open the database's cgroup: {error}"), remedy);
    File::open(mount.join(group)).map_err(why)
}

/// Whether cgroup v1's `net_cls` or `net_prio` hides sockets from the hook. Before Linux 5.15, the kernel
/// stops recording a socket's cgroup2 once a process is moved into such a group, as container runtimes do.
fn hidden_by_net_cls(groups: &str, release: &str) -> bool {
    let version = Vec::from_iter(release.split(['.', '-']).map_while(|n| n.parse::<u32>().ok()));
    let is_moved = |line: &str| {
        (line.contains("net_cls") || line.contains("net_prio")) && !line.ends_with(":/")
    };
    version[..] < [5, 15][..] && groups.lines().any(is_moved)
}

#[cfg(test)]
mod tests {
    use patchwatch_proto::Histogram;

    use super::*;

    #[test]
    fn the_hooks_buckets_are_those_of_the_wire() {
        let mut histogram = Histogram::default();
        (0..2560).for_each(|bucket| histogram.record(lowest_nanos(bucket), 1));
        assert_eq!(histogram.encode(), [2; 2560]);
    }

    #[test]
    fn net_cls_hides_a_containers_sockets_on_older_kernels_only() {
        let (container, plain) =
            ("4:net_cls,net_prio:/docker/ab\n0::/", "4:net_cls,net_prio:/\n0::/a");
        assert!(hidden_by_net_cls(container, "5.10.0-28-amd64"));
        assert!(!hidden_by_net_cls(container, "5.15.0-91") && !hidden_by_net_cls(plain, "5.10.0"));
    }
}
