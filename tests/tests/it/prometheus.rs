//! End-to-end tests: prometheus.
