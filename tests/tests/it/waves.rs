//! End-to-end tests: waves.
