//! Long-lived processes that answer each line with a line.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures::FutureExt;
use futures::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Options;
use super::job::{Failure, spawn, within};
use super::output::{LAST_WORDS, pass_on_lines};
use super::printer::{Piece, Printer};
use super::shared::{Hold, while_held, with_token};
use super::sticky::Assignments;
use crate::group::Group;
use crate::store::guardian::{Guardian, Ward};

pub struct Workers<'a> {
    options: &'a Options,
    printer: &'a Printer,
    guardian: &'a Guardian,
    /// The workers that serve any key.
    pool: Pool,
    pub assignments: Option<Assignments>,
    has_one_ended_badly: Cell<bool>,
}

/// Workers of which any will do for a record.
#[derive(Default)]
pub struct Pool {
    #[allow(clippy::vec_box, reason = "a worker is large, and moves in and out for each record")]
    idle: RefCell<Vec<Box<Worker>>>,
    has_hired: Cell<bool>,
    is_closed: Cell<bool>,
}

struct Worker {
    group: Group,
    /// After `group`, so that the guardian watches it until it has been killed.
    ward: Rc<Ward>,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    log: JoinHandle<()>,
}

impl<'a> Workers<'a> {
    pub fn new(options: &'a Options, printer: &'a Printer, guardian: &'a Guardian) -> Self {
        Self {
            options,
            printer,
            guardian,
            pool: Pool::default(),
            assignments: options.sticky.then(|| Assignments::new(options.jobs())),
            has_one_ended_badly: Cell::new(false),
        }
    }

    /// Gives the line to an idle worker or a new one. A worker that fails is not used again.
    pub async fn run(
        &self,
        assigned: Option<&Pool>,
        line: &str,
        hold: Option<&Hold>,
    ) -> Result<(), Failure> {
        let pool = assigned.unwrap_or(&self.pool);
        let worker = loop {
            let Some(mut worker) = pool.idle.borrow_mut().pop() else {
                break self.hire(pool, hold)?;
            };
            // The record is not to blame for a worker that ended, or wrote, while it was idle.
            if worker.stdout.fill_buf().now_or_never().is_none() {
                break worker;
            }
            Box::pin(self.dismiss_one(*worker)).await;
        };
        let ward = worker.ward.clone();
        while_held(hold, &ward, self.employ(pool, worker, &with_token(line, hold))).await
    }

    async fn employ(
        &self,
        pool: &Pool,
        mut worker: Box<Worker>,
        line: &str,
    ) -> Result<(), Failure> {
        match within(self.options.timeout, worker.ask(line, self.options.max_record_bytes)).await {
            Ok(Some(answer)) => {
                let bytes = answer.len();
                self.printer.print(Piece::Out(answer), bytes);
                pool.idle.borrow_mut().push(worker);
                Ok(())
            }
            unanswered => {
                // A process closes its pipes just before it exits, and SIGTERM would hide its status.
                if unanswered.is_ok() {
                    let _ = timeout(self.options.kill_after, worker.group.leader.wait()).await;
                }
                let status = worker.group.end(self.options.kill_after).await;
                let _ = timeout(LAST_WORDS, worker.log).await;
                unanswered?;
                Err(status.map_or_else(Failure::Io, Failure::WorkerDied))
            }
        }
    }

    /// Closes each worker's input and waits for it. Says whether they all ended well.
    pub async fn dismiss(&self) -> bool {
        let assigned = self.assignments.iter().flat_map(Assignments::free);
        let workers = assigned.flat_map(|pool| pool.idle.take()).chain(self.pool.idle.take());
        join_all(workers.map(|worker| self.dismiss_one(*worker))).await;
        !self.has_one_ended_badly.get()
    }

    async fn dismiss_one(&self, worker: Worker) {
        let Worker { ward: _ward, mut group, stdin, mut stdout, log } = worker;
        drop(stdin);
        let outcome = within(self.options.timeout, async {
            // Output with no record to answer means that the answers were out of step.
            let status = tokio::select! {
                biased;
                Ok(_) = stdout.read_u8() => return Err(Failure::BadAnswer("was more than one line")),
                status = group.leader.wait() => status.map_err(Failure::Io)?,
            };
            if status.success() { Ok(()) } else { Err(Failure::Exited(status)) }
        })
        .await;
        match outcome {
            Ok(()) => group.release(),
            Err(_) => drop(group.end(self.options.kill_after).await),
        }
        let _ = timeout(LAST_WORDS, log).await;
        if let Err(failure) = outcome {
            self.printer.say(format_args!("a worker failed after its last record: {failure}"));
            self.has_one_ended_badly.set(true);
        }
    }

    /// A new worker would not know what the last one did, so it takes an option to get one.
    fn replace_sticky(&self, pool: &Pool) -> Result<(), Failure> {
        const ENDED: &str = "a worker has ended with its state";
        if self.options.keep_going || self.options.retries > 0 {
            self.printer.say(format_args!("{ENDED}; a new one takes over its keys"));
            return Ok(());
        }
        if !pool.is_closed.replace(true) {
            self.printer.say(format_args!("{ENDED}; the later records of its keys are held back"));
        }
        Err(Failure::HeldBack)
    }

    fn hire(&self, pool: &Pool, hold: Option<&Hold>) -> Result<Box<Worker>, Failure> {
        if self.options.sticky && pool.has_hired.get() {
            self.replace_sticky(pool)?;
        }
        let (ward, group, (stdin, stdout, stderr)) =
            spawn(self.options, self.guardian, &self.options.command[1..], hold)?;
        pool.has_hired.set(true);
        let log = tokio::spawn(pass_on_lines(stderr, Piece::Err, self.printer.clone()));
        Ok(Box::new(Worker {
            group,
            ward: Rc::new(ward),
            stdin,
            stdout: BufReader::new(stdout),
            log,
        }))
    }
}

impl Worker {
    /// The answer, or `None` if the worker has gone.
    async fn ask(&mut self, line: &str, limit: usize) -> Result<Option<Vec<u8>>, Failure> {
        let mut answer = Vec::new();
        let mut stdout = (&mut self.stdout).take((limit as u64).saturating_add(1));
        // Both at once, since a worker may begin its answer before it has read a long record.
        let exchange = async {
            tokio::try_join!(self.stdin.write_all(line.as_bytes()), async {
                stdout.read_until(b'\n', &mut answer).await?;
                if answer.ends_with(b"\n") {
                    Ok(())
                } else {
                    Err(std::io::ErrorKind::UnexpectedEof.into())
                }
            })
        };
        let death = async {
            let _ = self.group.leader.wait().await;
            sleep(LAST_WORDS).await;
        };
        let is_answered =
            tokio::select! { biased; both = exchange => both.is_ok(), () = death => false };
        if !is_answered && answer.len() > limit {
            Err(Failure::BadAnswer("was larger than --max-record-bytes"))
        } else if !self.stdout.buffer().is_empty() {
            Err(Failure::BadAnswer("was more than one line"))
        } else {
            Ok(is_answered.then_some(answer))
        }
    }
}
