//! Reading records, on a thread of their own so that a slow pipe holds up no job.

mod columnar;
mod delimited;
mod encoders;
mod format;
mod int96;
mod json;
mod occurrences;
mod recognition;
mod rest;
mod sink;
mod source;
mod text;

use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;

use anyhow::{Error, anyhow};
use tokio::sync::mpsc;

use self::recognition::Recognition;
use self::sink::{Pass, Sink};
use self::source::Source;
use super::Options;
use super::budget::Charge;
use super::journal::Prefix;
use super::printer::Printer;
use super::record::Record;
use super::stop::Stop;

const BUFFER_BYTES: usize = 64 << 10;

type Bytes = Box<dyn Read>;

/// How far the input has got.
#[derive(Default)]
pub struct Extent {
    /// The records that the check of a file has passed so far.
    checked: AtomicU64,
    /// The number of records in a file, once it has been checked. A pipe has none.
    total: OnceLock<u64>,
    /// The records that the Lock has read.
    taken: AtomicU64,
    /// Those of them that wait for their `--sticky` workers, which the Lock counts as running.
    queued: AtomicU64,
}

impl Extent {
    pub fn total(&self) -> Option<u64> {
        self.total.get().copied()
    }

    pub fn count_taken(&self) {
        self.taken.fetch_add(1, Relaxed);
    }

    pub fn set_queued(&self, records: usize) {
        self.queued.store(records as u64, Relaxed);
    }

    /// How many records of a file are still to start, other than those that the Lock knows of.
    pub fn lag(&self) -> Option<u64> {
        Some(self.total()?.saturating_sub(self.taken.load(Relaxed)) + self.queued.load(Relaxed))
    }

    /// How many records have been checked, while a check is under way.
    pub fn checking(&self) -> Option<u64> {
        Some(self.checked.load(Relaxed)).filter(|checked| *checked > 0 && self.total().is_none())
    }
}

/// How the reading ended.
pub struct Ending {
    pub is_whole: bool,
    /// None if the input is whole, or the run was stopped.
    pub fault: Option<Error>,
    /// What became of what a pipe gave and the Lock did not get.
    pub rest: Vec<String>,
}

impl Ending {
    const WHOLE: Self = Self { is_whole: true, fault: None, rest: Vec::new() };

    fn at(fault: Error) -> Self {
        Self { is_whole: false, fault: Some(fault), rest: Vec::new() }
    }
}

/// A record on its way to the Lock.
pub struct Arrival {
    pub record: Arc<Record>,
    /// For the journal: the input up to here, or less if the journal has that already.
    pub read: Prefix,
    _memory: Charge,
}

pub struct Input {
    pub records: mpsc::UnboundedReceiver<Arrival>,
    pub extent: Arc<Extent>,
    reader: thread::JoinHandle<Ending>,
}

impl Input {
    /// `expected` is what a journal has seen of it.
    pub fn start(
        options: &Options,
        stop: &Stop,
        printer: &Printer,
        expected: Option<Prefix>,
    ) -> Self {
        let (sender, records) = mpsc::unbounded_channel();
        let extent = Arc::<Extent>::default();
        let (options, stop, printer) = (options.clone(), stop.clone(), printer.clone());
        let shared = extent.clone();
        let reader = thread::spawn(move || {
            let mut ending = read(&options, &stop, &printer, &shared, sender, expected);
            let path = &options.file;
            let name = if *path == *"-" { "standard input".into() } else { path.to_string_lossy() };
            ending.fault = ending.fault.map(|fault| fault.context(name.into_owned()));
            ending
        });
        Self { records, extent, reader }
    }

    /// Call this once `records` has ended.
    pub fn finish(self) -> Ending {
        self.reader.join().unwrap_or_else(|_| Ending::at(anyhow!("the input could not be decoded")))
    }
}

/// A file is read twice, so that a fault anywhere in it is found before the first job.
fn read(
    options: &Options,
    stop: &Stop,
    printer: &Printer,
    extent: &Extent,
    sender: mpsc::UnboundedSender<Arrival>,
    expected: Option<Prefix>,
) -> Ending {
    let source = match Source::open(&options.file, stop) {
        Ok(source) => source,
        Err(error) => return Ending::at(error.into()),
    };
    let read_once = |pass| {
        let mut sink = Sink::new(options, printer, &source, pass, stop, expected);
        let read = format::read(&mut sink)
            .and_then(|()| sink.recognition.as_ref().map_or(Ok(()), Recognition::end));
        let fault = match (read, extent.total()) {
            (Err(fault), _) => fault,
            (Ok(()), Some(total)) if sink.count < total => {
                anyhow!("it has changed since it was checked, when it had {total} records")
            }
            (Ok(()), _) => return Ending::WHOLE,
        };
        let is_stopped = source.was_stopped() || sink.is_stopped();
        let first = sink.recognition.and_then(|mut recognition| recognition.save(options));
        let rest = first.into_iter().chain(sink.rest.finish()).collect();
        Ending { is_whole: false, fault: (!is_stopped).then_some(fault), rest }
    };
    if !source.is_pipe() {
        let checked = read_once(Pass::Check(&extent.checked));
        if !checked.is_whole {
            return checked;
        }
        extent.total.get_or_init(|| extent.checked.load(Relaxed));
    }
    read_once(Pass::Run(sender))
}
