//! Repeating a server's own words, which may be huge and may echo the request with its secrets.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use patchwatch_proto::words_in;
use url::Url;

/// How much is kept from each end of a long text. Some servers give the cause first, and some last.
const END_BYTES: usize = 150;
const LONGEST_WORD: usize = 20;
/// A word shorter than this is hidden only if it equals a whole part of a secret.
const MIN_SECRET_MATCH_BYTES: usize = 3;

/// The runs of letters and digits in a request's secrets, in lower case.
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    /// `others` are the token and the headers' values.
    pub(super) fn of<'a>(url: &Url, others: impl Iterator<Item = &'a String>) -> Self {
        let decoded = |text: &str| {
            percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
        };
        let mut all = Vec::from_iter(others.cloned());
        for (key, value) in url.query_pairs() {
            all.push(if value.is_empty() { key } else { value }.into());
        }
        if url.password().is_some() || !url.username().is_empty() {
            let login = format!(
                "{}:{}",
                decoded(url.username()),
                decoded(url.password().unwrap_or_default())
            );
            all.extend([BASE64_STANDARD_NO_PAD.encode(&login), login]);
        }
        let parts = all.iter().flat_map(|secret| words_in(secret)).filter(|part| !part.is_empty());
        Self(parts.map(str::to_lowercase).collect())
    }

    /// The two ends of `text`. A secret can come back in any encoding, so where there are secrets, only
    /// plain words and small numbers are kept.
    pub(super) fn quote(&self, text: &str) -> String {
        let (start, rest) = text.split_at(text.floor_char_boundary(END_BYTES));
        let (left_out, end) =
            rest.split_at(rest.floor_char_boundary(rest.len().saturating_sub(END_BYTES)));
        let text = [start, end]
            .join(if left_out.is_empty() { "" } else { " … " })
            .replace(char::is_control, " ");
        let mut quoted = String::new();
        for piece in text.split_inclusive(|letter: char| !letter.is_alphanumeric()) {
            let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric());
            let is_shown =
                word.is_empty() || self.0.is_empty() || is_plain(word) && !self.resembles(word);
            quoted.extend([if is_shown { word } else { "…" }, &piece[word.len()..]]);
        }
        quoted
    }

    fn resembles(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        let holds =
            |long: &str, short: &str| short.len() >= MIN_SECRET_MATCH_BYTES && long.contains(short);
        self.0.iter().any(|part| *part == word || holds(part, &word) || holds(&word, part))
    }
}

fn is_plain(word: &str) -> bool {
    let is_number = word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_digit());
    let tail = word.strip_prefix(|first: char| first.is_ascii_uppercase()).unwrap_or(word);
    is_number || word.len() <= LONGEST_WORD && tail.bytes().all(|byte| byte.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_comes_back_in_any_spelling_and_the_rest_stays_readable() {
        let url = Url::parse("http://me:p%40ssword@host/?key=letmein").unwrap();
        let secrets = Secrets::of(&url, [String::from("Tenant 7f3a9c")].iter());
        let echo = "bad key=letmein (me:p%40ssword, bWU6cEBzc3dvcmQ=) for 7F3A9C or 6c65746d65696e\0at 1:17";
        assert_eq!(secrets.quote(echo), "bad key=… (…:…%…, …=) for … or … at 1:17");
        assert_eq!(secrets.quote(&"a ".repeat(1000)).len(), 2 * END_BYTES + " … ".len());
    }
}
