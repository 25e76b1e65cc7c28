//! Fencing tokens go on rising when the process is restarted.
//!
//! Each test runs this binary again, for itself alone. The child takes tokens and prints them.

use std::process::Command;

use futures::executor::block_on_stream;
use futures::stream;

use crate::interfaces::{Options, Rig};

const IS_CHILD: &str = "LOCKSET_TEST_CHILD";

in_interfaces!(all:
    tokens_rise_across_restarts,
    tokens_rise_across_restarts_after_many_short_lived_sets
);

fn tokens_rise_across_restarts(rig: Rig) {
    assert_rising(|| tokens(&rig, 20_000));
}

/// Each set reserves more tokens than it uses, which must not put the process ahead of its successor.
fn tokens_rise_across_restarts_after_many_short_lived_sets(rig: Rig) {
    assert_rising(|| (0..5_000).flat_map(|_| tokens(&Rig::new(rig.interface), 1)).collect());
}

fn tokens(rig: &Rig, keys: i64) -> Vec<u64> {
    let tokens = rig.tokens(stream::iter(0..keys), &Options::default());
    block_on_stream(tokens).map(Result::unwrap).collect()
}

fn assert_rising(take_tokens: impl FnOnce() -> Vec<u64>) {
    if std::env::var_os(IS_CHILD).is_some() {
        let tokens = take_tokens().into_iter();
        return println!("\ntokens {} {}", tokens.clone().min().unwrap(), tokens.max().unwrap());
    }
    let tokens = [lowest_and_highest_of_a_child(), lowest_and_highest_of_a_child()].concat();
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    assert!(i64::try_from(tokens[3]).is_ok(), "a token must fit a database's integer");
}

fn lowest_and_highest_of_a_child() -> [u64; 2] {
    // The harness names each test's thread after the test.
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--exact", &test, "--nocapture"]).env(IS_CHILD, "1").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    let tokens = printed.lines().find_map(|line| line.strip_prefix("tokens ")?.split_once(' '));
    <[&str; 2]>::from(tokens.expect("the child ran the test")).map(|token| token.parse().unwrap())
}
