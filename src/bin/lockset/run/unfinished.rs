//! The file of records that did not succeed, in input order.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::options::{Options, ReadingOptions};
use super::record::{Place, Record};

const PREFIX: &str = "lockset-failed-";
const SUFFIX: &str = ".jsonl";

#[derive(Default)]
pub struct Unfinished {
    /// What the file must suit. It is taken when the first record is written.
    reading: Option<ReadingOptions>,
    /// Records that wait for earlier ones to end. They count towards the input's read-ahead.
    pending: BTreeMap<u64, Arc<Record>>,
    file: Option<(BufWriter<File>, PathBuf)>,
    /// A file with records in it, perhaps the input, which is replaced only at the end.
    replaces: Option<PathBuf>,
    first_unflushed: Option<Place>,
    error: Option<anyhow::Error>,
}

impl Unfinished {
    /// A named file is opened at once, so that a bad path shows before any job runs.
    pub fn new(options: &Options) -> Result<Self> {
        let mut this = Self { reading: Some(options.reading.clone()), ..Self::default() };
        if let Some(path) = &options.failed {
            this.open(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(this)
    }

    fn open(&mut self, path: &Path) -> io::Result<()> {
        self.file = Some(match fs::metadata(path) {
            Ok(old) if old.is_file() && old.len() > 0 => {
                let path = self.replaces.insert(path.canonicalize()?);
                let new = create_in(path.parent().unwrap_or(path), PREFIX, SUFFIX)?;
                new.0.get_ref().set_permissions(old.permissions())?;
                new
            }
            _ => (BufWriter::new(File::create(path)?), path.into()),
        });
        Ok(())
    }

    pub fn add(&mut self, record: Arc<Record>) {
        self.pending.insert(record.number, record);
    }

    /// Writes the records up to this number, before which nothing can still fail.
    pub fn write_through(&mut self, number: u64) {
        while let Some(first) = self.pending.first_entry().filter(|first| *first.key() <= number) {
            let record = first.remove();
            self.first_unflushed.get_or_insert(record.place);
            self.attempt(|this| {
                let file = match &mut this.file {
                    Some(file) => file,
                    None => this.file.insert(create_in(&std::env::temp_dir(), PREFIX, SUFFIX)?),
                };
                if let Some(reading) = this.reading.take() {
                    reading.begin_saved_file(&mut file.0)?;
                }
                file.0.write_all(record.line.as_bytes())
            });
        }
    }

    /// Says whether everything so far could be written.
    pub fn flush(&mut self) -> bool {
        self.attempt(|this| this.file.as_mut().map_or(Ok(()), |file| file.0.flush()));
        self.first_unflushed = None;
        self.error.is_none()
    }

    fn attempt(&mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) {
        if self.error.is_none()
            && let Err(error) = write(self)
        {
            let from = self.first_unflushed.map(|place| format!(" from {place} on"));
            let what = format!("cannot save the unfinished records{}", from.unwrap_or_default());
            self.error = Some(anyhow::Error::new(error).context(what));
        }
    }

    /// Returns where the records are. An old file stays unless the input was read to its end.
    pub fn finish(mut self, is_input_whole: bool) -> Result<Option<PathBuf>> {
        self.write_through(u64::MAX);
        self.flush();
        self.error.map_or(Ok(()), Err)?;
        let Some((file, path)) = self.file else { return Ok(None) };
        match self.replaces {
            Some(old) if is_input_whole => {
                let replaced = file.get_ref().sync_all().and_then(|()| fs::rename(&path, &old));
                replaced.with_context(|| {
                    format!("cannot move {} to {}", path.display(), old.display())
                })?;
                Ok(Some(old))
            }
            Some(_) if file.get_ref().metadata()?.len() == 0 => {
                Ok(fs::remove_file(path).map(|()| None)?)
            }
            _ => Ok(Some(path)),
        }
    }
}

pub fn create_in(
    directory: &Path,
    prefix: &str,
    suffix: &str,
) -> io::Result<(BufWriter<File>, PathBuf)> {
    let mut builder = tempfile::Builder::new();
    let (file, path) = builder.prefix(prefix).suffix(suffix).tempfile_in(directory)?.keep()?;
    Ok((BufWriter::new(file), path))
}
