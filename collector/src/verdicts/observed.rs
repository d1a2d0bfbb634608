//! The series behind a verdict.
