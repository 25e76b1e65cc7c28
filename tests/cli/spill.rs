//! More records behind one key than fit in memory.

use crate::support::{Scratch, eventually, finish, numbers, sh};

/// 34 MiB, with `n` from 2, between two records of which the first is stuck.
fn behind_a_stuck_record(key: &str) -> String {
    let padding = "x".repeat(16 << 10);
    let rows =
        (2..=2_200).map(|n| format!("{{\"k\":\"{key}\",\"n\":\"{n}\",\"x\":\"{padding}\"}}\n"));
    let (first, last) = ("{\"k\":\"stuck\",\"n\":\"1\"}\n", "{\"k\":\"last\",\"n\":\"0\"}\n");
    [first, &rows.collect::<String>(), last].concat()
}

/// The last record frees the first. Every job but the last fails.
const JOB: &str = "case $1 in
    stuck) until [ -e go ]; do sleep 0.01; done; exit 1;; last) touch reached;; *) exit 1;; esac";

#[test]
fn neither_a_stuck_key_nor_the_failures_behind_it_stop_the_input() {
    for key in ["stuck", "failing"] {
        let scratch = Scratch::with(behind_a_stuck_record(key));
        let child = scratch.start("in -k k -j 2 --failed out", &sh(JOB, &["{k}"]));
        let free = Free(&scratch);
        eventually("the last record", || scratch.path("reached").exists());
        drop(free);
        finish(child).expect(1, "1 of 2,201 succeeded");
        let all: Vec<_> = (1..=2_200).map(|n| n.to_string()).collect();
        assert!(numbers(&scratch.read("out")) == all.join(" "));
    }
}

struct Free<'a>(&'a Scratch);

impl Drop for Free<'_> {
    fn drop(&mut self) {
        self.0.write("go", "");
    }
}
