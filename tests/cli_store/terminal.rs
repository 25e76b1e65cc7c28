//! `exec` under an interactive shell, on a terminal from util-linux's `script`.

#![cfg(target_os = "linux")]

use std::io::Write;
use std::process::Stdio;

use crate::support::{Running, Shell, until};

struct Terminal {
    running: Running,
    shell: Shell,
}

impl Terminal {
    fn open() -> Self {
        let shell = Shell::on_sqlite();
        shell.write("ask", "touch started; read line </dev/tty; echo $line >answer");
        let mut script = shell.command("script");
        script.args([
            "-qec",
            "exec env --default-signal bash --norc --noediting +o history -i",
            "/dev/null",
        ]);
        Self {
            running: Running::start(script.env("SHELL", "/bin/sh").stdin(Stdio::piped())),
            shell,
        }
    }

    fn press(&mut self, keys: &str) {
        self.running.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    fn start(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
        self.shell.await_file("started");
    }

    #[track_caller]
    fn await_text(&self, file: &str, text: &str) {
        until(file, || self.shell.read(file).ends_with('\n'));
        assert_eq!(self.shell.read(file).trim_end(), text, "{}", self.running.output("out"));
    }
}

#[test]
fn the_command_reads_the_terminal_and_its_caller_gets_it_back() {
    for redirection in ["", "| cat", "</dev/null"] {
        let mut terminal = Terminal::open();
        terminal.start(&format!(
            "sh -c '$LOCKSET exec job -- sh ask {redirection}; read line; echo $line >after'"
        ));
        terminal.press("one\ntwo\n");
        terminal.await_text("answer", "one");
        terminal.await_text("after", "two");
    }
}

#[test]
fn ctrl_c_ends_the_command_and_the_loop_around_it() {
    for redirection in ["", ">/dev/null"] {
        let mut terminal = Terminal::open();
        terminal.shell.write("nap", "echo round >>started; exec sleep 60");
        terminal.start(&format!(
            "bash -c 'for i in 1 2; do $LOCKSET exec job -- sh nap {redirection}; done'"
        ));
        terminal.await_text("started", "round");
        terminal.press("\x03echo $? >status\n");
        terminal.await_text("status", "130");
        terminal.await_text("started", "round");
        terminal.shell.run("check job").with(1);
    }
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_resumes_it() {
    let mut terminal = Terminal::open();
    terminal.shell.write("ask", "read line; echo >started; read line; echo $line >answer");
    terminal.start("$LOCKSET exec job -- sh ask\nfirst");
    terminal.press("\x1a");
    until("the job to stop", || terminal.running.output("out").contains("Stopped"));
    terminal.press("fg; echo $? >status\nsecond\n");
    terminal.await_text("answer", "second");
    terminal.await_text("status", "0");
}

#[test]
fn a_background_job_that_reads_the_terminal_waits_for_fg() {
    let mut terminal = Terminal::open();
    terminal.start("set -b; $LOCKSET exec job -- sh ask &");
    until("the job to stop", || terminal.running.output("out").contains("Stopped"));
    terminal.press("fg\nlate\n");
    terminal.await_text("answer", "late");
}
