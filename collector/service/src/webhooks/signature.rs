//! Secrets and signatures as the Standard Webhooks specification has them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;

use crate::Result;

const PREFIX: &str = "whsec_";

pub(super) fn new_secret() -> Result<String> {
    Ok(format!("{PREFIX}{}", STANDARD.encode(crate::digest::random_key()?)))
}

pub(super) fn is_secret(text: &str) -> bool {
    let key = text.strip_prefix(PREFIX).and_then(|key| STANDARD.decode(key).ok());
    key.is_some_and(|key| (24..=64).contains(&key.len()))
}

pub(super) fn sign(secret: &str, id: &str, timestamp: i64, body: &str) -> Result<String> {
    let key =
        hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(secret.trim_start_matches(PREFIX))?);
    let tag = hmac::sign(&key, format!("{id}.{timestamp}.{body}").as_bytes());
    Ok(format!("v1,{}", STANDARD.encode(tag)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_message_gets_its_known_signature() {
        let secret = format!("{PREFIX}{}", STANDARD.encode(Vec::from_iter(0..24)));
        let signature = sign(&secret, "evt_1", 1_700_000_000, r#"{"a":1}"#).unwrap();
        assert_eq!(signature, "v1,ow/LY3grYvevbVJtBUL2jI3tkVPP20nnDT/MsajGA6U=");
    }
}
