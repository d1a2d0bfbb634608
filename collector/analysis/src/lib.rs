//! The statistics of patchwatch: numbers in, findings out.
