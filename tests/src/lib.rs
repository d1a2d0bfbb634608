//! End-to-end tests, fault tests and benchmarks of patchwatch.
