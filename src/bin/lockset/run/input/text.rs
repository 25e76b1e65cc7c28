//! Text that stays in memory until it has made a record, so that a fault loses none of it.

use std::io::{self, Read};

use super::{BUFFER_BYTES, Bytes};

/// The byte order mark, which files that were joined also have in the middle.
pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// A place in the text.
#[derive(Clone, Copy)]
pub struct Position {
    pub offset: usize,
    pub line: u64,
    follows_return: bool,
}

impl Position {
    pub const START: Self = Self { offset: 0, line: 1, follows_return: false };

    /// Whether this byte would be the second half of a CRLF.
    pub fn is_in_line_end(self, byte: u8) -> bool {
        self.follows_return && byte == b'\n'
    }

    pub fn pass(&mut self, byte: u8) {
        self.line += u64::from(matches!(byte, b'\r' | b'\n') && !self.is_in_line_end(byte));
        self.follows_return = byte == b'\r';
        self.offset += 1;
    }

    pub fn pass_all(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.pass(*byte));
    }
}

pub struct Text {
    bytes: Bytes,
    block: Vec<u8>,
    buffer: Vec<u8>,
    /// The offset in the text at which `buffer` starts.
    base: usize,
    released: usize,
    pub has_ended: bool,
    /// What must come before the unreleased text for it to be a file of its own, such as a header.
    pub preamble: Vec<u8>,
}

impl Text {
    pub fn new(bytes: Bytes) -> Self {
        let (block, buffer, preamble) = (vec![0; BUFFER_BYTES], Vec::new(), Vec::new());
        Self { bytes, block, buffer, base: 0, released: 0, has_ended: false, preamble }
    }

    /// What has been read from this offset on, which must not have been released.
    pub fn from(&self, offset: usize) -> &[u8] {
        &self.buffer[offset - self.base..]
    }

    pub fn unreleased(&self) -> &[u8] {
        self.from(self.released)
    }

    /// Says that the text before this offset is done with.
    pub fn release(&mut self, offset: usize) {
        self.released = offset;
    }

    pub fn release_all(&mut self) {
        self.released = self.base + self.buffer.len();
    }

    /// Reads what is ready, waiting for one byte at least. Says whether there was any more.
    pub fn fill(&mut self) -> io::Result<bool> {
        if !self.has_ended {
            self.buffer.drain(..self.released - self.base);
            self.base = self.released;
            let length = self.bytes.read(&mut self.block)?;
            self.buffer.extend(&self.block[..length]);
            self.has_ended = length == 0;
        }
        Ok(!self.has_ended)
    }

    /// The byte at this offset, once it has come.
    pub fn byte(&mut self, offset: usize) -> io::Result<Option<u8>> {
        while offset >= self.base + self.buffer.len() && self.fill()? {}
        Ok(self.buffer.get(offset - self.base).copied())
    }

    /// Reads on from this offset, without releasing anything.
    pub fn reader(&mut self, offset: usize) -> Reader<'_> {
        Reader { text: self, offset }
    }
}

pub struct Reader<'a> {
    text: &'a mut Text,
    offset: usize,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.text.byte(self.offset)?;
        let length = self.text.from(self.offset).read(buffer)?;
        self.offset += length;
        Ok(length)
    }
}
