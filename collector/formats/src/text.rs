//! Bytes as editors and spreadsheets save them, turned into text.

use std::borrow::Cow;

use crate::Cause;

/// Reads UTF-8 or UTF-16, with or without a byte order mark, and otherwise Latin-1.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Cause> {
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] | rest @ [1..=127, 0, _, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] | rest @ [0, 1..=127, 0, ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => match std::str::from_utf8(rest) {
            Ok(text) => Cow::Borrowed(text),
            Err(_) => rest.iter().copied().map(char::from).collect(),
        },
    };
    if text.contains('\0') {
        return Err(Cause::NotText);
    }
    // Lines are counted by their line feeds, so every kind of line end becomes one.
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Cow<'static, str> {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units).into()
}
