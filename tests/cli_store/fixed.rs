use std::time::Duration;

use lockset::store::Store;
use serde_json::{Value, json};

use crate::support::{Shell, UNTIL_GO, until};

on_both_stores!(
    only_the_token_unlocks_or_touches,
    a_lease_ends_by_itself_and_cannot_be_brought_back,
    force_with_a_token_spares_a_later_holder,
    names_are_exact_and_scoped_to_a_tenant,
    list_and_check_show_holders_and_waiters,
    names_and_owners_stay_text,
);

fn only_the_token_unlocks_or_touches(shell: &Shell) {
    let token = shell.run("lock job --lease 10m").token();
    shell.run("lock job --lease 10m --wait 0").with(75);
    for verb in ["unlock", "touch --lease 1h"] {
        shell.run(&format!("{verb} job --token {}", token + 1)).with(1).saying("another token");
    }
    shell.run(&format!("check job --token {}", token + 1)).with(1);
    shell.run(&format!("check job --token {token}")).with(0);
    shell.run("unlock job").with(2);

    let left = || shell.state("job")["hold"]["left_ms"].as_u64().unwrap();
    assert!(left() <= 600_000);
    shell.run(&format!("touch job --lease 1h --token {token}")).with(0);
    assert!(left() > 600_000);
    shell.run(&format!("unlock job --token {token}")).with(0);
    shell.run(&format!("unlock job --token {token}")).with(1).saying("is not held");
}

fn a_lease_ends_by_itself_and_cannot_be_brought_back(shell: &Shell) {
    let token = shell.run("lock job --lease 200ms").token();
    until("the lease to end", || shell.run("check job").code == Some(1));
    shell.run(&format!("touch job --lease 1h --token {token}")).with(1);
    assert!(shell.run("lock job --lease 1h --wait 0").token() > token);
}

fn force_with_a_token_spares_a_later_holder(shell: &Shell) {
    let first = shell.run("lock job --lease 1h").token();
    shell.run("unlock job --force").with(0);
    shell.run("unlock job --force").with(1);
    let second = shell.run("lock job --lease 1h --wait 0").token();
    shell.run(&format!("unlock job --force --token {first}")).with(1);
    shell.run(&format!("unlock job --force --token {second}")).with(0);
}

fn names_are_exact_and_scoped_to_a_tenant(shell: &Shell) {
    let other = format!("job --tenant {}-other", shell.directory.path().display());
    for name in ["job", "Job", &other] {
        shell.run(&format!("lock {name} --lease 10m --wait 0")).with(0);
    }
    assert_eq!(shell.run("list --json").with(0).out.lines().count(), 2);
}

fn list_and_check_show_holders_and_waiters(shell: &Shell) {
    let fixed = shell.run("lock backup --lease 1h --owner ann").token();
    let _holder = shell.start_script("exec report --owner bob", UNTIL_GO);
    shell.await_file("started");
    let _waiter = shell.start_script("exec backup --owner cy", "true");
    shell.await_queue("backup", 1);

    let table = shell.run("list").with(0).out;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["NAME", "OWNER", "TOKEN", "KIND", "AGE", "LEFT", "WAITING"]);
    let steady: Vec<_> = rows[1..].iter().map(|row| [row[0], row[1], row[3], row[6]]).collect();
    assert_eq!(steady, [["backup", "ann", "fixed", "1"], ["report", "bob", "renewed", "0"]]);

    let hold: Value = serde_json::from_str(&shell.run("list ann --json").out).unwrap();
    assert_eq!((&hold["name"], &hold["token"]), (&json!("backup"), &json!(fixed)));
    assert!(shell.run("check backup").out.contains("\"cy\" has waited"));
    let renewed = &shell.state("report")["hold"]["token"];
    shell.run(&format!("unlock report --token {renewed}")).with(1).saying("--force");
}

fn names_and_owners_stay_text(shell: &Shell) {
    let text = "a\x1b[2J\r\n\u{9b}\x7f\u{202e}'; --é";
    let run = |words: &[&str]| shell.start(words).end();
    run(&["lock", text, "--owner", text, "--lease", "10m"]).with(0);
    for (code, words) in [
        (0, &["list"][..]),
        (0, &["list", "--json"]),
        (0, &["check", text]),
        (0, &["check", text, "--json"]),
        (1, &["unlock", text, "--token", "0"]),
        (75, &["exec", text, "--wait", "0", "--", "true"]),
        (2, &["check", "job", text]),
    ] {
        let ended = run(words).with(code);
        let shown = ended.out + &ended.err;
        assert!(shown.contains("[2J"), "{shown:?}");
        assert!(!shown.contains(['\x1b', '\r', '\u{9b}', '\x7f', '\u{202e}']), "{shown:?}");
    }
    assert_eq!(shell.run("list").out.lines().count(), 2);
    assert_eq!(shell.state(text)["hold"]["owner"], text);
}

#[tokio::test]
async fn a_list_of_several_pages_is_whole_and_in_order() {
    let shell = Shell::on_sqlite();
    let names: Vec<_> = (0..2500).map(|n| format!("{n:04}")).collect();
    let path = shell.directory.path().join(&shell.store).display().to_string();
    let store = Store::options().tenant("many").open(&path).await.unwrap();
    store.lock_all(&names).for_fixed_time(Duration::from_secs(600)).await.unwrap();
    let table = shell.run("list --tenant many").with(0).out;
    assert_eq!(table.lines().skip(1).map(|line| &line[..4]).collect::<Vec<_>>(), names);
    assert_eq!(shell.sh("$LOCKSET list --tenant many | head -1").err, "");
}

#[test]
#[cfg(target_os = "linux")]
fn a_lock_whose_token_cannot_be_printed_is_freed() {
    let shell = Shell::on_sqlite();
    shell.sh("$LOCKSET lock job --lease 1h >/dev/full").with(2);
    shell.run("check job").with(1);
}

#[test]
fn bad_usage_and_an_unusable_store_have_statuses_of_their_own() {
    let shell = Shell::on_sqlite();
    shell.run("lock job --lease 0s").with(2);
    shell.run("exec job --lease 10ms -- true").with(2).saying("lease");
    shell.run("exec job -- true").with(0);
    shell.start(&["check", ""]).end().with(2).saying("empty");
    shell.sh("unset LOCKSET_STORE; $LOCKSET list").with(2).saying("--store");
    shell.run("exec job --store no/such/directory/locks.db -- true").with(69);
}
