//! What crosses the wire between agents and the collector. No I/O happens here.

mod buckets;
mod cpu;
pub mod hdr_log;
mod histogram;
mod json;
pub mod limits;
mod linux;
mod mitigation;
mod names;
mod permit;
mod profile;
mod rates;
mod source;
mod validate;

pub use buckets::Bucket;
pub use cpu::CpuShares;
pub use histogram::{Histogram, HistogramError};
pub use mitigation::{Mitigation, MitigationState};
pub use names::{
    UNREAD_TIMINGS, is_local, microseconds_by_name, microseconds_in, without_port, words_in,
};
pub use permit::{HAS_REPLICAS, NEEDED_STANDBYS, Permit, PermitDecision, pause_after};
pub use profile::{INTERRUPTS, ProfileSums, SAMPLE_US};
pub use source::Source;
pub use validate::{Invalid, check_name};
pub use wire::*;

mod wire {
    include!(concat!(env!("OUT_DIR"), "/patchwatch.v1.rs"));
}

/// The `Content-Type` of an encoded [`Batch`].
pub const PROTOBUF: &str = "application/x-protobuf";
