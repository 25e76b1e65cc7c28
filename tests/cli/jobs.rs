use std::io::{BufRead, BufReader, Write};

use crate::support::{Scratch, finish, numbers, sh};

#[test]
fn each_keys_jobs_run_alone_and_in_order() {
    let pairs: Vec<_> = (0..120).map(|n| (n % 7, n * n % 5)).collect();
    let rows: String = pairs.iter().zip(0..).map(|((a, b), n)| format!("{n},{a},{b}\n")).collect();
    let scratch = Scratch::with(format!("n,from,to\n{rows}"));
    let script = r#"for step in start end; do for key in $2 $3; do echo $step $1 >> $key; done; sleep 0.002; done"#;
    scratch.run("in -k from -k to -j 8", &sh(script, &["{n}", "{from}", "{to}"])).ok();
    for key in 0..7 {
        let steps = pairs.iter().zip(0..).map(|(&(a, b), n)| {
            let times = usize::from(a == key) + usize::from(b == key);
            format!("start {n}\n").repeat(times) + &format!("end {n}\n").repeat(times)
        });
        assert_eq!(scratch.read(&key.to_string()), steps.collect::<String>());
    }
}

#[test]
fn jobs_on_different_keys_overlap_and_their_output_does_not() {
    let scratch = Scratch::with("k,other\na,b\nb,a\n");
    let script = "echo $1; touch $1; until [ -e $2 ]; do sleep 0.01; done; yes $1 | head -n 200000";
    let out = scratch.run("in -k k -j 2 --timeout 30s", &sh(script, &["{k}", "{other}"])).ok();
    let [a, b] = ["a\n", "b\n"].map(|line| line.repeat(200_001));
    assert!(out == format!("{a}{b}") || out == format!("{b}{a}"));
}

#[test]
fn a_value_is_one_argument_and_stays_text() {
    let scratch = Scratch::with("k,v\n1,$(touch made); `x` * {k}\n");
    let command = ["printf", "[%s]", "{v}", "<{k}>", "{{k}}", "${k}", "{}", r#"{"k":{k}}"#];
    let out = scratch.run("in -k k", &command).ok();
    assert_eq!(out, r#"[$(touch made); `x` * {k}][<1>][{k}][${k}][{}][{"k":1}]"#);
    assert!(!scratch.path("made").exists());
}

#[test]
fn a_fault_in_the_command_is_not_blamed_on_the_header() {
    let scratch = Scratch::with("k,v\n1,2\n");
    scratch.run("in -k k", &["sh", "-c", "echo {v}"]).expect(2, "in: {v} is inside a shell script");
    scratch.run("in -k k --worker", &["cat", "{v}"]).expect(2, "in: a --worker serves");
}

#[test]
fn a_mistaken_command_is_refused_before_any_job() {
    let scratch = Scratch::with("k,v\n1,2\n");
    scratch
        .run("in -k k", &["echo", "{w}"])
        .expect(2, r#"no column "w"; the columns are "k", "v""#);
    scratch.run("in -k k", &["/bin/sh", "-ec", "echo {v}"]).expect(2, "inside a shell script");
    let after_an_option = ["bash", "-c", "-o", "pipefail", "+x", "echo {v}"];
    scratch.run("in -k k", &after_an_option).expect(2, "inside a shell script");
    scratch.run("in -k k --worker", &["cat", "{v}"]).expect(2, "cannot be filled in");
    scratch.run("in -k k --worker", &["cat", "--to={v}"]).expect(2, "cannot be filled in");
    scratch.run("in -k k -j 0", &["cat"]).expect(2, "--jobs");
    scratch.run("in -k k --failed no/such", &["cat"]).expect(2, "cannot write no/such");
    scratch.run("absent -k k", &["cat"]).expect(2, "absent: No such file");
}

#[test]
fn a_record_on_a_slow_pipe_starts_at_once() {
    for (header, row) in [("k,n\n", "a,N\n"), ("", "{\"k\":\"a\",\"n\":\"N\"}\n")] {
        let scratch = Scratch::with("");
        let mut child = scratch.start("-k k", &["cat"]);
        let mut stdin = child.stdin.take().unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
        stdin.write_all(header.as_bytes()).unwrap();
        for n in ["1", "2"] {
            stdin.write_all(row.replace('N', n).as_bytes()).unwrap();
            assert_eq!(numbers(&answers.next().unwrap().unwrap()), n);
        }
        drop(stdin);
        finish(child).expect(0, "2 of 2 succeeded");
    }
}

#[test]
fn a_record_larger_than_a_pipe_reaches_jobs_and_workers() {
    let line = format!("{{\"k\":\"{}\"}}\n", "x".repeat(1 << 20));
    let scratch = Scratch::with(&line);
    assert!(scratch.run("in -k k", &["cat"]).ok() == line);
    assert!(scratch.run("in -k k --worker", &["cat"]).ok() == line);
    assert_eq!(scratch.run("in -k k", &["true"]).ok(), "");
}

#[test]
fn a_worker_serves_many_records_and_is_replaced_when_it_dies() {
    let scratch = Scratch::with("k,n\na,1\nb,2\ndie,3\nc,4\nd,5\n");
    let script =
        r#"echo >> hired; while read -r l; do case $l in *die*) exit 3;; esac; echo "$l"; done"#;
    let ran = scratch.run("in -k k -j 1 --worker --failed out", &sh(script, &[]));
    ran.expect(1, "line 4 failed: the worker ended without an answer (exit status: 3)");
    assert_eq!([numbers(&ran.out), numbers(&scratch.read("out"))], ["1 2 4 5", "3"]);
    assert_eq!(scratch.read("hired"), "\n\n");
}

#[test]
fn a_worker_that_breaks_the_protocol_fails_the_run() {
    let scratch = Scratch::with("k\na\n");
    let run = |script| scratch.run("in -k k --worker --max-record-bytes 100", &sh(script, &[]));
    run(r"read l; printf 'a\nb\n'; cat").expect(1, "more than one line");
    run("read l; cat /dev/zero").expect(1, "larger than --max-record-bytes");
    run("cat; exit 4").expect(1, "after its last record: exit status: 4");
}

#[test]
fn the_summary_names_the_hottest_key_and_the_limit_without_control_characters() {
    let scratch = Scratch::with("k\n\x1b[2J\n\x1b[2J\n\x1b[2J\nb\n");
    let ran = scratch.run("in -k k -j 8", &["sleep", "0.5"]);
    ran.expect(0, r#"hottest keys: "\u{1b}[2J" (3 records)"#);
    ran.expect(0, "by key order");
    assert!(!ran.err.contains('\x1b'));
    assert_eq!(scratch.run("in -k k --quiet", &["true"]).err, "");
}

#[test]
fn a_missing_column_of_several_words_is_not_passed_on_as_text() {
    let scratch = Scratch::with("{\"k\":1}\n{\"k\":2,\"to address\":\"a\"}\n");
    for name in ["{to address}", "{account-id}", "{case:id}", "{@timestamp}"] {
        scratch.run("in -k k", &["echo", name]).expect(2, "there is no column");
    }
    let code = ["echo", "{print $1}", "{id: .id}", "{1..3}", "{{print x}}"];
    assert_eq!(
        scratch.run("in -k k", &code).ok(),
        "{print $1} {id: .id} {1..3} {print x}\n".repeat(2)
    );
}

#[test]
fn a_worker_that_ends_or_writes_while_idle_costs_no_record() {
    for (idly, status, message) in
        [("exec >&-", 0, "2 of 2 succeeded"), ("echo more", 1, "more than one line")]
    {
        let scratch = Scratch::with("");
        let script = format!(
            r#"[ -e idle ] && exec cat; read -r l; echo "$l"
            until [ -e go ]; do sleep 0.01; done; {idly}; echo idle >&2; touch idle; cat > /dev/null"#
        );
        let mut child = scratch.start("-k k --worker", &sh(&script, &[]));
        let mut stdin = child.stdin.take().unwrap();
        let mut line = String::new();
        stdin.write_all(b"k,n\na,1\n").unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        scratch.write("go", "");
        // Once this line has been passed on, the command has seen what came before it.
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        scratch.wait_for("idle");
        stdin.write_all(b"a,2\n").unwrap();
        drop(stdin);
        let ran = finish(child);
        ran.expect(status, message);
        assert_eq!(numbers(&ran.out), "2");
    }
}

#[test]
fn a_worker_that_closes_its_output_first_is_reported_with_its_own_status() {
    let worker = sh("read -r l; exec >&-; sleep 0.1; exit 3", &[]);
    let ran = Scratch::with("k\na\n").run("in -k k --worker --kill-after 30s", &worker);
    ran.expect(1, "without an answer (exit status: 3)");
}

#[test]
fn a_first_record_of_one_character_starts_at_once() {
    let scratch = Scratch::with("");
    let mut child = scratch.start("-k 1 --no-header", &["touch", "{1}"]);
    child.stdin.as_mut().unwrap().write_all(b"7\n").unwrap();
    scratch.wait_for("7");
    finish(child).ok();
}

#[test]
fn only_a_shells_own_dash_c_makes_an_argument_a_script() {
    let scratch = Scratch::with("k\n$(a)\n");
    scratch.write("script.sh", "echo \"$@\"");
    for shell in [&["bash"][..], &["bash", "-eo", "pipefail"], &["sh", "--"]] {
        let command = [shell, &["script.sh", "-c", "{k}"]].concat();
        assert_eq!(scratch.run("in -k k", &command).ok(), "-c $(a)\n");
    }
    for command in [
        &["bash", "script.sh", "sh", "-c", "echo {k}"][..],
        &["bash", "--rcfile", "script.sh", "-c", "--", "echo {k}"],
        &["bash", "-oc", "pipefail", "echo {k}"],
        &["fish", "--command=echo {k}"],
    ] {
        scratch.run("in -k k", command).expect(2, "inside a shell script");
    }
}

/// Runs until the file `go` exists or its directory is removed, and then writes to standard error.
const SERVICE: &str = "sh -c 'until [ -e go ] || [ ! -e in ]; do sleep 0.02; done; echo late >&2'";

#[test]
fn a_job_has_ended_though_something_that_it_started_keeps_its_standard_error() {
    let mut starts = vec![format!("{SERVICE} >/dev/null")];
    if cfg!(target_os = "linux") {
        starts.extend([format!("setsid {SERVICE} >/dev/null"), format!("setsid {SERVICE}")]);
    }
    for start in starts {
        let script = format!("{start} & echo posted; echo said >&2; exit $1");
        let run = |status| {
            let scratch = Scratch::with(format!("k\n{status}\n"));
            scratch.run("in -k k --timeout 5s", &sh(&script, &["{k}"]))
        };
        let ran = run(0);
        ran.expect(0, "said\nlockset: 1 of 1 succeeded");
        assert_eq!(ran.out, "posted\n");
        run(3).expect(1, "failed: exit status: 3");
    }
}

#[test]
fn what_a_job_left_running_can_still_write() {
    let script = format!(
        "if [ $1 = 1 ]; then ({SERVICE} && touch wrote) >/dev/null &
        else touch go; until [ -e wrote ]; do sleep 0.01; done; sleep 0.2; fi"
    );
    let ran = Scratch::with("k,n\na,1\na,2\n").run("in -k k --timeout 5s", &sh(&script, &["{n}"]));
    ran.expect(0, "late\n");
}

#[test]
fn a_job_that_exited_with_0_is_not_failed_by_what_holds_its_output() {
    let scratch = Scratch::with("k\na\n");
    let script = "(sleep 0.2; echo later) & echo posted";
    assert_eq!(scratch.run("in -k k", &sh(script, &[])).ok(), "posted\nlater\n");
    let ran = scratch.run("in -k k --timeout 1s --retries 1", &sh("sleep 60 & echo posted", &[]));
    ran.expect(0, "what it left running was ended");
    assert_eq!(ran.out, "posted\n");
}
