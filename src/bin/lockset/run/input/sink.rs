//! Where every format puts its records, each as a JSON line.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Error, Result, anyhow, bail};
use encoding_rs::Encoding;
use tokio::sync::mpsc;

use super::Arrival;
use super::recognition::Recognition;
use super::rest::Rest;
use super::source::Source;
use crate::run::Options;
use crate::run::budget::{Budget, PAUSE};
use crate::run::journal::Prefix;
use crate::run::plan::Plan;
use crate::run::printer::Printer;
use crate::run::record::{Fields, Place, Record};
use crate::run::stop::{Stage, Stop};

/// The most memory for records that the Lock has yet to take.
const READ_AHEAD_BYTES: usize = 8 << 20;

/// What is done with each sound record.
pub enum Pass<'a> {
    /// It is counted.
    Check(&'a AtomicU64),
    /// It is sent to be run.
    Run(mpsc::UnboundedSender<Arrival>),
}

pub struct Sink<'a> {
    pub options: &'a Options,
    pub source: &'a Source,
    /// The encoding from which the text is decoded, if `--encoding` applies to it.
    pub encoding: Option<&'static Encoding>,
    pub rest: Rest<'a>,
    /// How many records it has taken.
    pub count: u64,
    /// With a journal.
    pub recognition: Option<Recognition>,
    printer: &'a Printer,
    pass: Pass<'a>,
    stop: &'a Stop,
    budget: Budget,
}

impl<'a> Sink<'a> {
    pub fn new(
        options: &'a Options,
        printer: &'a Printer,
        source: &'a Source,
        pass: Pass<'a>,
        stop: &'a Stop,
        expected: Option<Prefix>,
    ) -> Self {
        let (rest, budget) = (Rest::new(options, source), Budget::new(READ_AHEAD_BYTES));
        let recognition = expected.map(Recognition::new);
        Self {
            options,
            source,
            encoding: None,
            rest,
            count: 0,
            recognition,
            printer,
            pass,
            stop,
            budget,
        }
    }

    /// Tells the user, and only once though a file is read twice.
    pub fn warn(&self, message: impl Display) {
        if self.source.is_pipe() || matches!(self.pass, Pass::Check(_)) {
            self.printer.say(message);
        }
    }

    /// As `warn`, for what `--quiet` hides.
    pub fn note(&self, message: impl Display) {
        if !self.options.quiet {
            self.warn(message);
        }
    }

    /// Whether a stop has gone so far that it takes no more records.
    pub fn is_stopped(&self) -> bool {
        self.stop.has_reached(match self.pass {
            Pass::Check(_) => Stage::Draining,
            // Until then the records are still read, so that they can be saved.
            Pass::Run(_) => Stage::Leaving,
        })
    }

    pub fn push(&mut self, plan: &Plan, place: Place, json: &str) -> Result<()> {
        if self.is_stopped() {
            bail!("stopped");
        }
        self.check_size(json.len()).context(place)?;
        let fields = Fields::parse(json).context(place)?;
        self.recognition.as_mut().map_or(Ok(()), |recognition| recognition.push(json))?;
        self.count += 1;
        let sender = match &self.pass {
            Pass::Check(checked) => {
                checked.store(self.count, Relaxed);
                return Ok(());
            }
            Pass::Run(sender) => sender,
        };
        let (keys, arguments) = plan.apply(&fields);
        let arguments = arguments.map_err(|why| format!("{why:#}"));
        let record =
            Record { number: self.count, place, line: [json, "\n"].concat(), keys, arguments };
        let send = |record: Record, read| {
            let _memory = self.budget.charge(record.size());
            sender.send(Arrival { record: Arc::new(record), read, _memory })?;
            while self.budget.is_spent() {
                thread::sleep(PAUSE);
            }
            Ok(())
        };
        let Some(recognition) = &mut self.recognition else {
            return send(record, Prefix::default());
        };
        if self.source.is_pipe() && !recognition.is_done() {
            return recognition.keep(&record);
        }
        recognition.release(|kept| send(kept, Prefix::default()))?;
        send(record, recognition.read)
    }

    pub fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes > self.options.max_record_bytes { Err(self.too_large()) } else { Ok(()) }
    }

    pub fn too_large(&self) -> Error {
        anyhow!("the record is larger than --max-record-bytes ({})", self.options.max_record_bytes)
    }

    /// Refuses damaged text, in which two different keys could read the same.
    pub fn utf8<'b>(&self, bytes: &'b [u8]) -> Result<&'b str> {
        let text = str::from_utf8(bytes).ok();
        // The decoder puts this character for bytes that are not in its encoding.
        let is_sound = |text: &&str| self.encoding.is_none() || !text.contains('\u{fffd}');
        text.filter(is_sound).with_context(|| {
            let name = self.encoding.map_or("UTF-8", Encoding::name);
            format!("the text is not {name}; give its --encoding, such as windows-1252")
        })
    }
}
