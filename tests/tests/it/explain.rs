//! End-to-end tests: explain.
