//! The arguments of `lockset run`.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};

use super::shared::SharingOptions;
use crate::duration::parse_duration;

#[derive(Clone, clap::Args)]
#[command(after_help = "\
Examples:
  lockset run payments.csv --key account_id -j 16 -- ./post.sh {account_id} {amount}
  lockset run transfers.jsonl --key from_address --key to_address -j 16 -- ./transfer.sh
  lockset run payments.parquet --key branch,account_id --worker -j 4 -- ./worker.py
  lockset run payments.csv --key account_id --journal payments.journal -- ./post.sh

Exit status: 0 all succeeded, 1 some did not, 2 bad usage, input or output,
69 the store cannot be opened, 128 + N stopped by signal N, 141 the output was closed.")]
pub struct Options {
    /// CSV, JSON, Parquet or Arrow IPC, plain or under gzip or Zstandard; - is standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,

    /// A column to lock, a path such as after.id, or with `sql` an expression. `a,b` is one composite key; repeat the option to lock several keys
    #[arg(short, long = "key", value_name = "COLUMNS", required = true)]
    pub keys: Vec<String>,

    /// How many jobs run at once [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Keep the processes alive: each takes a JSON line and answers with one line
    #[arg(long)]
    pub worker: bool,

    /// Always give a key to the same worker, for workers that keep state
    #[arg(long, requires = "worker")]
    pub sticky: bool,

    /// Fail an attempt that takes longer than this, such as 30s, and end its process group
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,

    /// The time between SIGTERM and SIGKILL
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "2s")]
    pub kill_after: Duration,

    /// How many more times to try a record that fails; its keys stay locked meanwhile
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub retries: usize,

    /// The wait before the first retry, which doubles up to a minute
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "1s")]
    pub retry_delay: Duration,

    /// Run a key's later records even after one has failed
    #[arg(long)]
    pub keep_going: bool,

    /// Where to save the records that did not succeed [default: a new temporary file, unless --journal is given with a FILE]
    #[arg(long, value_name = "FILE")]
    pub failed: Option<PathBuf>,

    /// Note each success in this file, so that the same command again runs only the other records, even after a kill
    #[arg(long, value_name = "FILE")]
    pub journal: Option<PathBuf>,

    /// How much of $TMPDIR the records behind slow keys may take before the input waits, up to a
    /// third of what is free
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30)]
    pub max_spill_bytes: u64,

    /// The size of the largest record, as read and as JSON, and of a worker's answer
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20)]
    pub max_record_bytes: usize,

    /// Show no progress bar, and no summary unless something went wrong
    #[arg(short, long)]
    pub quiet: bool,

    #[command(flatten)]
    pub reading: ReadingOptions,

    #[command(flatten)]
    pub sharing: SharingOptions,

    /// The program and its arguments, in which {column} is replaced by the record's value
    #[arg(last = true, required = true, value_name = "COMMAND", help_heading = None)]
    pub command: Vec<String>,
}

impl Options {
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.sticky || self.keys.len() == 1,
            "--sticky takes one --key, since two keys of a record could belong to two workers"
        );
        Ok(())
    }

    pub fn jobs(&self) -> usize {
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }

    /// The input, if it is a regular file.
    pub fn input_file(&self) -> Option<Metadata> {
        let stdin = || File::from(io::stdin().as_fd().try_clone_to_owned()?).metadata();
        let input = if *self.file == *"-" { stdin() } else { self.file.metadata() };
        input.ok().filter(Metadata::is_file)
    }

    pub fn program(&self) -> &str {
        &self.command[0]
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Reading text")]
pub struct ReadingOptions {
    /// The delimiter of a CSV file: one character, or `tab` [default: detected]
    #[arg(short, long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub delimiter: Option<u8>,

    /// The CSV file has no header: its columns are 1, 2, 3 and so on
    #[arg(long)]
    pub no_header: bool,

    /// Skip this many lines, and take the next row as the header [default: the row that has the command's columns]
    #[arg(long, value_name = "N")]
    pub skip_lines: Option<u64>,

    /// The encoding of text with no byte order mark, such as windows-1252 or shift_jis [default: utf-8]
    #[arg(long, value_name = "LABEL", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

impl ReadingOptions {
    /// The encoding, unless it is UTF-8, which needs no decoding.
    pub fn encoding(&self) -> Option<&'static Encoding> {
        self.encoding.filter(|encoding| *encoding != UTF_8)
    }

    /// Makes a saved file right for the same options: a byte order mark overrules the encoding,
    /// and blank lines are there to be skipped.
    pub fn begin_saved_file(&self, file: &mut impl Write) -> io::Result<()> {
        if self.encoding().is_some() {
            write!(file, "\u{feff}")?;
        }
        io::copy(&mut io::repeat(b'\n').take(self.skip_lines.unwrap_or(0)), file).map(drop)
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a label of the WHATWG Encoding Standard, such as windows-1252")
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected `tab`, or one ASCII character other than a quote or a line end"),
    }
}
