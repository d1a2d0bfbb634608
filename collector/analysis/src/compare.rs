//! Comparing two sets of runs that have no dates.
