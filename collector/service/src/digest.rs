//! Hashes and random keys.

use ring::digest::{SHA256, digest};

use crate::{Error, Result};

pub fn hash(text: &str) -> Vec<u8> {
    digest(&SHA256, text.as_bytes()).as_ref().to_vec()
}

/// The first `bytes` of a text's hash, in hexadecimal.
pub fn short_hash(text: &str, bytes: usize) -> String {
    hash(text).iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn random_key() -> Result<[u8; 32]> {
    let mut key = [0; 32];
    getrandom::fill(&mut key)
        .map_err(|error| Error::internal(format!("no random numbers: {error}")))?;
    Ok(key)
}
