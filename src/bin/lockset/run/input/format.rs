//! Telling the format from the first bytes, so that a file's name cannot mislead.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read, Seek};

use anyhow::{Result, bail};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::sink::Sink;
use super::text::{Position, Text};
use super::{BUFFER_BYTES, Bytes, columnar, delimited, json};
use crate::run::unfinished::{MARK, MEANING};

/// How much of the start shows whether a file is text.
const SAMPLE_BYTES: usize = 512;

pub fn read(sink: &mut Sink) -> Result<()> {
    let mut file = sink.source.rewind()?;
    let (mut head, mut bytes) = peek(Box::new(sink.source.clone()))?;
    let decompressed: Bytes = match head[..] {
        [0x1f, 0x8b, ..] => Box::new(Decompressed(MultiGzDecoder::new(bytes))),
        // The second is a skippable frame, with which `pzstd` starts.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(Decompressed(zstd::Decoder::new(bytes)?))
        }
        _ => return read_plain(&head, bytes, file, sink),
    };
    (file, (head, bytes)) = (None, peek(decompressed)?);
    read_plain(&head, bytes, file, sink)
}

fn read_plain(head: &[u8], bytes: Bytes, file: Option<File>, sink: &mut Sink) -> Result<()> {
    match head {
        [b'P', b'A', b'R', b'1', 0x15, ..] => columnar::parquet(seekable(file, bytes)?, sink),
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] => {
            columnar::ipc_file(seekable(file, bytes)?, sink)
        }
        [0xff, 0xff, 0xff, 0xff, ..] => columnar::ipc_stream(bytes, sink),
        _ if head.starts_with(MARK.as_bytes()) => bail!(MEANING),
        _ => {
            let mut text = Text::new(decode(head, bytes, sink)?);
            let mut suffix = ".csv";
            let read = read_text(&mut text, sink, &mut suffix);
            read.inspect_err(|_| sink.rest.save_text(&mut text, suffix))
        }
    }
}

/// Gives the text as UTF-8. A byte order mark wins over `--encoding`.
fn decode(head: &[u8], bytes: Bytes, sink: &mut Sink) -> Result<Bytes> {
    if Encoding::for_bom(head).is_none() {
        sink.encoding = sink.options.reading.encoding();
        if sink.encoding.is_none_or(Encoding::is_ascii_compatible) {
            check_is_text(&head[..head.len().min(SAMPLE_BYTES)])?;
        }
        // The decoder waits for three bytes, and a record can be two.
        if sink.encoding.is_none() {
            return Ok(bytes);
        }
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(decoder.encoding(sink.encoding).utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// Names a file that is not text, so that it is not blamed on its encoding or its columns.
fn check_is_text(head: &[u8]) -> Result<()> {
    let what = match head {
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => "bzip2 data; unpack it with bunzip2",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "xz data; unpack it with unxz",
        [0x04, 0x22, 0x4d, 0x18, ..] => "LZ4 data; unpack it with unlz4",
        [b'P', b'K', 3, 4, ..] => "a ZIP file or a workbook; unpack it, or save it as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook or the like; save it as CSV",
        [b'%', b'P', b'D', b'F', b'-', ..] => "a PDF file; export the table as CSV",
        _ if head.get(257..262) == Some(b"ustar") => "a tar archive; unpack it",
        [1..=0x7f, 0, 1..=0x7f, 0, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => {
            "not UTF-8; give its --encoding, such as utf-16le or utf-16be"
        }
        _ if is_binary(head) => "a binary or compressed file, and not CSV, JSON, Parquet or Arrow",
        _ => return Ok(()),
    };
    bail!("this is {what}")
}

/// Text may have a control character or two, such as a delimiter and padding, but not many.
fn is_binary(head: &[u8]) -> bool {
    let controls = (0..b' ').filter(|byte| !byte.is_ascii_whitespace() && head.contains(byte));
    let is_utf8 = str::from_utf8(head).map_or_else(|error| error.error_len().is_none(), |_| true);
    controls.count() > if is_utf8 { 4 } else { 2 }
}

fn read_text(text: &mut Text, sink: &mut Sink, suffix: &mut &str) -> Result<()> {
    let mut start = Position::START;
    let skipped = sink.options.reading.skip_lines.unwrap_or(0);
    if skipped > 0 && json::first_line(text, start)?.is_some_and(|line| line <= skipped) {
        bail!("--skip-lines would skip records of this JSON; leave it out");
    }
    let mut has_skipped_text = false;
    while let Some(byte) = text.byte(start.offset)?
        && (start.line <= skipped || start.is_in_line_end(byte))
    {
        has_skipped_text |= !byte.is_ascii_whitespace();
        start.pass(byte);
        text.release(start.offset);
    }
    if has_skipped_text && !sink.options.reading.no_header && text.byte(start.offset)?.is_none() {
        bail!("--skip-lines {skipped} leaves no header");
    }
    if json::first_line(text, start)?.is_some() {
        *suffix = ".json";
        json::read(text, start, sink)
    } else {
        delimited::read(text, start, sink)
    }
}

/// Says what a decompressor's errors mean.
struct Decompressed<R>(R);

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => error,
            _ => io::Error::other(format!("the compressed data is damaged or cut short: {error}")),
        })
    }
}

/// Returns the start of the input, and the whole input. It waits for no more than it needs.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let (mut head, mut buffer) = (Vec::new(), vec![0; BUFFER_BYTES]);
    while head.len() < "ARROW1".len() && !head.contains(&b'\n') {
        match bytes.read(&mut buffer)? {
            0 => break,
            length => head.extend(&buffer[..length]),
        }
    }
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// A format with its index at the end needs a file, so a pipe is copied to a temporary one.
fn seekable(file: Option<File>, mut bytes: Bytes) -> io::Result<File> {
    let mut file = match file {
        Some(file) => file,
        None => {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut bytes, &mut copy)?;
            copy
        }
    };
    file.rewind()?;
    Ok(file)
}
