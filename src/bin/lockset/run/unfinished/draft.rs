//! A file of records that is still being written. Its first line says so, and `lockset run` refuses
//! it, so what a kill leaves cannot pass for the whole.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

/// How the first line starts.
pub const MARK: &str = "lockset: incomplete:";
pub const MEANING: &str = "the run that wrote this file did not finish, so records are missing; \
    run its input again, or delete the first line to run only the records below";

pub struct Draft {
    pub file: BufWriter<File>,
    pub path: PathBuf,
    /// The length of the first line. A stream cannot lose that again, and so has none.
    mark: u64,
}

impl Draft {
    pub fn stream(path: &Path) -> io::Result<Self> {
        Ok(Self::unmarked(File::options().append(true).open(path)?, path))
    }

    pub fn unmarked(file: File, path: &Path) -> Self {
        Self { file: BufWriter::new(file), path: path.into(), mark: 0 }
    }

    pub fn has_mark(&self) -> bool {
        self.mark > 0
    }

    /// Under a new name, for its owner alone.
    pub fn create_in(directory: &Path, earlier: Option<&Path>) -> io::Result<Self> {
        let (file, path) = names().tempfile_in(directory)?.keep()?;
        Self::begin(file, path, earlier)
    }

    /// Where there is no file yet. It is never there without its mark.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut builder = names();
        let new =
            builder.permissions(Permissions::from_mode(0o666)).tempfile_in(directory(path))?;
        let (file, name) = NamedTempFile::into_parts(new);
        let draft = Self::begin(file, path.into(), None)?;
        Ok(name.persist(path).map(|()| draft)?)
    }

    /// In a file that has no records.
    pub fn reuse(path: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        Self::begin(file, path.into(), None)
    }

    fn begin(mut file: File, path: PathBuf, earlier: Option<&Path>) -> io::Result<Self> {
        let line = first_line(earlier);
        file.write_all(line.as_bytes())?;
        Ok(Self { file: BufWriter::new(file), path, mark: line.len() as u64 })
    }

    /// Takes the mark off a file that has been flushed. The start is written last, so that a kill
    /// leaves the mark or a torn record.
    pub fn complete(&self) -> io::Result<()> {
        let (file, mark) = (self.file.get_ref(), self.mark);
        if mark == 0 {
            return Ok(());
        }
        let length = file.metadata()?.len().saturating_sub(mark);
        let (mut start, mut buffer) = (vec![0; mark.min(length) as usize], vec![0; 64 << 10]);
        file.read_exact_at(&mut start, mark)?;
        for offset in (mark..length).step_by(buffer.len()) {
            buffer.truncate((length - offset).try_into().unwrap_or(usize::MAX));
            file.read_exact_at(&mut buffer, offset + mark)?;
            file.write_all_at(&buffer, offset)?;
        }
        file.set_len(length.max(mark))?;
        file.write_all_at(&start, 0)?;
        file.set_len(length)
    }
}

/// `earlier` is where the file that had this name has been moved to.
pub fn first_line(earlier: Option<&Path>) -> String {
    let earlier = earlier.map(|path| format!("; the file that was here before is {path:?}"));
    format!("{MARK} {MEANING}{}\n", earlier.unwrap_or_default())
}

pub fn names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix("lockset-failed-").suffix(".jsonl");
    builder
}

pub fn directory(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
