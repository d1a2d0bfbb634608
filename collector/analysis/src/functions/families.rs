//! Kernel functions whose job can be said in plain words.

use serde::{Deserialize, Serialize};

/// A job of the kernel's that several functions share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Family {
    /// Page-table isolation runs with interrupts off, so its time lands here.
    KernelEntry,
    ReturnThunks,
    BufferClearing,
    Seccomp,
    Audit,
    Futexes,
    Scheduler,
    HugePages,
    Clock,
}

/// Lists of substrings of function names. A function belongs to the first family that has a match.
const NAMES: [(Family, &str); 9] = [
    (Family::ReturnThunks, "return_thunk indirect_thunk srso_ retbleed_ untrain_ret its_thunk"),
    (Family::BufferClearing, "clear_bhb clear_cpu_buffers verw entry_ibpb write_ibpb l1d_flush"),
    (Family::Seccomp, "seccomp secure_computing"),
    (Family::Audit, "audit_"),
    (
        Family::KernelEntry,
        "entry_SYSCALL do_syscall_64 syscall_enter_from_user_mode exit_to_user_mode \
         syscall_return_via_sysret error_entry swapgs_restore el0_svc el0t_64_sync ret_to_user",
    ),
    (Family::Futexes, "futex"),
    (
        Family::Scheduler,
        "__schedule finish_task_switch try_to_wake_up pick_next_task queue_task switch_mm \
         __switch_to update_curr select_task_rq load_balance sched_balance newidle_balance",
    ),
    (Family::HugePages, "huge_p hugetlb khugepaged compact_zone try_to_compact"),
    (
        Family::Clock,
        "clock_gettime gettimeofday ktime_get read_tsc read_hpet acpi_pm_read pvclock_ xen_clocksource",
    ),
];

impl Family {
    pub(super) fn of(function: &str) -> Option<Self> {
        let has = |parts: &str| parts.split_ascii_whitespace().any(|part| function.contains(part));
        NAMES.iter().find(|(_, parts)| has(parts)).map(|(family, _)| *family)
    }

    /// Whether the family is measured as one, by the sum of its functions' self time. What they call is other work, and
    /// kernels differ in which of them are inlined.
    pub(super) fn is_pooled(self) -> bool {
        matches!(self, Self::KernelEntry | Self::ReturnThunks | Self::BufferClearing)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::KernelEntry => {
                "entering and leaving the kernel, where page-table isolation is paid"
            }
            Self::ReturnThunks => "return and branch thunks, against Spectre v2, Retbleed and SRSO",
            Self::BufferClearing => "clearing the CPU's buffers and branch history",
            Self::Seccomp => "seccomp filters",
            Self::Audit => "audit rules",
            Self::Futexes => "futexes, on which contended locks wait",
            Self::Scheduler => "the scheduler",
            Self::HugePages => "huge pages",
            Self::Clock => "reading the clock",
        }
    }
}
