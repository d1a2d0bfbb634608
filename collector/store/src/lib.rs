//! All of the patchwatch collector's SQL.
