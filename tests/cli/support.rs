use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// A directory in which the command runs, and which is its temporary directory too.
pub struct Scratch(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Scratch {
    /// `input` is saved as the file `in`.
    pub fn with(input: impl AsRef<[u8]>) -> Self {
        let scratch = Self(TempDir::new().unwrap());
        scratch.write("in", input);
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    #[cfg(target_os = "linux")]
    pub fn has_ended(&self, pid: &str) -> bool {
        let state = self.read(&format!("/proc/{pid}/stat"));
        state.is_empty() || state.contains(") Z")
    }

    /// Starts `lockset run OPTIONS -- COMMAND`. The options are split at spaces, and `~` is a space.
    pub fn start(&self, options: &str, command: &[&str]) -> Child {
        self.start_on(Stdio::piped(), options, command)
    }

    pub fn start_on(&self, stdin: Stdio, options: &str, command: &[&str]) -> Child {
        Command::new(env!("CARGO_BIN_EXE_lockset"))
            .arg("run")
            .args(options.split(' ').map(|word| word.replace('~', " ")))
            .arg("--")
            .args(command)
            .current_dir(self.0.path())
            .env("TMPDIR", self.0.path())
            .env_remove("LOCKSET_STORE")
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Starts `program`, such as `sh -c`, on a line in which `$LOCKSET` is the command.
    pub fn start_line(&self, program: &[&str], line: &str) -> Child {
        Command::new(program[0])
            .args(&program[1..])
            .arg(line)
            .current_dir(self.0.path())
            .env("LOCKSET", env!("CARGO_BIN_EXE_lockset"))
            .env("TMPDIR", self.0.path())
            .envs([("TERM", "xterm"), ("SHELL", "/bin/sh")])
            .env_remove("LOCKSET_STORE")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    pub fn run(&self, options: &str, command: &[&str]) -> Ran {
        finish(self.start(options, command))
    }

    /// Sends the file `in` through a pipe.
    pub fn pipe(&self, options: &str, command: &[&str]) -> Ran {
        let mut child = self.start(options, command);
        let (mut stdin, input) = (child.stdin.take().unwrap(), fs::read(self.path("in")).unwrap());
        thread::spawn(move || stdin.write_all(&input));
        finish(child)
    }

    pub fn wait_for(&self, name: &str) {
        eventually(name, || self.path(name).exists());
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn expect(&self, status: i32, message: &str) {
        assert!(self.status == status && self.err.contains(message), "{message:?}: {self:?}");
    }

    /// The file that the summary says to run again.
    #[track_caller]
    pub fn saved(&self) -> &str {
        self.err.split_once("same command on ").expect(&self.err).1.lines().next().unwrap()
    }
}

pub fn finish(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

/// Returns once the command has said that it is draining.
pub fn interrupt(child: &mut Child) {
    kill_process(Pid::from_child(child), Signal::INT).unwrap();
    let mut line = String::new();
    BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("interrupt again"), "{line}");
}

pub fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// CSV in which `n` counts from 1, and `k` goes round the keys.
pub fn table(rows: usize, keys: usize) -> String {
    (1..=rows).fold("k,n\n".to_owned(), |text, n| text + &format!("{},{n}\n", n % keys))
}

/// A shell script whose `$1`, `$2` and so on are `arguments`.
pub fn sh<'a>(script: &'a str, arguments: &[&'a str]) -> Vec<&'a str> {
    [&["sh", "-c", script, "sh"], arguments].concat()
}

pub fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// The column `n` of each JSON line, joined by spaces.
pub fn numbers(lines: &str) -> String {
    let rows = parse(lines);
    rows.iter().map(|row| row["n"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
