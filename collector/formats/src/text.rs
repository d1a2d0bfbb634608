//! Bytes as editors and spreadsheets save them, turned into text a piece at a time.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Cause;
use crate::error::ParseError;

/// The first piece is all that a format or a header is recognised from.
const PIECE_BYTES: u64 = 1 << 20;
const LINE_MIB: u64 = 16;
/// The encoding is told from so many bytes.
const TELLING_BYTES: u64 = 256 << 10;

/// Reads as UTF-8 in which every line, the last one too, ends in a line feed.
pub(crate) struct Text<'a> {
    source: Box<dyn BufRead + 'a>,
    /// Whole lines.
    piece: String,
    taken: usize,
}

impl<'a> Text<'a> {
    pub(crate) fn new(mut source: impl Read + 'a) -> Result<Self, ParseError> {
        let (mut start, mut detector) =
            (Vec::new(), EncodingDetector::new(Iso2022JpDetection::Deny));
        source.by_ref().take(TELLING_BYTES).read_to_end(&mut start)?;
        detector.feed(&start, false);
        // The domain of a Western country keeps it from taking `µs` for a Chinese character.
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder
            .encoding(Some(detector.guess(Some(b"uk"), Utf8Detection::Allow)))
            .bom_override(true)
            .strip_bom(true);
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
        self.piece = String::from_utf8_lossy(&bytes).into();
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
