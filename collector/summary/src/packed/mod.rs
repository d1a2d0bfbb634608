//! The stored form of totals and of samples. Nothing is rounded.
//!
//! Most of their numbers are close to a neighbour: the next bucket of a histogram, the next core, or
//! the same metric ten seconds later. So only the differences are written, each in a few bits.

mod numbers;
mod samples;
mod total;

pub use samples::{pack_samples, unpack_samples};
