//! The simulated fleet: five public accounts of January 2018, retold with invented hosts and figures,
//! and replicated clusters in mid-switchover.

use patchwatch_summary::{HOUR, MINUTE};

/// Like hosts, and what a patch does to them.
#[derive(Clone, Copy)]
pub(super) struct HostGroup {
    /// The start of its hosts' names, and its instance type. Both get `sim-` before them.
    pub(super) name: &'static str,
    pub(super) instance_type: &'static str,
    pub(super) labels: &'static [(&'static str, &'static str)],
    /// What differs from the usual context.
    pub(super) context: &'static [(&'static str, &'static str)],
    /// Each host's CPU use at its daily peak, in percent.
    pub(super) peaks: &'static [f64],
    pub(super) kernel: &'static str,
    pub(super) patches: &'static [Patch],
    pub(super) median_us: f64,
    pub(super) requests_per_second: f64,
    pub(super) syscalls_per_request: f64,
    /// The share of syscalls that wait for locks.
    pub(super) lock_share: f64,
    /// Its clients wait for each reply, so slower requests are fewer requests.
    pub(super) closed_loop: bool,
    /// Core 0 takes nearly all network interrupts.
    pub(super) one_queue: bool,
    /// Its last host stopped reporting this long ago.
    pub(super) silent_for: Option<i64>,
    /// Each host's place in a cluster, if they replicate.
    pub(super) members: &'static [Member],
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) cluster: u8,
    pub(super) began_as_primary: bool,
    /// How long ago it took the other role.
    pub(super) switched: Option<i64>,
}

#[derive(Clone, Copy)]
pub(super) struct Patch {
    pub(super) level: Level,
    /// How long ago each of the group's first hosts got it.
    pub(super) ago: &'static [i64],
    pub(super) added_us: f64,
    pub(super) factor: f64,
    /// A further factor, which only primaries pay.
    pub(super) primary_factor: f64,
    pub(super) syscall_ns: f64,
    pub(super) cpu_factor: f64,
    pub(super) disk_factor: f64,
    /// A setting that changes with it.
    pub(super) also: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    /// A kernel that brings PTI.
    Kernel(&'static str),
    Microcode(&'static str),
    /// No guest can see it, so its date is declared under this name.
    Hypervisor(&'static str),
}

pub(crate) const MAIN_KERNEL: &str = "4.14.12-simulated";
const MAIN: Level = Level::Kernel(MAIN_KERNEL);
const CLOUDS: Level = Level::Kernel("4.15.1-simulated");
const DISKS: Level = Level::Microcode("0xc2-simulated");
pub(super) const NIGHTLY: &str = "nightly-simulated";
pub(super) const PRICES: [(&str, f64); 2] = [("sim-c3.4xlarge", 0.8), ("sim-i3.xlarge", 0.3)];

const FIRST: i64 = 20 * HOUR;
const SECOND: i64 = 13 * HOUR;

const PLAIN: HostGroup = HostGroup {
    name: "",
    instance_type: "",
    labels: &[],
    context: &[],
    peaks: &[48.0, 52.0, 45.0, 55.0, 50.0],
    kernel: "4.14.10-simulated",
    patches: &[],
    median_us: 850.0,
    requests_per_second: 2000.0,
    syscalls_per_request: 6.0,
    lock_share: 0.05,
    closed_loop: false,
    one_queue: false,
    silent_for: None,
    members: &[],
};

const PTI: Patch = Patch {
    level: MAIN,
    ago: &[FIRST, FIRST, SECOND, SECOND],
    added_us: 0.0,
    factor: 1.0,
    primary_factor: 1.0,
    syscall_ns: 300.0,
    cpu_factor: 1.0,
    disk_factor: 1.0,
    also: None,
};

const ARANGO: HostGroup = HostGroup {
    instance_type: "m4.2xlarge",
    peaks: &[48.0, 52.0, 45.0, 55.0, 50.0, 58.0],
    ..PLAIN
};
const YCSB: HostGroup = HostGroup { kernel: "4.15.0-simulated", closed_loop: true, ..PLAIN };
const CLOUD: Patch = Patch { level: CLOUDS, ago: &[FIRST, FIRST, SECOND], ..PTI };
const STORAGE: HostGroup = HostGroup { kernel: "4.16.0-simulated", median_us: 200.0, ..PLAIN };
const MICROCODE: Patch = Patch { level: DISKS, syscall_ns: 0.0, ..CLOUD };

const fn replica(cluster: u8, promoted: Option<i64>) -> Member {
    Member { cluster, began_as_primary: false, switched: promoted }
}

const fn primary(cluster: u8, demoted: Option<i64>) -> Member {
    Member { cluster, began_as_primary: true, switched: demoted }
}

const SWITCH: Option<i64> = Some(15 * HOUR);
const LAST_SWITCH: Option<i64> = Some(2 * HOUR);

pub(super) const GROUPS: &[HostGroup] = &[
    // Databricks: an SSD cache makes many syscalls. Its nightly runs are in `nightly.rs`.
    HostGroup {
        name: "spark",
        instance_type: "i3.xlarge",
        peaks: &[52.0, 60.0, 47.0, 64.0, 44.0, 57.0, 68.0, 83.0, 62.0, 50.0],
        syscalls_per_request: 160.0,
        patches: &[Patch { added_us: 48.0, cpu_factor: 1.07, ..PTI }],
        ..PLAIN
    },
    // Patched too lately to judge, and not patched at all.
    HostGroup {
        name: "fresh",
        instance_type: "m5.large",
        peaks: &[40.0; 3],
        patches: &[Patch { ago: &[10 * MINUTE], ..PTI }],
        ..PLAIN
    },
    HostGroup {
        name: "waiting",
        instance_type: "r3.xlarge",
        peaks: &[40.0; 2],
        silent_for: Some(3 * HOUR),
        ..PLAIN
    },
    // Aerospike: the hypervisor's patch costs, and the guest's after it adds nothing.
    HostGroup {
        name: "aero",
        instance_type: "c3.4xlarge",
        context: &[("nic.eth0.queues", "1")],
        peaks: &[54.0, 56.0, 55.0, 53.0, 57.0, 55.0, 38.0, 45.0, 58.0, 60.0],
        median_us: 900.0,
        requests_per_second: 60_000.0,
        one_queue: true,
        patches: &[
            Patch {
                level: Level::Hypervisor("hypervisor-simulated"),
                ago: &[24 * HOUR, 24 * HOUR, 24 * HOUR, 21 * HOUR, 21 * HOUR, 21 * HOUR],
                added_us: 300.0,
                syscall_ns: 900.0,
                cpu_factor: 1.2,
                ..PTI
            },
            Patch { ago: &[11 * HOUR; 4], syscall_ns: 0.0, ..PTI },
        ],
        ..PLAIN
    },
    // ArangoDB: one storage engine contends for locks, and the other pays nothing.
    HostGroup {
        name: "mmfiles",
        labels: &[("engine", "mmfiles")],
        syscalls_per_request: 400.0,
        lock_share: 0.7,
        patches: &[Patch { factor: 1.15, cpu_factor: 1.1, ..PTI }],
        ..ARANGO
    },
    HostGroup { name: "rocksdb", labels: &[("engine", "rocksdb")], patches: &[PTI], ..ARANGO },
    // ScaleGrid: YCSB on three clouds, and on Xen PV.
    HostGroup {
        name: "aws",
        instance_type: "m4.large",
        labels: &[("cloud", "aws")],
        patches: &[Patch { factor: 1.04, ..CLOUD }],
        ..YCSB
    },
    HostGroup {
        name: "pv",
        instance_type: "m1.large",
        labels: &[("cloud", "aws")],
        context: &[("virtualization", "xen-pv"), ("invpcid", "no")],
        patches: &[Patch { factor: 1.5, syscall_ns: 2500.0, ..CLOUD }],
        ..YCSB
    },
    HostGroup {
        name: "azure",
        instance_type: "Standard_D4_v2",
        labels: &[("cloud", "azure")],
        context: &[("virtualization", "vm")],
        patches: &[Patch { factor: 1.2, also: Some(("clocksource", "acpi_pm")), ..CLOUD }],
        ..YCSB
    },
    HostGroup {
        name: "droplet",
        instance_type: "s-4vcpu-8gb",
        labels: &[("cloud", "digitalocean")],
        context: &[("virtualization", "vm"), ("transparent_huge_pages", "never")],
        patches: &[Patch { factor: 1.3, ..CLOUD }],
        ..YCSB
    },
    // PC Perspective: one SSD loses, and two gain.
    HostGroup {
        name: "ssd-a",
        instance_type: "ssd-a",
        context: &[("disk.sda.driver", "vendor_nvme")],
        patches: &[Patch { factor: 1.2, disk_factor: 1.25, ..MICROCODE }],
        ..STORAGE
    },
    HostGroup {
        name: "ssd-b",
        instance_type: "ssd-b",
        patches: &[Patch { factor: 0.9, disk_factor: 0.88, ..MICROCODE }],
        ..STORAGE
    },
    HostGroup {
        name: "ssd-c",
        instance_type: "ssd-c",
        patches: &[Patch { factor: 0.86, disk_factor: 0.84, ..MICROCODE }],
        ..STORAGE
    },
    // Replicas first, a switchover, then the old primary. The fourth cluster has just switched, and
    // the last two wait.
    HostGroup {
        name: "pg",
        instance_type: "r5.2xlarge",
        kernel: "4.17.2-simulated",
        peaks: &[22.0; 18],
        median_us: 350.0,
        #[rustfmt::skip]
        members: &[
            replica(1, SWITCH), replica(1, None), replica(2, SWITCH), replica(2, None),
            replica(3, SWITCH), replica(3, None), replica(4, LAST_SWITCH), replica(4, None),
            primary(1, SWITCH), primary(2, SWITCH), primary(3, SWITCH), primary(4, LAST_SWITCH),
            primary(5, None), replica(5, None), replica(5, None),
            primary(6, None), replica(6, None), replica(6, None),
        ],
        patches: &[Patch {
            level: Level::Kernel(CLUSTERS_KERNEL),
            ago: &[
                FIRST, FIRST, FIRST, FIRST, FIRST, FIRST, SECOND, SECOND, SECOND, SECOND, SECOND,
            ],
            primary_factor: 1.25,
            ..PTI
        }],
        ..PLAIN
    },
];

/// The rollout that the demo starts.
pub(super) const CLUSTERS_KERNEL: &str = "4.17.3-simulated";

pub(super) const USUAL_CONTEXT: [(&str, &str); 11] = [
    ("cpu_model", "Simulated CPU"),
    ("virtualization", "xen-hvm"),
    ("pcid", "yes"),
    ("invpcid", "yes"),
    ("clocksource", "tsc"),
    ("transparent_huge_pages", "madvise"),
    ("huge_pages", "0"),
    ("nic.eth0.mtu", "9001"),
    ("nic.eth0.queues", "4"),
    ("disk.sda.driver", "nvme"),
    ("database.db.version", "3.4"),
];
