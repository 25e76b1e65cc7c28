use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Scratch, numbers, sh};

const TRANSFERS: &str = "n;from;to\n1;a;b\n2;b;c\n3;x;y\n4;c;d\n5;y;z\n";
const FAIL_FIRST: &str = "if [ $1 = 1 ] && [ ! -e fixed ]; then sleep 0.1; exit 3; fi; cat";

#[test]
fn a_failure_holds_back_its_keys_and_theirs_and_the_saved_file_finishes_the_run() {
    let scratch = Scratch::with(TRANSFERS);
    let command = sh(FAIL_FIRST, &["{n}"]);
    let ran = scratch.run("in -k from -k to -j 4 -d ;", &command);
    ran.expect(1, "line 2 failed: exit status: 3");
    ran.expect(1, "2 of 5 succeeded, 1 failed, 2 held back");
    assert_eq!(numbers(&ran.out), "3 5");
    scratch.write("fixed", "");
    let again = scratch.run(&format!("{} -k from -k to -j 4 -d ;", ran.saved()), &command);
    assert_eq!(numbers(&again.ok()), "1 2 4");
}

#[test]
fn keep_going_holds_nothing_back() {
    let scratch = Scratch::with(TRANSFERS);
    let ran = scratch.run("in -k from -k to --keep-going --failed out", &sh(FAIL_FIRST, &["{n}"]));
    ran.expect(1, "4 of 5 succeeded, 1 failed,");
    assert_eq!(numbers(&scratch.read("out")), "1");
}

#[test]
fn records_are_saved_in_input_order_whichever_fails_first() {
    let scratch = Scratch::with("n,wait\n1,0.3\n2,0.15\n3,0\n");
    scratch
        .run("in -k n -j 3 --failed out", &sh("sleep $1; false", &["{wait}"]))
        .expect(1, "3 failed");
    assert_eq!(numbers(&scratch.read("out")), "1 2 3");
}

#[test]
fn the_saved_file_can_be_both_input_and_output_with_the_same_arguments() {
    let scratch = Scratch::with("007,\"a \"\"b\"\"\nc\"\n");
    let command = sh(r#"printf '[%s]' "$@"; [ -e fixed ]"#, &["{1}", "{2}"]);
    let run = |file| scratch.run(&format!("{file} --no-header -k 1 --failed out"), &command);
    for file in ["in", "out", "out"] {
        let ran = run(file);
        assert_eq!((ran.status, ran.out.as_str()), (1, "[007][a \"b\"\nc]"));
    }
    scratch.write("fixed", "");
    run("out").ok();
    assert_eq!(scratch.read("out"), "");
}

#[test]
fn a_saved_file_that_was_not_read_to_its_end_is_kept() {
    let input = "{\"n\":\"1\"}\n{torn\n{\"n\":\"3\"}\n";
    let scratch = Scratch::with(input);
    let ran = scratch.pipe("-k n --failed in", &["false"]);
    ran.expect(2, "line 2");
    scratch.run("in -k n --failed in", &["false"]).expect(2, "line 2");
    assert_eq!(
        (scratch.read("in"), numbers(&scratch.read(ran.saved()))),
        (input.into(), "1".into())
    );
}

#[test]
fn a_retry_comes_before_the_keys_next_record() {
    let scratch = Scratch::with("k,n\na,1\na,2\n");
    let script = "echo $1; echo >> tries; [ $(wc -l < tries) -gt 2 ]";
    let ran = scratch.run("in -k k -j 2 --retries 2 --retry-delay 10ms", &sh(script, &["{n}"]));
    assert_eq!(ran.ok(), "1\n1\n1\n2\n");
    let ran = scratch.run("in -k k --retries 1 --retry-delay 1ms", &sh("echo x; false", &[]));
    assert_eq!((ran.status, ran.out.as_str()), (1, "x\nx\n"));
}

#[test]
fn a_timeout_ends_the_whole_group_before_the_key_moves_on() {
    let script = r#"read -r line; case $line in
        *hang*) (trap '' TERM; while :; do echo >> beats; sleep 0.01; done) & wait;;
        *) cp beats before; sleep 0.1; cmp beats before && echo still;; esac"#;
    for mode in ["", " --worker"] {
        let scratch = Scratch::with("k,do\na,hang\na,check\n");
        let options = format!("in -k k --keep-going --timeout 1s --kill-after 50ms{mode}");
        let ran = scratch.run(&options, &sh(script, &[]));
        ran.expect(1, "line 2 failed: timed out after 1s");
        assert_eq!(ran.out, "still\n");
    }
}

#[test]
fn a_missing_program_stops_the_run_and_saves_every_record() {
    let scratch = Scratch::with(TRANSFERS);
    let ran = scratch.run("in -k n", &["./absent"]);
    ran.expect(2, "cannot run ./absent");
    assert_eq!(numbers(&scratch.read(ran.saved())), "1 2 3 4 5");
}

#[test]
fn a_script_that_is_here_and_not_on_the_path_is_pointed_out() {
    let scratch = Scratch::with(TRANSFERS);
    scratch.run("in -k n", &["post.sh"]).expect(2, "cannot run post.sh: it is not on the PATH\n");
    scratch.write("post.sh", "#!/bin/sh\n");
    scratch.run("in -k n", &["post.sh"]).expect(2, "for the file here, write ./post.sh");
}

#[test]
fn a_script_whose_interpreter_is_missing_stops_the_run() {
    let scratch = Scratch::with(TRANSFERS);
    scratch.write("job", "#!/bin/sh\r\ntrue\r\n");
    fs::set_permissions(scratch.path("job"), Permissions::from_mode(0o755)).unwrap();
    scratch.run("in -k n", &["./job"]).expect(2, "cannot run ./job");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_reported_with_the_first_record_that_was_not_saved() {
    let ran = Scratch::with(TRANSFERS).run("in -k n --failed /dev/full", &["false"]);
    ran.expect(2, "cannot save the unfinished records from line 2 on");
}

#[test]
fn a_saved_file_is_not_said_to_finish_an_input_that_was_torn() {
    let run = |input| Scratch::with(input).pipe("-k n", &["false"]);
    run("{\"n\":1}\n").expect(1, "to finish, run");
    run("{\"n\":1}\n{torn\n{\"n\":3}\n").expect(2, "to finish only the records that were read");
}

#[test]
fn failed_records_and_output_in_one_file_do_not_overwrite_each_other() {
    let scratch = Scratch::with("k,n\na,1\nb,2\n");
    let job = "[ $0 = 1 ] && exit 1; until [ -s out ]; do sleep 0.01; done; cat";
    let line = format!("\"$LOCKSET\" run in -k k --failed /dev/stdout -- sh -c '{job}' {{n}} >out");
    crate::support::finish(scratch.start_line(&["sh", "-c"], &line)).expect(1, "1 failed");
    assert_eq!(numbers(&scratch.read("out")), "1 2");
}
