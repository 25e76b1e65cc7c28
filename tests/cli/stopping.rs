use std::io::Write;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Scratch, finish, interrupt, numbers, parse, sh};

const WAIT_FOR_GO: &str = "touch started; until [ -e go ]; do sleep 0.01; done; cat";

fn one_key(rows: usize) -> String {
    (1..=rows).fold("k,n\n".to_owned(), |text, n| text + &format!("a,{n}\n"))
}

#[test]
fn an_interrupt_finishes_the_running_job_and_saves_the_rest_of_the_file() {
    let scratch = Scratch::with(one_key(100_000));
    let mut child = scratch.start("in -k k", &sh(WAIT_FOR_GO, &[]));
    scratch.wait_for("started");
    interrupt(&mut child);
    scratch.write("go", "");
    let ran = finish(child);
    ran.expect(130, "1 of 100,000 succeeded, 99,999 not run");
    assert_eq!(numbers(&ran.out), "1");
    let rest: Vec<_> = (2..=100_000).map(|n| n.to_string()).collect();
    assert!(numbers(&scratch.read(ran.saved())) == rest.join(" "));
}

#[test]
fn a_second_interrupt_ends_the_jobs_and_saves_what_an_open_pipe_gave() {
    for options in ["-k k", "-k k --worker"] {
        let scratch = Scratch::with("");
        let mut child =
            scratch.start(options, &sh("echo $$ > pid; mv pid started; sleep 600", &[]));
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(format!("{}a,4", one_key(3)).as_bytes()).unwrap();
        scratch.wait_for("started");
        interrupt(&mut child);
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let ran = finish(child);
        ran.expect(130, "cut short after record 3");
        assert_eq!(numbers(&scratch.read(ran.saved())), "1 2 3");
        #[cfg(target_os = "linux")]
        crate::support::eventually("the job's end", || {
            scratch.has_ended(scratch.read("started").trim())
        });
    }
}

#[test]
fn an_interrupt_does_not_wait_for_a_retry() {
    let scratch = Scratch::with(one_key(2));
    let mut child =
        scratch.start("in -k k --retries 1 --retry-delay 1h", &sh("touch started; false", &[]));
    scratch.wait_for("started");
    interrupt(&mut child);
    assert_eq!(numbers(&scratch.read(finish(child).saved())), "1 2");
}

#[test]
fn a_closed_output_ends_the_run_quietly_and_loses_no_record() {
    let scratch = Scratch::with(one_key(5_000));
    let mut child = scratch.start("in -k k --failed out", &["tee", "-a", "done"]);
    drop(child.stdout.take());
    let ran = finish(child);
    assert_eq!((ran.status, ran.err.as_str()), (141, ""));
    let (done, saved) = (parse(&scratch.read("done")).len(), parse(&scratch.read("out")).len());
    assert!(saved > 0 && done + saved == 5_000, "{done} and {saved}");
}
