//! A directory and a store of a test's own, and the processes that it starts there.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lockset::store::rusqlite::Connection;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const LOCKSET: &str = env!("CARGO_BIN_EXE_lockset");

/// Starts a child that ignores SIGTERM, and writes both their ids to `pids`.
pub const STUBBORN: &str = "trap '' TERM; sleep 60 & echo $$ $! >new; mv new pids; wait";
/// Prints the state of each process in `pids` that is not dead.
pub const SURVIVORS: &str = "for p in $(cat pids); do ps -o stat= -p $p; done | grep -v Z; true";
/// Creates `started`, and ends when there is a file `go`.
pub const UNTIL_GO: &str = "touch started; until [ -e go ]; do sleep 0.02; done";

pub struct Shell {
    pub directory: TempDir,
    pub store: String,
}

#[derive(Debug)]
pub struct Ended {
    /// `None` if it died of a signal.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// Dropping it kills the process.
pub struct Running {
    pub child: Child,
    outputs: TempDir,
}

impl Shell {
    pub fn on(store: &str) -> Self {
        Self { directory: tempfile::tempdir().unwrap(), store: store.into() }
    }

    pub fn on_sqlite() -> Self {
        Self::on("locks.db")
    }

    pub fn on_postgres() -> Self {
        let url = std::env::var("LOCKSET_TEST_POSTGRES").expect("LOCKSET_TEST_POSTGRES is not set");
        // Other tests have stores in this database, so the schema has to be named.
        Self::on(&format!("{url}&options=-csearch_path%3Dpublic"))
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.directory).stdin(Stdio::null()).env("LOCKSET", LOCKSET);
        command.env("LOCKSET_STORE", &self.store).env("LOCKSET_TENANT", self.directory.path());
        command.env("TMPDIR", self.directory.path()).env("HOME", self.directory.path());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(LOCKSET).args(arguments))
    }

    /// Starts `lockset` with these words, and a shell script as its command.
    pub fn start_script(&self, words: &str, script: &str) -> Running {
        self.start(&words.split(' ').chain(["--", "sh", "-c", script]).collect::<Vec<_>>())
    }

    pub fn run(&self, words: &str) -> Ended {
        self.start(&words.split(' ').collect::<Vec<_>>()).end()
    }

    pub fn sh(&self, script: &str) -> Ended {
        Running::start(self.command("sh").args(["-c", script])).end()
    }

    pub fn state(&self, name: &str) -> Value {
        serde_json::from_str(&self.start(&["check", "--json", name]).end().out).unwrap()
    }

    pub fn await_queue(&self, name: &str, length: usize) {
        until("the queue", || self.state(name)["queue"].as_array().unwrap().len() == length);
    }

    pub fn has(&self, file: &str) -> bool {
        self.directory.path().join(file).exists()
    }

    pub fn await_file(&self, file: &str) {
        until(file, || self.has(file));
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.path().join(file)).unwrap_or_default()
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.directory.path().join(file), text).unwrap();
    }

    /// Keeps everyone else from writing to the SQLite store, until the result is dropped.
    pub fn block_writers(&self) -> Connection {
        let connection = Connection::open(self.directory.path().join(&self.store)).unwrap();
        until("the write lock", || connection.execute_batch("BEGIN IMMEDIATE").is_ok());
        connection
    }

    /// Stops a process between its transactions, since one stopped in SQLite's blocks everyone.
    pub fn pause(&self, running: &Running) {
        let _writer = self.has("locks.db").then(|| self.block_writers());
        running.signal(Signal::STOP);
        let state = format!("ps -o stat= -p {}", running.child.id());
        until("the process to stop", || self.sh(&state).out.starts_with('T'));
    }

    /// Each turn wrote its token to `file` as it began and as it ended.
    #[track_caller]
    pub fn assert_took_turns(&self, file: &str, turns: usize) {
        let tokens: Vec<u64> = self.read(file).lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(tokens.len(), 2 * turns);
        assert!(tokens.chunks(2).all(|pair| pair[0] == pair[1]), "{tokens:?}");
        assert!(tokens.iter().step_by(2).is_sorted_by(|a, b| a < b), "{tokens:?}");
    }

    pub fn survivors(&self) -> String {
        assert!(self.has("pids"));
        self.sh(SURVIVORS).out
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let outputs = tempfile::tempdir().unwrap();
        let file = |name| fs::File::create(outputs.path().join(name)).unwrap();
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), outputs }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// What it has written so far to `out` or `err`.
    pub fn output(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.outputs.path().join(name)).unwrap()).into()
    }

    #[track_caller]
    pub fn end(mut self) -> Ended {
        until("the process to end", || self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        Ended { code, out: self.output("out"), err: self.output("err") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn with(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub fn saying(self, text: &str) -> Self {
        assert!(self.err.contains(text), "{self:?}");
        self
    }

    #[track_caller]
    pub fn token(self) -> u64 {
        self.with(0).out.trim().parse().unwrap()
    }
}

/// The limit only turns a hang into a failure.
#[track_caller]
pub fn until(what: &str, mut is_true: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_true() {
        assert!(began.elapsed() < Duration::from_secs(45), "gave up waiting for {what}");
        sleep(Duration::from_millis(10));
    }
}
