//! End-to-end tests: receivers.
