//! Merges patchwatch measurements and derives their series.
