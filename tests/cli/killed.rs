//! What SIGKILL leaves behind.

use std::io::Write;

use crate::support::{Scratch, eventually, finish, kill, numbers, sh, table};

const INCOMPLETE: &str = "the run that wrote this file did not finish";
const FAIL_THEN_HANG: &str = "[ $1 = 1 ] && exit 1; touch started; sleep 300";

#[cfg(target_os = "linux")]
#[test]
fn jobs_and_workers_end_with_the_command_and_so_do_their_children() {
    for options in ["", " --worker", " --journal log"] {
        let scratch = Scratch::with(table(1, 1));
        let job = sh("trap '' TERM; sleep 300 & echo $$ $! > pids; mv pids started; wait", &[]);
        let child = scratch.start(&format!("in -k k{options}"), &job);
        scratch.wait_for("started");
        kill(child);
        for pid in scratch.read("started").split_whitespace() {
            eventually("the job's end", || scratch.has_ended(pid));
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_job_ends_even_if_the_kill_comes_as_it_is_being_started() {
    for _ in 0..10 {
        let scratch = Scratch::with(table(200, 200));
        let job = sh("echo $$ >> pids; [ $1 = 1 ] && kill -KILL $PPID; exec sleep 300", &["{n}"]);
        scratch.start("in -k k -j 200 --journal log", &job).wait().unwrap();
        // The guardian has the journal, so this waits until it has done its work.
        scratch.run("in -k typo --journal log", &["true"]).expect(2, "typo");
        for pid in scratch.read("pids").lines() {
            eventually("the job's end", || scratch.has_ended(pid));
        }
    }
}

#[test]
fn a_failed_file_cannot_be_run_after_a_kill_whatever_it_had_before() {
    for old in [None, Some(""), Some("{\"k\":\"old\",\"n\":\"0\"}\n")] {
        for options in ["in", "in --journal log", "-"] {
            let scratch = Scratch::with(table(3, 3));
            old.into_iter().for_each(|old| scratch.write("out", old));
            let options = format!("{options} -k k -j 1 --failed out");
            let mut child = scratch.start(&options, &sh(FAIL_THEN_HANG, &["{n}"]));
            child.stdin.as_mut().unwrap().write_all(table(3, 3).as_bytes()).unwrap();
            scratch.wait_for("started");
            kill(child);
            scratch.run("out -k k", &["cat"]).expect(2, INCOMPLETE);
            if let Some(old) = old.filter(|old| !old.is_empty()) {
                let mark = scratch.read("out");
                assert_eq!(scratch.read(mark.split('"').nth(1).unwrap()), old);
            }
        }
    }
}

#[test]
fn what_had_failed_before_a_kill_runs_once_the_first_line_is_deleted() {
    let scratch = Scratch::with(table(3, 3));
    let options = "in -k k -j 1 --failed out --encoding latin1 --skip-lines 0";
    let child = scratch.start(options, &sh(FAIL_THEN_HANG, &["{n}"]));
    eventually("the failed record", || scratch.read("out").contains("\"n\""));
    kill(child);
    scratch.run("out -k k --encoding latin1", &["cat"]).expect(2, INCOMPLETE);
    scratch.write("out", scratch.read("out").split_once('\n').unwrap().1);
    assert_eq!(numbers(&scratch.run("out -k k --encoding latin1", &["cat"]).ok()), "1");
}

#[test]
fn a_failed_file_that_is_the_input_is_whole_after_a_kill() {
    let scratch = Scratch::with(table(3, 3));
    let child = scratch.start("in -k k -j 1 --failed in", &sh(FAIL_THEN_HANG, &["{n}"]));
    scratch.wait_for("started");
    kill(child);
    assert_eq!(scratch.read("in"), table(3, 3));
}

#[test]
fn a_refused_input_leaves_no_failed_file_that_says_all_is_done() {
    let scratch = Scratch::with(table(3, 3));
    scratch.run("in -k typo --failed out", &["cat"]).expect(2, "typo");
    scratch.run("out -k k", &["cat"]).expect(2, INCOMPLETE);
    scratch.run("in -k k --failed out", &["cat"]).ok();
    assert_eq!(scratch.read("out"), "");
}

#[cfg(target_os = "linux")]
#[test]
fn a_failed_file_behind_a_descriptor_cannot_be_run_after_a_kill() {
    let scratch = Scratch::with(table(3, 3));
    let start = |job: &str| {
        let line = format!("exec \"$LOCKSET\" run in -k k --failed /dev/fd/3 -- {job} 3>out");
        scratch.start_line(&["sh", "-c"], &line)
    };
    let child = start("sh -c 'touch started; sleep 300'");
    scratch.wait_for("started");
    kill(child);
    scratch.run("out -k k", &["cat"]).expect(2, INCOMPLETE);
    finish(start("false")).expect(1, "3 failed");
    assert_eq!(numbers(&scratch.read("out")), "1 2 3");
}
