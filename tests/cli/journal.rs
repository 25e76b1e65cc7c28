//! `--journal`: the same command again runs what has not succeeded, and nothing else.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

use crate::support::{Ran, Scratch, eventually, finish, interrupt, kill, numbers, sh, table};

const RUN: &str = "in -k k -j 2 --journal log";
/// Notes each start, and hangs or fails if there is a file that says so.
const JOB: &str = "echo $1 >> started; while [ -e hang$1 ]; do sleep 0.01; done; [ ! -e fail$1 ]";
/// Version 1, of `table(8, 2)` by `k`, where 1, 2, 4 and 6 have succeeded.
const VERSION_1: &str = include_str!("journal_1.txt");

fn run(scratch: &Scratch, options: &str) -> Ran {
    scratch.run(options, &sh(JOB, &["{n}"]))
}

/// The records whose jobs have started since this was last asked, from the lowest.
fn started(scratch: &Scratch) -> Vec<u32> {
    let mut all: Vec<_> = scratch.read("started").lines().map(|n| n.parse().unwrap()).collect();
    scratch.write("started", "");
    all.sort_unstable();
    all
}

fn wait_for_start(scratch: &Scratch, n: &str) {
    eventually(n, || scratch.read("started").lines().any(|line| line == n));
}

#[test]
fn after_a_kill_only_the_running_jobs_are_repeated() {
    for pipe in [false, true] {
        let scratch = Scratch::with(table(12, 2));
        ["hang3", "hang10"].iter().for_each(|name| scratch.write(name, ""));
        let options = if pipe { "-k k -j 2 --journal log" } else { RUN };
        let mut child = scratch.start(options, &sh(JOB, &["{n}"]));
        child.stdin.as_mut().unwrap().write_all(table(12, 2).as_bytes()).unwrap();
        ["3", "10"].iter().for_each(|n| wait_for_start(&scratch, n));
        kill(child);
        assert_eq!(started(&scratch), [1, 2, 3, 4, 6, 8, 10]);
        ["hang3", "hang10"].iter().for_each(|name| scratch.remove(name));
        let again = scratch.pipe(options, &sh(JOB, &["{n}"]));
        again.expect(0, "12 of 12 succeeded (5 in earlier runs)");
        assert_eq!(started(&scratch), [3, 5, 7, 9, 10, 11, 12]);
    }
}

#[test]
fn kills_among_fast_workers_lose_no_answer_and_repeat_at_most_one_a_worker() {
    let scratch = Scratch::with(table(20_000, 50));
    let mut answers = String::new();
    for _ in 0..3 {
        let mut child = scratch.start("in -k k -j 4 --worker --journal log", &["cat"]);
        let mut out = BufReader::new(child.stdout.take().unwrap());
        (0..3_000).for_each(|_| drop(out.read_line(&mut answers)));
        kill(child);
        out.read_to_string(&mut answers).unwrap();
        answers.truncate(answers.rfind('\n').unwrap() + 1);
    }
    answers += &scratch.run("in -k k -j 4 --worker --journal log", &["cat"]).ok();
    let mut all: Vec<_> = answers.lines().collect();
    assert!(all.len() <= 20_000 + 3 * 4, "{}", all.len());
    all.sort_unstable();
    all.dedup();
    assert_eq!(all.len(), 20_000);
}

#[test]
fn a_snapshot_behind_a_stuck_key_that_has_spilled_is_small_and_repeats_nothing() {
    let key = |n| if n % 50 == 0 { "live" } else { "stuck" };
    let rows = (1..=5_000).map(|n| format!("{},{n}\n", key(n)));
    let scratch = Scratch::with(format!("k,n\n{}", rows.collect::<String>()));
    let options = "in -k k -j 2 --worker --journal log";
    let worker = r#"while read -r line; do
        case $line in *'"n":"1"'*) sleep 600;; esac; echo; done"#;
    let child = scratch.start(options, &sh(worker, &[]));
    eventually("the snapshot", || {
        let log = scratch.read("log");
        log.contains(" 100 lockset1 ") && log.len() < 300
    });
    kill(child);
    let stuck: Vec<_> = (1..5_000).filter(|n| key(*n) == "stuck").map(|n| n.to_string()).collect();
    assert!(numbers(&scratch.run(options, &["cat"]).ok()) == stuck.join(" "));
}

#[test]
fn failed_and_held_back_records_run_again_and_those_that_succeeded_do_not() {
    for (option, left) in [("", &[3, 5, 7][..]), (" --keep-going", &[3])] {
        let (scratch, options) = (Scratch::with(table(8, 2)), format!("{RUN}{option}"));
        scratch.write("fail3", "");
        run(&scratch, &options).expect(1, "to finish, run the same command again");
        started(&scratch);
        run(&scratch, &format!("{options} --failed out")).expect(1, "1 failed");
        assert_eq!(started(&scratch), [3]);
        let saved: Vec<_> = left.iter().map(u32::to_string).collect();
        assert_eq!(numbers(&scratch.read("out")), saved.join(" "));
        scratch.remove("fail3");
        run(&scratch, &options).expect(0, "8 of 8 succeeded");
        assert_eq!(started(&scratch), left);
        run(&scratch, &options).expect(0, "8 of 8 succeeded (8 in earlier runs)");
        assert_eq!((started(&scratch).len(), scratch.read("log").lines().count()), (0, 2));
    }
}

#[test]
fn an_interrupted_resume_saves_no_record_that_has_succeeded() {
    let scratch = Scratch::with(table(8, 2));
    scratch.write("log", VERSION_1);
    scratch.write("hang3", "");
    let mut child = scratch.start("in -k k -j 1 --journal log --failed out", &sh(JOB, &["{n}"]));
    wait_for_start(&scratch, "3");
    interrupt(&mut child);
    scratch.remove("hang3");
    finish(child).expect(130, "5 of 8 succeeded (4 in earlier runs), 3 not run");
    assert_eq!(numbers(&scratch.read("out")), "5 7 8");
    run(&scratch, RUN).ok();
    assert_eq!(started(&scratch), [3, 5, 7, 8]);
}

#[test]
fn an_input_that_has_grown_runs_its_new_records() {
    let scratch = Scratch::with(table(3, 2));
    run(&scratch, RUN).ok();
    scratch.write("in", table(5, 2));
    run(&scratch, RUN).expect(0, "5 of 5 succeeded (3 in earlier runs)");
    assert_eq!(started(&scratch), [1, 2, 3, 4, 5]);
}

#[test]
fn another_input_or_key_is_refused_before_any_job_and_nothing_is_lost() {
    let changed = table(9, 2).replace(",7\n", ",70\n");
    for (input, key, cause) in [
        (&changed, "k", "belongs to another input: the first 8 records differ"),
        (&table(7, 2), "k", "belongs to another input: it has seen 8 records, and this has 7"),
        (&table(8, 2), "n", "belongs to a run with --key \"k\""),
    ] {
        let scratch = Scratch::with(input);
        scratch.write("log", VERSION_1);
        run(&scratch, &format!("in -k {key} --journal log")).expect(2, cause);
        let piped = scratch.pipe(&format!("-k {key} --journal log"), &sh(JOB, &["{n}"]));
        piped.expect(2, cause);
        assert_eq!((started(&scratch).len(), scratch.read("log")), (0, VERSION_1.into()));
        if key == "k" {
            let path = piped.err.split_once("records are saved in ").unwrap().1.lines().next();
            assert!(numbers(&scratch.read(path.unwrap())).starts_with("1 2 3 4 5 6 7"));
        }
    }
}

#[test]
fn a_misspelt_key_does_not_spoil_a_new_journal() {
    let scratch = Scratch::with(table(2, 2));
    run(&scratch, "in -k typo --journal log").expect(2, "typo");
    run(&scratch, RUN).expect(0, "2 of 2 succeeded");
}

#[test]
fn a_second_run_at_once_is_refused_and_leaves_the_first_alone() {
    let (scratch, options) = (Scratch::with(table(1, 1)), format!("{RUN} --failed out"));
    ["hang1", "fail1"].iter().for_each(|name| scratch.write(name, ""));
    let first = scratch.start(&options, &sh(JOB, &["{n}"]));
    wait_for_start(&scratch, "1");
    run(&scratch, &options).expect(2, "another run is using it");
    scratch.remove("hang1");
    finish(first).expect(1, "1 failed");
    assert_eq!((started(&scratch), numbers(&scratch.read("out"))), (vec![1], "1".into()));
}

#[test]
fn version_1_is_read_and_written() {
    let scratch = Scratch::with(table(8, 2));
    for text in [VERSION_1.into(), format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))] {
        scratch.write("log", text);
        run(&scratch, RUN).expect(0, "8 of 8 succeeded (4 in earlier runs)");
        assert_eq!(started(&scratch), [3, 5, 7, 8]);
    }
    scratch.remove("log");
    run(&scratch, RUN).ok();
    assert_eq!(scratch.read("log"), include_str!("journal_1_finished.txt"));
}

#[test]
fn a_journal_that_is_torn_anywhere_loses_no_record() {
    let scratch = Scratch::with(table(8, 2));
    let ends: Vec<_> = VERSION_1.match_indices('\n').map(|(end, _)| end).collect();
    for cut in ends.iter().flat_map(|end| [end - 25, end - 1, *end]) {
        scratch.write("log", &VERSION_1[..cut]);
        scratch.write("fail7", "");
        run(&scratch, RUN).expect(1, "7 of 8 succeeded");
        let expected: &[u32] = match ends.iter().filter(|end| **end <= cut).count() {
            0 | 1 => &[1, 2, 3, 4, 5, 6, 7, 8],
            2 => &[3, 5, 6, 7, 8],
            _ => &[3, 5, 7, 8],
        };
        assert_eq!(started(&scratch), expected, "{cut}");
        scratch.remove("fail7");
        run(&scratch, RUN).ok();
        assert_eq!(started(&scratch), [7], "{cut}");
    }
}

#[test]
fn a_kill_while_the_journal_is_compacted_repeats_nothing() {
    let finished = include_str!("journal_1_finished.txt");
    let whole = format!("{VERSION_1}{}\n", finished.lines().last().unwrap());
    let scratch = Scratch::with(table(8, 2));
    for written in [finished.len() - 20, finished.len()] {
        scratch.write("log", [&finished[..written], &whole[written..]].concat());
        run(&scratch, RUN).expect(0, "(8 in earlier runs)");
    }
    assert_eq!(started(&scratch).len(), 0);
}

#[test]
fn a_file_that_is_no_sound_journal_is_refused_and_kept() {
    let scratch = Scratch::with(table(8, 2));
    for (text, cause) in [
        (table(8, 2), "it is not a journal"),
        ("notes".into(), "it is not a journal"),
        (VERSION_1.replace("journal 1", "journal 2"), "a later release"),
        (VERSION_1.replace('\n', "\r"), "its first line is damaged"),
        (VERSION_1.replace(" 6 ", " 5 "), "line 3 is damaged"),
    ] {
        scratch.write("log", &text);
        run(&scratch, RUN).expect(2, cause);
        assert_eq!(scratch.read("log"), text);
    }
    run(&scratch, "in -k k --journal /dev/null").expect(2, "not a regular file");
    run(&scratch, "in -k k --journal new --failed new").expect(2, "--failed names the journal");
    run(&scratch, "in -k k --journal new --failed in").expect(2, "--failed names the input");
    assert_eq!(started(&scratch).len(), 0);
}

#[test]
fn following_the_advice_for_a_damaged_line_keeps_each_keys_order() {
    let (scratch, options) = (Scratch::with(table(4, 1)), "in -k k -j 1 --journal log");
    scratch.write("fail4", "");
    run(&scratch, options).expect(1, "3 of 4 succeeded");
    scratch.write("log", scratch.read("log").replacen("done", "dome", 1));
    run(&scratch, options).expect(2, "line 2 is damaged; delete it and every line below it");
    scratch.write("log", scratch.read("log").split_inclusive('\n').next().unwrap());
    scratch.remove("fail4");
    run(&scratch, options).ok();
    assert_eq!(scratch.read("started"), "1\n2\n3\n4\n1\n2\n3\n4\n");
}

#[test]
fn a_job_whose_output_was_lost_runs_again() {
    for mode in ["", " --worker"] {
        let (scratch, options) = (Scratch::with(table(3, 1)), format!("{RUN}{mode}"));
        let mut child =
            scratch.start(&options, &sh("until [ -e go ]; do sleep 0.01; done; cat", &[]));
        drop(child.stdout.take());
        scratch.write("go", "");
        assert_eq!(finish(child).status, 141);
        assert_eq!(numbers(&scratch.run(&options, &["cat"]).ok()), "1 2 3", "{mode}");
    }
}

#[test]
fn failed_records_are_saved_as_the_run_goes() {
    let scratch = Scratch::with(table(5, 2));
    // Record 3 is held back in the second run, though it has succeeded in the first.
    ["fail1", "fail4", "fail5"].iter().for_each(|name| scratch.write(name, ""));
    run(&scratch, &format!("{RUN} --keep-going")).expect(1, "2 of 5 succeeded");
    let mut child = scratch.start("-k k -j 2 --journal log --failed out", &sh(JOB, &["{n}"]));
    child.stdin.as_mut().unwrap().write_all(table(5, 2).as_bytes()).unwrap();
    eventually("the failed records", || scratch.read("out").matches('\n').count() == 4);
    kill(child);
    assert_eq!(numbers(scratch.read("out").split_once('\n').unwrap().1), "1 4 5");
    ["fail1", "fail4", "fail5", "started"].iter().for_each(|name| scratch.remove(name));
    run(&scratch, RUN).expect(0, "5 of 5 succeeded (2 in earlier runs)");
    assert_eq!(started(&scratch), [1, 4, 5]);
}

#[test]
fn on_a_store_a_kill_repeats_only_the_running_job_and_with_a_higher_token() {
    let scratch = Scratch::with(table(6, 2));
    let job = format!("echo $LOCKSET_TOKEN >> tokens$1; {JOB}");
    let (options, job) = ("in -k k -j 1 --journal log --store locks.db", sh(&job, &["{n}"]));
    scratch.write("hang4", "");
    let child = scratch.start(options, &job);
    wait_for_start(&scratch, "4");
    kill(child);
    let first = started(&scratch);
    scratch.remove("hang4");
    // The killed run's holds would last for the rest of their lease.
    ["run/0", "run/1"].iter().for_each(|name| unlock(&scratch, name));
    scratch.run(options, &job).expect(0, "6 of 6 succeeded");
    let left: Vec<_> = (1..=6).filter(|n| *n == 4 || !first.contains(n)).collect();
    assert_eq!(started(&scratch), left);
    let tokens = [2, 4, 6].map(|n| scratch.read(&format!("tokens{n}"))).concat();
    let tokens: Vec<u64> = tokens.lines().map(|token| token.parse().unwrap()).collect();
    assert!(tokens.len() == 4 && tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[test]
fn a_job_whose_lock_was_taken_runs_again_before_the_rest_of_its_key() {
    let (scratch, options) = (Scratch::with(table(6, 2)), format!("{RUN} --store locks.db"));
    scratch.write("hang3", "");
    let child = scratch.start(&options, &sh(JOB, &["{n}"]));
    wait_for_start(&scratch, "3");
    unlock(&scratch, "run/1");
    finish(child).expect(1, "4 of 6 succeeded, 1 failed, 1 held back");
    ["hang3", "started"].iter().for_each(|name| scratch.remove(name));
    run(&scratch, &options).expect(0, "6 of 6 succeeded (4 in earlier runs)");
    assert_eq!(scratch.read("started"), "3\n5\n");
}

fn unlock(scratch: &Scratch, name: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockset"));
    command.args(["unlock", name, "--force", "--store"]).arg(scratch.path("locks.db"));
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
}

#[test]
fn sticky_workers_resume_each_key_where_it_was_after_a_kill_or_a_death() {
    let worker = r#"while read -r line; do
        case $line in *'"n":"20"'*) [ -e mended ] || { touch reached; eval "$1"; };; esac
        echo "$line"; done"#;
    for fault in ["sleep 600", "exit 3"] {
        let (scratch, worker) = (Scratch::with(table(60, 6)), sh(worker, &[fault]));
        let options = "in -k k -j 3 --worker --sticky --journal log";
        let mut child = scratch.start(options, &worker);
        scratch.wait_for("reached");
        if fault == "sleep 600" {
            child.kill().unwrap();
        }
        let first = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        scratch.write("mended", "");
        let second = scratch.run(options, &worker);
        second.expect(0, "60 of 60 succeeded");
        let mut all: Vec<u32> =
            numbers(&(first + &second.out)).split(' ').map(|n| n.parse().unwrap()).collect();
        // The kill may come between the answer of each other worker and its entry.
        assert!(all.len() <= if fault == "exit 3" { 60 } else { 62 }, "{all:?}");
        all.sort_by_key(|n| n % 6);
        all.dedup();
        let mut wanted: Vec<_> = (1..=60).collect();
        wanted.sort_by_key(|n| n % 6);
        assert_eq!(all, wanted, "{fault}");
    }
}
