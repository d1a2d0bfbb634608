//! Bytes as editors and spreadsheets save them, turned into text a piece at a time.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Cause;
use crate::error::ParseError;

/// The first piece is all that a format or a header is recognised from.
const PIECE_BYTES: u64 = 1 << 20;
const LINE_MIB: u64 = 256;

/// Reads as UTF-8 in which every line, the last one too, ends in a line feed.
pub(crate) struct Text<'a> {
    source: Box<dyn BufRead + 'a>,
    /// Whole lines.
    piece: String,
    taken: usize,
}

impl<'a> Text<'a> {
    /// Takes UTF-8 or UTF-16, with or without a byte order mark, and otherwise Windows-1252.
    pub(crate) fn new(mut source: impl Read + 'a) -> Result<Self, ParseError> {
        let mut start = Vec::new();
        source.by_ref().take(4).read_to_end(&mut start)?;
        // encoding_rs_io knows UTF-16 only by its byte order mark, as do chardetng and
        // charset-normalizer-rs. Without one, the zero bytes of ASCII characters give it away.
        let unmarked = match start[..] {
            [1..=127, 0, _, 0] => Some(UTF_16LE),
            [0, 1..=127, 0, _] => Some(UTF_16BE),
            _ => None,
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(unmarked).utf8_passthru(true).strip_bom(true);
        let source = Box::new(BufReader::new(decoder.build(Cursor::new(start).chain(source))));
        let mut text = Self { source, piece: String::new(), taken: 0 };
        text.advance()?;
        Ok(text)
    }

    /// The start of the file, until it has been read past.
    pub(crate) fn head(&self) -> &str {
        &self.piece
    }

    /// Visits each line that is not blank, trimmed, with its number.
    pub(crate) fn lines(
        mut self,
        mut visit: impl FnMut(u64, &str) -> Result<(), ParseError>,
    ) -> Result<(), ParseError> {
        self.raw_lines(|number, line| match line.trim() {
            "" => Ok(()),
            line => visit(number, line),
        })
    }

    pub(crate) fn raw_lines(
        &mut self,
        mut visit: impl FnMut(u64, &str) -> Result<(), ParseError>,
    ) -> Result<(), ParseError> {
        let mut number = 0;
        while !self.piece.is_empty() {
            for line in self.piece.lines() {
                number += 1;
                visit(number, line)?;
            }
            self.advance()?;
        }
        Ok(())
    }

    fn advance(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.source.by_ref().take(PIECE_BYTES).read_to_end(&mut bytes)?;
        let is_text = !bytes.contains(&0);
        let mut rest = self.source.by_ref().take(LINE_MIB << 20);
        if is_text && rest.read_until(b'\n', &mut bytes)? as u64 == LINE_MIB << 20 {
            return Err(io::Error::other(Cause::LongLine(LINE_MIB)));
        }
        if bytes.contains(&0) {
            return Err(io::Error::other(Cause::NotText));
        }
        // Line by line, so that a line reads the same wherever the pieces divide.
        self.piece = bytes.split_inclusive(|byte| *byte == b'\n').map(decode).collect();
        if self.piece.contains('\r') {
            self.piece = self.piece.replace("\r\n", "\n").replace('\r', "\n");
        }
        if !self.piece.is_empty() && !self.piece.ends_with('\n') {
            self.piece.push('\n');
        }
        self.taken = 0;
        Ok(())
    }
}

impl Read for Text<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.taken == self.piece.len() {
            self.advance()?;
        }
        let count = (&self.piece.as_bytes()[self.taken..]).read(into)?;
        self.taken += count;
        Ok(count)
    }
}

/// A statistical detector cannot make this choice: chardetng takes `750 µs` in Windows-1252 for
/// Big5, even when told that the text is Western.
fn decode(line: &[u8]) -> Cow<'_, str> {
    str::from_utf8(line)
        .map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(line).0, Cow::from)
}
