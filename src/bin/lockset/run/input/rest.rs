//! What a pipe gave from a fault on. It cannot be read again, so it is saved for mending.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::source::Source;
use super::text::Text;
use crate::run::Options;
use crate::run::unfinished::create_in;

/// A pipe may have no end, so it is read for only this long after a fault.
const LONGEST: Duration = Duration::from_secs(2);
/// Nor is it read beyond this.
const MOST_BYTES: usize = 256 << 20;

pub struct Rest<'a> {
    options: &'a Options,
    source: &'a Source,
    file: Option<io::Result<(BufWriter<File>, PathBuf)>>,
    bytes: usize,
    /// Whether the pipe was read to its end.
    pub is_whole: bool,
}

impl<'a> Rest<'a> {
    pub fn new(options: &'a Options, source: &'a Source) -> Self {
        Self { options, source, file: None, bytes: 0, is_whole: false }
    }

    /// Saves the text that has made no record, and as much more as comes soon.
    pub fn save_text(&mut self, text: &mut Text, suffix: &str) {
        if !self.source.is_pipe() {
            return;
        }
        self.source.cut_in(LONGEST);
        loop {
            if self.file.is_some() || !text.unreleased().trim_ascii().is_empty() {
                let preamble = std::mem::take(&mut text.preamble);
                self.save(&preamble, suffix);
                self.save(text.unreleased(), suffix);
            }
            text.release_all();
            if !matches!(text.fill(), Ok(true)) {
                self.is_whole = text.has_ended;
                return;
            }
        }
    }

    /// `suffix` ends the name of the file.
    pub fn save(&mut self, bytes: &[u8], suffix: &str) {
        let file = self.file.get_or_insert_with(|| {
            self.source.cut_in(LONGEST);
            let (mut file, path) = create_in(&std::env::temp_dir(), "lockset-rest-", suffix)?;
            self.options.reading.begin_saved_file(&mut file)?;
            Ok((file, path))
        });
        if let Ok((writer, _)) = file
            && let Err(error) = writer.write_all(bytes)
        {
            *file = Err(error);
        }
        self.bytes += bytes.len();
        if self.bytes > MOST_BYTES {
            self.source.cut_in(Duration::ZERO);
        }
    }

    /// Says what became of the rest, if there was any.
    pub fn finish(self) -> Option<String> {
        Some(match self.file?.and_then(|(mut file, path)| file.flush().map(|()| path)) {
            Ok(path) if self.is_whole => format!(
                "the rest of the input is saved in {}; mend it or the command, and run it last",
                path.display()
            ),
            Ok(path) => format!(
                "the input was not read to its end; what else was read is saved in {}; \
                 its last record may be torn",
                path.display()
            ),
            Err(error) => format!("cannot save the rest of the input: {error}"),
        })
    }
}
