//! What the command says while it runs.

use std::io::{BufRead, BufReader};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Scratch, finish};

fn distinct_keys(rows: usize) -> Scratch {
    Scratch::with((0..rows).fold("k\n".to_owned(), |text, n| text + &format!("{n}\n")))
}

/// The terminal is that of util-linux's `script`.
#[cfg(target_os = "linux")]
#[test]
fn the_bar_gives_the_time_left_for_a_file_and_none_for_a_pipe() {
    let scratch = distinct_keys(150);
    let start = |input: &str, job: &str| {
        let run = format!("{input} -k k {job}");
        let mut script = std::process::Command::new("script");
        script.args(["-qec", &format!("stty cols 200; {run}"), "/dev/null"]);
        script.env("LOCKSET", env!("CARGO_BIN_EXE_lockset")).env_remove("LOCKSET_STORE");
        script.env("TERM", "xterm").env("SHELL", "/bin/sh").current_dir(scratch.path(""));
        script.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
        script.spawn().unwrap()
    };
    let (in_file, job) = ("\"$LOCKSET\" run in", "-j 2 -- sleep 0.05");
    // So many workers that every record is queued for its own at once.
    let worker = "-j 3 --worker --sticky -- sh -c 'while read l; do sleep 0.08; echo; done'";
    let runs =
        [start(in_file, job), start("cat in | \"$LOCKSET\" run", job), start(in_file, worker)];
    let [file, pipe, sticky] = runs.map(|run| finish(run).ok());
    assert!(sticky.contains("s left"), "{sticky}");
    assert!(file.contains("/150") && file.contains("s left"), "{file}");
    assert!(pipe.contains("2 running") && !pipe.contains("left"), "{pipe}");
}

#[test]
fn a_healthy_run_says_nothing_before_its_summary() {
    let ran = distinct_keys(100).run("in -k k -j 2 --retries 1", &["sleep", "0.05"]);
    assert!(ran.err.starts_with("lockset: 100 of 100 succeeded"), "{ran:?}");
}

#[test]
fn failing_attempts_are_reported_while_their_records_wait_to_retry() {
    let scratch = distinct_keys(50);
    let mut child = scratch.start("in -k k --retries 1 --retry-delay 20s", &["false"]);
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    finish(child);
    assert!(line.contains("100% of recent attempts failed"), "{line}");
    assert!(line.contains("waiting to retry; the last, line "), "{line}");
    assert!(line.ends_with("exit status: 1\n"), "{line}");
}

#[cfg(target_os = "linux")]
#[test]
fn timers_run_while_nobody_reads_the_output() {
    for program in [&["sh", "-c"][..], &["script", "/dev/null", "-qec"]] {
        let scratch = distinct_keys(1);
        let job = "[ -e first ] && exec touch second; touch first; head -c 200000 /dev/zero; false";
        let run =
            format!("\"$LOCKSET\" run in -k k --retries 1 --retry-delay 500ms -- sh -c '{job}'");
        let reader = "while [ -e in ]; do sleep 0.01; done; wc -c";
        let child = scratch.start_line(program, &format!("{run} | ({reader})"));
        scratch.wait_for("second");
        scratch.remove("in");
        assert!(finish(child).ok().contains("200000"));
    }
}
