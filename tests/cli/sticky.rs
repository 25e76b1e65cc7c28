//! Workers that keep state.

use std::collections::{HashMap, HashSet};

use crate::support::{Scratch, numbers, sh};

#[test]
fn a_key_always_goes_to_the_same_worker() {
    let mut random = fastrand::Rng::with_seed(16);
    let rows: String = (0..2_000).map(|n| format!("{},{n}\n", random.u8(..60))).collect();
    let worker = sh(r#"while read -r line; do echo "$$ $line"; done"#, &[]);
    let out = Scratch::with(format!("k,n\n{rows}")).run("in -k k -j 4 --worker --sticky", &worker);
    let (out, mut last) = (out.ok(), HashMap::new());
    for line in out.lines() {
        let parts: Vec<_> = line.split('"').collect();
        let (worker, key, n) = (parts[0], parts[3], parts[7].parse::<u32>().unwrap());
        assert!(last.insert(key, (worker, n)).is_none_or(|was| was.0 == worker && was.1 < n));
    }
    let workers: HashSet<_> = last.values().map(|(worker, _)| worker).collect();
    assert_eq!((out.lines().count(), workers.len()), (2_000, 4));
}

#[test]
fn a_busy_worker_does_not_hold_up_the_others() {
    let rows: String = (0..40).map(|n| format!("{n}\n")).collect();
    // The worker that starts first answers nothing until the other has answered ten records.
    let script = r#"if mkdir first 2>/dev/null; then until [ -e 10 ]; do sleep 0.01; done; fi
        while read -r line; do n=$((n + 1)); touch $n; echo; done"#;
    let options = "in -k k -j 2 --worker --sticky --timeout 20s";
    Scratch::with(format!("k\n{rows}")).run(options, &sh(script, &[])).expect(0, "40 of 40");
}

#[test]
fn the_keys_of_a_worker_that_died_are_held_back_unless_asked_otherwise() {
    let scratch = Scratch::with("k,n\na,1\ndie,2\na,3\nb,4\n");
    let worker = sh(r#"while read -r l; do case $l in *die*) exit 3;; esac; echo "$l"; done"#, &[]);
    let ran = scratch.run("in -k k -j 1 --worker --sticky --failed out", &worker);
    ran.expect(1, "a worker has ended with its state");
    let (done, saved) = (numbers(&ran.out), numbers(&scratch.read("out")));
    assert_eq!([done, saved], ["1", "2 3 4"]);
    let ran = scratch.run("in -k k -j 1 --worker --sticky --keep-going", &worker);
    ran.expect(1, "3 of 4 succeeded");
}

#[test]
fn sticky_needs_workers_and_one_key() {
    let scratch = Scratch::with("a,b\n1,2\n");
    scratch.run("in -k a --sticky", &["cat"]).expect(2, "--worker");
    scratch.run("in -k a -k b --worker --sticky", &["cat"]).expect(2, "takes one --key");
}
