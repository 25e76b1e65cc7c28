//! The file of records that did not succeed, in input order.

mod draft;
mod pending;

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use self::draft::{Draft, directory};
pub use self::draft::{MARK, MEANING};
use self::pending::Pending;
use super::journal::Journal;
use super::options::{Options, ReadingOptions};
use super::record::{Place, Record};

/// Names of a descriptor, whose file has to stay where it is.
const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

#[derive(Default)]
pub struct Unfinished {
    /// What the file must suit. It is taken when the first record is written.
    reading: Option<ReadingOptions>,
    is_from_pipe: bool,
    /// A journal and the file that it belongs to need no third file.
    is_unwanted: bool,
    pending: Pending,
    draft: Option<Draft>,
    old: Option<Old>,
    first_unflushed: Option<Place>,
    error: Option<anyhow::Error>,
}

/// A file with records in it that `--failed` names. It is given up only at the end.
enum Old {
    /// It still has all that is to run.
    Input(PathBuf),
    /// It would pass for this run's after a kill, so it is to be moved aside.
    InPlace(PathBuf),
    Aside(PathBuf),
}

/// Where the records are.
pub struct Saved {
    pub path: PathBuf,
    pub is_marked: bool,
}

impl Unfinished {
    /// A named file is opened at once, so that a bad path shows before any job runs.
    pub fn new(options: &Options, journal: Option<&Journal>) -> Result<Self> {
        let input = options.input_file();
        let mut this = Self {
            reading: Some(options.reading.clone()),
            is_from_pipe: input.is_none(),
            is_unwanted: journal.is_some() && input.is_some() && options.failed.is_none(),
            ..Self::default()
        };
        let Some(path) = &options.failed else { return Ok(this) };
        let old = fs::metadata(path).ok();
        let is = |other: &Metadata| old.as_ref().is_some_and(|old| is_same(old, other));
        let is_input = input.as_ref().is_some_and(is);
        if let Some(journal) = journal {
            ensure!(!is(&journal.file().metadata()?), "--failed names the journal");
            ensure!(!is_input, "--failed names the input, which the journal needs as it is");
        }
        let opened = this.open(path, old, is_input);
        this.draft = Some(opened.with_context(|| format!("cannot write {}", path.display()))?);
        if !this.is_from_pipe {
            this.begin();
        }
        this.error.take().map_or(Ok(this), Err)
    }

    fn open(&mut self, path: &Path, old: Option<Metadata>, is_input: bool) -> io::Result<Draft> {
        let Some(old) = old else {
            return if path.is_symlink() { Draft::reuse(path) } else { Draft::create(path) };
        };
        let bare = draft::first_line(None);
        let is_bare = || {
            old.len() == bare.len() as u64 && fs::read(path).is_ok_and(|it| it == bare.as_bytes())
        };
        if !old.is_file() {
            return Draft::stream(path);
        } else if !is_input && DESCRIPTORS.iter().any(|name| path.starts_with(name)) {
            return match own_stream(&old) {
                Some(stream) => Ok(Draft::unmarked(stream, path)),
                // Some systems do not let a descriptor be opened again for reading.
                None if old.len() == 0 => Draft::reuse(path).or_else(|_| Draft::stream(path)),
                None => Draft::stream(path),
            };
        } else if !is_input && (old.len() == 0 || is_bare()) {
            return Draft::reuse(path);
        }
        let path = path.canonicalize()?;
        let draft = Draft::create_in(directory(&path), None)?;
        draft.file.get_ref().set_permissions(old.permissions())?;
        self.old = Some(if is_input { Old::Input(path) } else { Old::InPlace(path) });
        Ok(draft)
    }

    /// Puts the draft in the place of an old file. A pipe may be fed from that file, so for one
    /// this waits until it has given a record.
    pub fn begin(&mut self) {
        let Some(Old::InPlace(path)) = &self.old else { return };
        let path = path.clone();
        self.attempt(|this| {
            let aside = draft::names().tempfile_in(directory(&path))?.into_temp_path();
            let mut draft = Draft::create_in(directory(&path), Some(&aside))?;
            draft.file.get_ref().set_permissions(fs::metadata(&path)?.permissions())?;
            fs::rename(&path, &aside)?;
            this.old = Some(Old::Aside(aside.keep()?));
            fs::rename(&draft.path, &path)?;
            draft.path = path;
            Ok(this.draft.replace(draft).map_or(Ok(()), |first| fs::remove_file(first.path))?)
        });
    }

    pub fn add(&mut self, record: Arc<Record>) {
        if !self.is_unwanted {
            self.attempt(|this| this.pending.add(record));
        }
    }

    /// Writes the records up to this number, before which nothing can still fail.
    pub fn write_through(&mut self, number: u64) {
        self.attempt(|this| {
            while let Some(record) = this.pending.pop_through(number)? {
                this.first_unflushed.get_or_insert(record.place);
                let draft = match &mut this.draft {
                    Some(draft) => draft,
                    None => this.draft.insert(Draft::create_in(&std::env::temp_dir(), None)?),
                };
                if let Some(reading) = this.reading.take() {
                    reading.begin_saved_file(&mut draft.file)?;
                }
                draft.file.write_all(record.line.as_bytes())?;
            }
            Ok(())
        });
    }

    /// Says whether everything so far could be written.
    pub fn flush(&mut self) -> bool {
        self.attempt(|this| Ok(this.draft.as_mut().map_or(Ok(()), |draft| draft.file.flush())?));
        self.first_unflushed = None;
        self.error.is_none()
    }

    fn attempt(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) {
        if self.error.is_none()
            && let Err(error) = write(self)
        {
            let from = self.first_unflushed.map(|place| format!(" from {place} on"));
            let what = format!("cannot save the unfinished records{}", from.unwrap_or_default());
            self.error = Some(error.context(what));
        }
    }

    /// An old file stays unless the input was read to its end.
    pub fn finish(mut self, is_input_whole: bool) -> Result<Option<Saved>> {
        self.write_through(u64::MAX);
        self.flush();
        let Some(mut draft) = self.draft else { return self.error.map_or(Ok(None), Err) };
        let (is_whole, has_records) =
            (is_input_whole && self.error.is_none(), self.reading.is_none());
        // What a pipe has not given is not this run's to save.
        let is_complete = is_whole || self.is_from_pipe && has_records && self.error.is_none();
        if is_complete {
            let completed = draft.complete();
            completed.with_context(|| format!("cannot write {}", draft.path.display()))?;
        }
        let is_spare = self.old.is_some() && !is_whole && !has_records;
        match self.old {
            Some(Old::Input(old) | Old::InPlace(old)) if is_whole => {
                draft.file.get_ref().sync_all()?;
                rename(&draft.path, &old)?;
                draft.path = old;
            }
            Some(Old::Aside(old)) if is_whole => {
                draft.file.get_ref().sync_all()?;
                fs::remove_file(old)?;
            }
            Some(Old::Aside(old)) => {
                let (_, beside) = draft::names().tempfile_in(directory(&old))?.keep()?;
                rename(&draft.path, &beside)?;
                rename(&old, &std::mem::replace(&mut draft.path, beside))?;
            }
            _ => {}
        }
        if is_spare {
            fs::remove_file(&draft.path)?;
        }
        let is_marked = draft.has_mark() && !is_complete;
        let saved = has_records.then_some(Saved { path: draft.path, is_marked });
        self.error.map_or(Ok(saved), Err)
    }
}

fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Standard output or error, if it goes to this file. Only a copy of the descriptor shares its
/// offset, without which the jobs' output would overwrite the records.
fn own_stream(file: &Metadata) -> Option<File> {
    let streams = [io::stdout().as_fd(), io::stderr().as_fd()].map(|fd| fd.try_clone_to_owned());
    let mut streams = streams.into_iter().flatten().map(File::from);
    streams.find(|stream| stream.metadata().is_ok_and(|it| is_same(&it, file)))
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)
        .with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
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
