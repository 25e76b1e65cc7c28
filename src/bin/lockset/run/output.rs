//! Reading what jobs and workers write.

use std::io::{self, Write};
use std::time::Duration;

use tempfile::SpooledTempFile;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::Semaphore;

use super::printer::{Piece, Printer};

/// How long to go on reading from a process that has ended. A child of its may keep the pipe open.
pub const LAST_WORDS: Duration = Duration::from_millis(100);
/// Output beyond this waits in a temporary file.
const OUTPUT_IN_MEMORY: usize = 256 << 10;
const LONGEST_LINE: u64 = 1 << 20;

/// The pipes that may stay open after their jobs. Without a limit they would use up the descriptors.
static LEFT_OPEN: Semaphore = Semaphore::const_new(64);

/// One stream of a job's output, which is printed in one piece when the job ends.
pub struct Captured<R> {
    pipe: R,
    text: SpooledTempFile,
    pub bytes: usize,
    pub is_closed: bool,
}

impl<R: AsyncRead + Unpin + Send + 'static> Captured<R> {
    pub fn new(pipe: R) -> Self {
        Self { pipe, text: SpooledTempFile::new(OUTPUT_IN_MEMORY), bytes: 0, is_closed: false }
    }

    /// Reads to the end of the pipe. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> io::Result<()> {
        let mut buffer = Vec::new();
        while !self.is_closed {
            buffer.reserve(16 << 10);
            self.is_closed = self.pipe.read_buf(&mut buffer).await? == 0;
            self.text.write_all(&buffer)?;
            self.bytes += buffer.len();
            buffer.clear();
        }
        Ok(())
    }

    /// Gives the text so far. What the job left running would die of SIGPIPE if its pipe were
    /// closed, so the rest is passed on as it comes.
    pub fn finish(self, piece: fn(Vec<u8>) -> Piece, printer: &Printer) -> SpooledTempFile {
        if !self.is_closed
            && let Ok(permit) = LEFT_OPEN.try_acquire()
        {
            let passing = pass_on_lines(self.pipe, piece, printer.clone());
            tokio::spawn(async move { (passing.await, drop(permit)) });
        }
        self.text
    }
}

pub async fn pass_on_lines(
    pipe: impl AsyncRead + Unpin,
    piece: fn(Vec<u8>) -> Piece,
    printer: Printer,
) {
    let mut pipe = BufReader::new(pipe);
    loop {
        let mut line = Vec::new();
        match (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return,
            Ok(bytes) => printer.print(piece(line), bytes),
        }
        printer.caught_up().await;
    }
}
