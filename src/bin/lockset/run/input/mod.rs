//! Reading records, on a thread of their own so that a slow pipe holds up no job.

mod columnar;
mod delimited;
mod encoders;
mod int96;
mod source;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use tokio::sync::mpsc;

use self::source::Source;
use super::Options;
use super::budget::{Budget, PAUSE};
use super::plan::Plan;
use super::printer::Printer;
use super::record::{Fields, Place, Record};
use super::stop::{Stage, Stop};

/// The most memory for records that have been read and are neither finished nor saved.
const READ_AHEAD_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;

type Bytes = Box<dyn Read>;

/// How much has been read.
#[derive(Default)]
pub struct Extent {
    records: AtomicU64,
    /// In bytes, rows or batches, whichever the format can tell. The total is 0 if it is unknown.
    done: AtomicU64,
    total: AtomicU64,
}

impl Extent {
    /// An estimate of the number of records in the whole input.
    pub fn expected(&self) -> Option<u64> {
        let [records, done, total] =
            [&self.records, &self.done, &self.total].map(|n| n.load(Relaxed));
        (done > 0 && total > 0).then(|| (records as f64 * total as f64 / done as f64) as u64)
    }

    fn set(&self, done: u64, total: u64) {
        self.done.store(done, Relaxed);
        self.total.store(total, Relaxed);
    }
}

pub struct Input {
    pub records: mpsc::UnboundedReceiver<Arc<Record>>,
    pub extent: Arc<Extent>,
    reader: thread::JoinHandle<Result<bool>>,
}

impl Input {
    pub fn start(options: &Options, stop: &Stop, printer: &Printer) -> Self {
        let (sender, records) = mpsc::unbounded_channel();
        let extent = Arc::<Extent>::default();
        let (options, stop, printer) = (options.clone(), stop.clone(), printer.clone());
        let shared = extent.clone();
        let reader = thread::spawn(move || {
            let budget = Budget::new(READ_AHEAD_BYTES);
            let sink = Sink { options, stop, printer, sender, budget, extent: shared, plan: None };
            sink.read_all()
        });
        Self { records, extent, reader }
    }

    /// Once `records` has ended, says whether the input was read to its end.
    pub fn finish(self) -> Result<bool> {
        self.reader.join().unwrap_or_else(|_| Err(anyhow!("the input could not be decoded")))
    }
}

/// Takes each record as a JSON line.
struct Sink {
    options: Options,
    stop: Stop,
    printer: Printer,
    sender: mpsc::UnboundedSender<Arc<Record>>,
    budget: Budget,
    extent: Arc<Extent>,
    plan: Option<Plan>,
}

impl Sink {
    fn read_all(mut self) -> Result<bool> {
        let path = self.options.file.clone();
        let name = if path == *"-" { "standard input".into() } else { path.to_string_lossy() };
        let source = Source::open(&path, &self.stop, &self.extent).context(name.to_string())?;
        let was_cut = source.was_cut.clone();
        match self.read(source) {
            Ok(()) => Ok(true),
            Err(_) if was_cut.get() || self.stop.has_reached(Stage::Leaving) => Ok(false),
            Err(error) => Err(error.context(name.to_string())),
        }
    }

    /// Tells the format from the first bytes, so that a name or an option cannot mislead.
    fn read(&mut self, source: Source) -> Result<()> {
        let mut file = source.seekable()?;
        let (mut head, mut bytes) =
            peek(Box::new(source), |head| head.len() >= 6 || head.contains(&b'\n'))?;
        if head.starts_with(b"\x1f\x8b") {
            file = None;
            (head, bytes) = peek(Box::new(MultiGzDecoder::new(bytes)), |head| head.len() >= 6)?;
        }
        match head.as_slice() {
            [b'P', b'A', b'R', b'1', 0x15, ..] => columnar::parquet(seekable(file, bytes)?, self),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => {
                columnar::ipc_file(seekable(file, bytes)?, self)
            }
            [0xff, 0xff, 0xff, 0xff, ..] => columnar::ipc_stream(bytes, self),
            [b'P', b'K', 3, 4, ..] => bail!("this is a ZIP file or a workbook; save it as CSV"),
            // Only with a BOM, since the decoder waits for three bytes and a record can be two.
            [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                let mut decoder = DecodeReaderBytesBuilder::new();
                self.read_text(Box::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes)))
            }
            _ => self.read_text(bytes),
        }
    }

    fn read_text(&mut self, text: Bytes) -> Result<()> {
        let marks = |head: &[u8]| -> Vec<u8> {
            head.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect()
        };
        let (head, text) = peek(text, |head| {
            marks(head).len() == 2
                || head.trim_ascii_start().contains(&b'\n')
                    && marks(head)[0].is_ascii_alphanumeric()
        })?;
        match marks(&head).as_slice() {
            b"{\"" | b"{}" => self.read_json_lines(text),
            b"[{" => bail!("this is a JSON array, not JSON Lines; convert it with: jq -c '.[]'"),
            _ => delimited::read(text, self),
        }
    }

    fn read_json_lines(&mut self, text: Bytes) -> Result<()> {
        let mut text = BufReader::with_capacity(BUFFER_BYTES, text);
        let most = (self.options.max_record_bytes as u64).saturating_add(2);
        let mut line = Vec::new();
        for place in (1..).map(Place::Line) {
            line.clear();
            let length = text.by_ref().take(most).read_until(b'\n', &mut line).context(place)?;
            if length == 0 {
                break;
            } else if length as u64 == most && !line.ends_with(b"\n") {
                return Err(too_large(self.options.max_record_bytes)).context(place);
            } else if !line.trim_ascii().is_empty() {
                self.push(place, line.trim_ascii())?;
            }
        }
        Ok(())
    }

    /// Checks the command against the columns. For JSON Lines they are the first record's.
    fn declare(&mut self, columns: &[String]) -> Result<()> {
        self.plan = Some(Plan::new(&self.options, columns)?);
        Ok(())
    }

    fn push(&mut self, place: Place, json: &[u8]) -> Result<()> {
        let record = self.record(place, json).context(place)?;
        self.extent.records.store(record.number, Relaxed);
        self.sender.send(Arc::new(record))?;
        while self.budget.is_spent() {
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    fn record(&mut self, place: Place, json: &[u8]) -> Result<Record> {
        if self.stop.has_reached(Stage::Leaving) {
            bail!("stopped");
        }
        if json.len() > self.options.max_record_bytes {
            return Err(too_large(self.options.max_record_bytes).into());
        }
        let json = utf8(json)?;
        let fields: Fields = serde_json::from_str(json).map_err(|error| {
            let cause = error.to_string().replace(" at line 1 column ", " at column ");
            anyhow!("expected one whole JSON object on the line: {cause}")
        })?;
        let plan = match &self.plan {
            Some(plan) => plan,
            None => self.plan.insert(Plan::new(&self.options, &fields.names())?),
        };
        let (keys, arguments) = plan.apply(&fields);
        let texts = keys.iter().flat_map(|key| key.0.iter()).chain(arguments.iter().flatten());
        let _memory = self.budget.charge(json.len() + texts.map(String::len).sum::<usize>());
        let number = self.extent.records.load(Relaxed) + 1;
        Ok(Record { number, place, line: [json, "\n"].concat(), keys, arguments, _memory })
    }
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    let advice = "the text is not UTF-8; convert it, for example with: iconv -f cp1252 -t utf-8";
    str::from_utf8(bytes).map_err(|_| anyhow!(advice))
}

fn too_large(limit: usize) -> io::Error {
    io::Error::other(format!("the record is larger than --max-record-bytes ({limit})"))
}

/// Returns the start of the input, and the whole input. It waits for no more than it needs.
fn peek(mut bytes: Bytes, is_enough: impl Fn(&[u8]) -> bool) -> io::Result<(Vec<u8>, Bytes)> {
    let (mut head, mut buffer) = (Vec::new(), vec![0; BUFFER_BYTES]);
    while head.len() < BUFFER_BYTES && !is_enough(&head) {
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
