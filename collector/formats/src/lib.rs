//! Reads the result files that patchwatch users bring.
