//! Taking an export apart level by level, in protobuf or in JSON.
//!
//! A library would decode all of it at once, which takes up to fifty times its bytes. Here only one
//! data point is decoded at a time.

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// The size limit for anything that is decoded in one piece: a point, an attribute or a name.
const MOST_DECODED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Protobuf,
    Json,
}

/// A field's number in protobuf, and its name in JSON.
pub(super) type Field = (u32, &'static str);

type Parts<'a> = Box<dyn Iterator<Item = Result<&'a [u8]>> + 'a>;

impl Encoding {
    pub(super) fn media_type(self) -> &'static str {
        if self == Self::Json { "application/json" } else { patchwatch_proto::PROTOBUF }
    }

    /// [`Self::parts`] relies on this for the syntax of JSON.
    pub(super) fn check(self, export: &[u8]) -> Result<()> {
        if self == Self::Json {
            let whole: &RawValue = serde_json::from_slice(export)?;
            ensure!(whole.get().starts_with('{'), "it is not an object");
        }
        Ok(())
    }

    /// What a field of `message` holds, still encoded.
    pub(super) fn parts(self, message: &[u8], (number, name): Field) -> Parts<'_> {
        if self == Self::Protobuf {
            let mut rest = message;
            return Box::new(std::iter::from_fn(move || next_field(&mut rest, number).transpose()));
        }
        let mut members = json_items(message);
        while let Some((key, value)) = members.next().zip(members.next()) {
            if key.get(1..key.len() - 1) == Some(name.as_bytes()) {
                return match value {
                    [b'[', ..] => Box::new(json_items(value).map(Ok)),
                    b"null" => break,
                    _ => Box::new(std::iter::once(Ok(value))),
                };
            }
        }
        Box::new(std::iter::empty())
    }

    /// Empty if the message lacks the field.
    pub(super) fn text(self, message: &[u8], field: Field) -> Result<String> {
        let Some(bytes) = self.parts(message, field).next().transpose()? else {
            return Ok(String::new());
        };
        ensure!(bytes.len() <= MOST_DECODED_BYTES, "a name is too long");
        Ok(match self {
            Self::Json => serde_json::from_slice(bytes)?,
            Self::Protobuf => String::from_utf8_lossy(bytes).into(),
        })
    }

    pub(super) fn decode<T: Message + Default + DeserializeOwned>(
        self,
        message: &[u8],
    ) -> Result<T> {
        ensure!(message.len() <= MOST_DECODED_BYTES, "a part has over {MOST_DECODED_BYTES} bytes");
        self.decode_numbers(message)
    }

    /// For a `T` that holds no text and no list, and so is small however large the message is.
    pub(super) fn decode_numbers<T: Message + Default + DeserializeOwned>(
        self,
        message: &[u8],
    ) -> Result<T> {
        Ok(if self == Self::Json { serde_json::from_slice(message)? } else { T::decode(message)? })
    }

    pub(super) fn encode(self, message: &(impl Message + Serialize)) -> Vec<u8> {
        if self == Self::Json {
            serde_json::to_vec(message).unwrap_or_default()
        } else {
            message.encode_to_vec()
        }
    }
}

fn next_field<'a>(rest: &mut &'a [u8], number: u32) -> Result<Option<&'a [u8]>> {
    while !rest.is_empty() {
        let (tag, kind) = decode_key(rest)?;
        if (tag, kind) == (number, WireType::LengthDelimited) {
            let length = decode_varint(rest)? as usize;
            return rest
                .split_off(..length)
                .context("it ends in the middle of a message")
                .map(Some);
        }
        skip_field(kind, tag, rest, DecodeContext::default())?;
    }
    Ok(None)
}

/// The items of an array, or the keys and values of an object in turn.
fn json_items(container: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = match container.trim_ascii_start() {
        [b'[' | b'{', rest @ ..] => rest,
        _ => &[],
    };
    std::iter::from_fn(move || {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<&RawValue>();
        let item = values.next()?.ok()?;
        // What follows an item is a comma, a colon or the closing bracket.
        rest = rest[values.byte_offset()..].trim_ascii_start().get(1..).unwrap_or_default();
        Some(item.get().as_bytes())
    })
}
