//! Memory, disks, TCP and replication, from node_exporter's and the database exporters' series.

use std::collections::BTreeMap;

use patchwatch_proto::{
    Count, Database, Disk, Measurements, Memory, Pressure, Tcp, check_name, limits,
};

use super::inventory::SAID_LAG;

/// A pattern for the names of those whose rise is wanted, and one for those whose value is.
pub(super) const COUNTERS: &str = "node_vmstat_(pgmajfault|pgsteal_kswapd|pgsteal_direct)\
    |node_netstat_Tcp_(OutSegs|RetransSegs)|node_pressure_io_waiting_seconds_total\
    |node_disk_(reads_completed|writes_completed|flush_requests)_total\
    |node_disk_(read|write|flush_requests)_time_seconds_total";
pub(super) const GAUGES: &str = "node_memory_HugePages_Total\
    |node_memory_(MemTotal|MemAvailable|MemFree|Active|Inactive|Unevictable|SReclaimable|Hugepagesize)_bytes\
    |(pg|mysql|redis)_up|pg_replication_(is_replica|lag_seconds)|pg_stat_wal_receiver_(status|receive_start_lsn)\
    |redis_(instance_info|master_link_up|master_last_io_seconds_ago|connected_slave_lag_seconds)\
    |mysql_global_variables_read_only\
    |mysql_slave_status_(seconds_behind_(master|source)|(slave|replica)_(io|sql)_running)";

/// A Postgres standby has this series only while it has a WAL receiver, and only if that collector is on.
pub(super) const RECEIVER: &str = "pg_stat_wal_receiver_status";
pub(super) const HAD_RECEIVER: &str = "had_wal_receiver";
/// Later versions of the exporter give the status as a label of this series instead.
pub(super) const LABELLED_RECEIVER: &str = "pg_stat_wal_receiver_receive_start_lsn";
pub(super) const STREAMING: f64 = 2.0;
/// An idle Redis primary pings its replicas this often, and they acknowledge that often. In seconds.
const REDIS_PING: f64 = 10.0;
const REDIS_ACK: f64 = 1.0;

/// One machine's readings in one window, by the series' name and then by its device.
#[derive(Default)]
pub(super) struct Signals<'a>(BTreeMap<&'a str, BTreeMap<&'a str, f64>>);

impl<'a> Signals<'a> {
    /// Of several readings, as a replica of several sources has, the worst is kept.
    pub(super) fn add(&mut self, name: &'a str, device: &'a str, value: f64) {
        if (0.0..1e18).contains(&value) {
            let known = self.0.entry(name).or_default().entry(device).or_insert(value);
            let is_state = name.ends_with("_running") || name.ends_with("_up");
            *known = if is_state { known.min(value) } else { known.max(value) };
        }
    }

    /// Of a window that is `millis` long.
    pub(super) fn measurements(&self, millis: u64) -> Measurements {
        let whole = |name: &str| self.get(name).map(|value| value.round() as u64);
        let count = |count: u64| Count::exact(count, millis);
        let line = |name: &str| {
            whole(&format!("node_memory_{name}_bytes")).or(whole(&format!("node_memory_{name}")))
        };
        let reclaimed = ["node_vmstat_pgsteal_kswapd", "node_vmstat_pgsteal_direct"].map(whole);
        let memory = Memory {
            major_faults: whole("node_vmstat_pgmajfault").map(count),
            reclaimed_pages: reclaimed.into_iter().flatten().reduce(|a, b| a + b).map(count),
            ..Memory::of_meminfo(line)
        };
        let tcp = whole("node_netstat_Tcp_OutSegs").zip(whole("node_netstat_Tcp_RetransSegs"));
        let stalled = self.get("node_pressure_io_waiting_seconds_total");
        let pressure = |seconds: f64| Pressure {
            io: Some(count((seconds * 1e6) as u64)),
            ..Pressure::default()
        };
        Measurements {
            millis,
            memory: Some(memory).filter(|memory| *memory != Memory::default()),
            tcp: tcp.map(|(segments, retransmits)| Tcp { segments, retransmits }),
            pressure: stalled.map(pressure),
            disks: self.disks(millis),
            databases: self.databases(),
            ..Measurements::default()
        }
    }

    fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.get("").copied()
    }

    fn disks(&self, millis: u64) -> Vec<Disk> {
        let disk = |name: &&str| {
            let read = |series: &str| self.0.get(&*format!("node_disk_{series}_total"))?.get(name);
            let count = |series| read(series).map(|count| count.round() as u64);
            let time = |series| read(series).map(|seconds| (1e3 * seconds).round() as u64);
            let flushes = count("flush_requests").zip(time("flush_requests_time_seconds"));
            Some(Disk {
                name: (*name).into(),
                millis,
                reads: count("reads_completed")?,
                writes: count("writes_completed")?,
                read_ms: time("read_time_seconds")?,
                write_ms: time("write_time_seconds")?,
                flushes: flushes.map(|(count, _)| count),
                flush_ms: flushes.map(|(_, time)| time),
            })
        };
        let names =
            self.0.get("node_disk_reads_completed_total").into_iter().flat_map(BTreeMap::keys);
        let real = names.filter(|name| Disk::is_real(name) && check_name("", name).is_ok());
        real.filter_map(disk).take(limits::DISKS).collect()
    }

    /// The host's role according to its database exporters. It is a primary if any of its databases takes writes.
    pub(super) fn role(&self) -> Option<&'static str> {
        let postgres = self.get("pg_replication_is_replica").map(|is| is == 1.0);
        let told = self.0.get("redis_instance_info").map(|roles| !roles.contains_key("master"));
        let redis = told.or(self.get("redis_master_link_up").map(|_| true));
        let follows = [postgres, self.is_mysql_a_replica(), redis].into_iter().flatten().min()?;
        Some(if follows { "replica" } else { "primary" })
    }

    pub(super) fn has_database_down(&self) -> bool {
        ["pg_up", "mysql_up", "redis_up"].iter().any(|up| self.get(up) == Some(0.0))
    }

    fn is_mysql_a_replica(&self) -> Option<bool> {
        let is_read_only = self.get("mysql_global_variables_read_only").map(|is| is != 0.0);
        // A replica that was promoted keeps its stopped threads until someone resets them.
        match self.of_mysql("_running").reduce(f64::max) {
            Some(runs) => Some(runs > 0.0 || is_read_only != Some(false)),
            None => is_read_only,
        }
    }

    fn of_mysql(&self, part: &'static str) -> impl Iterator<Item = f64> {
        let names = self
            .0
            .keys()
            .filter(move |name| name.starts_with("mysql_slave") && name.contains(part));
        names.filter_map(|name| self.get(name))
    }

    /// The databases that their exporter can reach.
    pub(super) fn databases(&self) -> Vec<Database> {
        let is_standby = self.get("pg_replication_is_replica") == Some(1.0);
        let receives = self.get(HAD_RECEIVER).map(|_| self.get(RECEIVER) == Some(STREAMING));
        let beyond =
            |name: &str, usual: f64| self.get(name).map(|seconds| (seconds - usual).max(0.0));
        let all = [
            (
                "postgres",
                "pg_up",
                receives.filter(|_| is_standby),
                self.get("pg_replication_lag_seconds").filter(|_| is_standby),
            ),
            (
                "mysql",
                "mysql_up",
                (self.of_mysql("_running").reduce(f64::min).map(|runs| runs == 1.0))
                    .filter(|_| self.is_mysql_a_replica() == Some(true)),
                self.of_mysql("_behind_").reduce(f64::max),
            ),
            (
                "redis",
                "redis_up",
                self.get("redis_master_link_up").map(|is| is == 1.0),
                beyond("redis_master_last_io_seconds_ago", REDIS_PING)
                    .or(beyond("redis_connected_slave_lag_seconds", REDIS_ACK)),
            ),
        ];
        let said = self.get(SAID_LAG);
        let database = |name: &str, runs: Option<bool>, lag: Option<f64>| Database {
            name: name.into(),
            replicating: runs,
            replication_lag_ms: said.or(lag).map(|seconds| 1e3 * seconds),
            ..Database::default()
        };
        if said.is_some() && all.iter().all(|(_, up, ..)| self.get(up).is_none()) {
            return vec![database("database", None, None)];
        }
        let up = all.into_iter().filter(|(_, up, ..)| self.get(up) == Some(1.0));
        up.map(|(name, _, runs, lag)| database(name, runs, lag)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_cache_does_not_hide_that_a_standby_stopped_replicating() {
        let mut signals = Signals::default();
        for name in ["pg_up", "pg_replication_is_replica", HAD_RECEIVER, "redis_up"] {
            signals.add(name, "", 1.0);
        }
        signals.add("redis_instance_info", "master", 1.0);
        let states = Vec::from_iter(signals.databases().iter().map(|one| one.replicating));
        assert_eq!((signals.role(), states), (Some("primary"), vec![Some(false), None]));
    }
}
