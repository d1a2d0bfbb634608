//! Times during which alerts are not sent.
