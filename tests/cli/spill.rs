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

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs `unshare`, to have a small disk of its own"]
fn the_spill_leaves_room_to_save_its_records() {
    use std::io::{Read, Write};
    use std::sync::mpsc;
    use std::time::Duration;

    let scratch = Scratch::with("");
    let line = "mkdir small && mount -t tmpfs -o size=96m tmpfs small && TMPDIR=small exec \
        \"$LOCKSET\" run -k k -j 2 --failed small/out -- \
        sh -c 'touch started; until [ -e go ]; do sleep 0.01; done; false'";
    let mut child = scratch.start_line(&["unshare", "-rm", "sh", "-c"], line);
    let (mut stdin, (written, writes)) = (child.stdin.take().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let padding = "x".repeat(16 << 10);
        let rows = (1..).map(|n| format!("{{\"k\":\"a\",\"n\":\"{n}\",\"x\":\"{padding}\"}}\n"));
        let taken = rows.take_while(|row| stdin.write_all(row.as_bytes()).is_ok());
        taken.for_each(|_| _ = written.send(()));
    });
    let free = Free(&scratch);
    scratch.wait_for("started");
    // The disk goes with the command, unless a file on it is open.
    let mut out = std::fs::File::open(format!("/proc/{}/cwd/small/out", child.id())).unwrap();
    // A pause that is not yet the limit only makes the test easier.
    while writes.recv_timeout(Duration::from_secs(1)).is_ok() {}
    crate::support::interrupt(&mut child);
    drop(free);
    finish(child).expect(130, "run the same command on small/out");
    let mut saved = String::new();
    out.read_to_string(&mut saved).unwrap();
    let all: Vec<_> = (1..=saved.lines().count().max(1)).map(|n| n.to_string()).collect();
    assert!(numbers(&saved) == all.join(" "));
}
