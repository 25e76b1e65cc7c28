//! Whether the input is the one that a journal belongs to.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::run::Options;
use crate::run::journal::Prefix;
use crate::run::record::Record;
use crate::run::unfinished::create_in;

const OTHER: &str = "the journal belongs to another input";
const FIX: &str = "name a new journal to run every record";

pub struct Recognition {
    expected: Prefix,
    pub read: Prefix,
    /// A pipe cannot be checked first as a file is, so its records wait here until it is known.
    waiting: Option<BufWriter<File>>,
}

impl Recognition {
    pub fn new(expected: Prefix) -> Self {
        Self { expected, read: Prefix::default(), waiting: None }
    }

    pub fn push(&mut self, json: &str) -> Result<()> {
        self.read.push(json);
        let records = self.expected.records;
        ensure!(
            self.read.records != records || self.read == self.expected,
            "{OTHER}: the first {records} records differ from those that it has seen; {FIX}"
        );
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.read.records >= self.expected.records
    }

    pub fn end(&self) -> Result<()> {
        let (seen, read) = (self.expected.records, self.read.records);
        ensure!(self.is_done(), "{OTHER}: it has seen {seen} records, and this has {read}; {FIX}");
        Ok(())
    }

    pub fn keep(&mut self, record: &Record) -> Result<()> {
        let mut write = || {
            let file = match &mut self.waiting {
                Some(file) => file,
                None => self.waiting.insert(BufWriter::new(tempfile::tempfile()?)),
            };
            serde_json::to_writer(file, record).map_err(io::Error::from)
        };
        write().context("cannot keep the records in a temporary file while the journal is checked")
    }

    /// Hands over the records that were kept, in order.
    pub fn release(&mut self, mut take: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let Some(file) = self.waiting.take() else { return Ok(()) };
        let mut file = file.into_inner()?;
        file.rewind()?;
        let records = serde_json::Deserializer::from_reader(BufReader::new(file));
        records.into_iter().try_for_each(|record| take(record?))
    }

    /// Saves what a pipe gave before it was refused, and says where.
    pub fn save(&mut self, options: &Options) -> Option<String> {
        self.waiting.as_ref()?;
        let mut save = || -> Result<PathBuf> {
            let (mut file, path) = create_in(&std::env::temp_dir(), "lockset-first-", ".jsonl")?;
            options.reading.begin_saved_file(&mut file)?;
            self.release(|record| Ok(file.write_all(record.line.as_bytes())?))?;
            Ok(file.flush().map(|()| path)?)
        };
        Some(match save() {
            Ok(path) => format!("the input's first records are saved in {}", path.display()),
            Err(error) => format!("cannot save the input's first records: {error}"),
        })
    }
}
