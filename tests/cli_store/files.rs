//! A SQLite file that has several paths or several users.

use std::time::Duration;

use lockset::store::Store;
use lockset::store::rusqlite::Connection;

use crate::support::{Ended, Running, Shell, UNTIL_GO};

fn holding(shell: &Shell) -> Running {
    // The tables are then in the file itself, and the hold is only in the write-ahead log.
    shell.run("exec job -- true").with(0);
    let holder = shell.start_script("exec job", UNTIL_GO);
    shell.await_file("started");
    holder
}

#[test]
fn a_file_with_a_hard_link_is_refused_and_a_symbolic_link_is_followed() {
    let shell = Shell::on_sqlite();
    let _holder = holding(&shell);
    shell.sh("mkdir other; ln -s ../locks.db other/soft.db").with(0);
    shell.run("exec job --wait 0 --store other/soft.db -- true").with(75);
    shell.sh("ln locks.db other/hard.db").with(0);
    shell.run("exec job --wait 0 --store other/hard.db -- true").with(2).saying("hard link");
}

#[test]
#[ignore = "needs root, to mount"]
fn a_file_that_is_mounted_by_itself_is_refused_and_its_directory_is_not() {
    let shell = Shell::on_sqlite();
    let _holder = holding(&shell);
    let mounted = |what: &str| {
        let exec = "$LOCKSET exec job --wait 0 --store other/locks.db -- true";
        shell.sh(&format!("unshare --mount sh -c 'mount --bind {what} && {exec}'"))
    };
    shell.sh("mkdir other; touch other/locks.db").with(0);
    mounted(". other").with(75);
    mounted("locks.db other/locks.db").with(2).saying("mount its directory");
}

#[test]
fn a_holder_keeps_its_lock_when_the_log_is_removed() {
    for files in ["locks.db-wal locks.db-shm", "locks.db-wal", "locks.db-shm"] {
        let shell = Shell::on_sqlite();
        let holder = holding(&shell);
        let token = shell.state("job")["hold"]["token"].clone();
        shell.sh(&format!("rm {files}")).with(0);
        shell.run("exec job --wait 0 -- true").with(75);
        assert_eq!(shell.state("job")["hold"]["token"], token);
        shell.write("go", "");
        holder.end().with(0);
    }
}

#[test]
fn a_holder_is_stopped_when_its_store_is_gone() {
    for change in ["rm locks.db*", "rm locks.db", "mv locks.db moved.db"] {
        let shell = Shell::on_sqlite();
        let holder = shell.start_script("exec job --lease 1h", UNTIL_GO);
        shell.await_file("started");
        shell.sh(change).with(0);
        holder.end().with(76);
    }
}

#[tokio::test]
async fn a_store_that_is_idle_saves_a_log_that_is_removed() {
    let shell = Shell::on_sqlite();
    let path = shell.directory.path().join("locks.db");
    let store = Store::open(path.to_str().unwrap()).await.unwrap();
    shell.run("lock job --lease 1h").with(0);
    shell.sh("rm locks.db-*").with(0);
    shell.run("exec job --wait 0 -- true").with(75);
    assert!(store.try_lock("other").await.unwrap().is_some());
}

#[test]
fn a_file_is_refused_while_another_program_has_it_open_with_a_log_that_is_gone() {
    for (change, store) in [("rm locks.db-*", "locks.db"), ("mv locks.db moved.db", "moved.db")] {
        let shell = Shell::on_sqlite();
        shell.run("exec job -- true").with(0);
        let other = Connection::open(shell.directory.path().join("locks.db")).unwrap();
        other.execute_batch("SELECT * FROM lockset_meta").unwrap();
        shell.run("lock job --lease 1h").with(0);
        shell.sh(change).with(0);
        let second = shell.run(&format!("exec job --wait 0 --store {store} -- true"));
        second.with(69).saying("write-ahead log");
    }
}

#[tokio::test]
async fn a_file_with_a_rollback_journal_has_its_directory_flushed_at_each_commit() {
    let shell = Shell::on_sqlite();
    let path = shell.directory.path().join("locks.db");
    let application = Connection::open(&path).unwrap();
    application.execute_batch("CREATE TABLE seen (synchronous)").unwrap();
    let store = Store::open(path.to_str().unwrap()).await.unwrap();
    // A trigger runs on the store's own connection.
    let trigger = "CREATE TRIGGER see AFTER INSERT ON lockset_holds
        BEGIN INSERT INTO seen SELECT * FROM pragma_synchronous; END";
    application.execute_batch(trigger).unwrap();
    store.lock("job").for_fixed_time(Duration::from_secs(1)).await.unwrap();
    let query = "SELECT synchronous, journal_mode FROM seen, pragma_journal_mode";
    let seen = application.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?)));
    const EXTRA: i64 = 3;
    assert_eq!(seen, Ok((EXTRA, String::from("delete"))));
}

const ANN: u32 = 61001;
const BOB: u32 = 61002;
const TEAM: u32 = 61000;

/// The program is passed as a descriptor, since other users may not be able to reach its directory.
fn script_as(user: u32, words: &str) -> String {
    let switch = format!("setpriv --reuid {user} --regid {user} --groups {TEAM}");
    format!("umask 022; exec {switch} /dev/fd/9 {words} 9<\"$LOCKSET\"")
}

fn run_as(shell: &Shell, user: u32, words: &str) -> Ended {
    shell.sh(&script_as(user, words))
}

#[test]
#[ignore = "needs root, to be other users"]
fn all_who_may_write_to_a_directory_share_its_store() {
    for mode in ["2775", "775", "777"] {
        let shell = Shell::on_sqlite();
        shell.sh(&format!("chgrp {TEAM} . && chmod {mode} .")).with(0);
        let token = run_as(&shell, ANN, "lock job --lease 1h").token();
        assert!(run_as(&shell, BOB, "list").with(0).out.contains("job"));
        // Bob's process makes the log, and keeps it while Ann writes.
        let wait = script_as(BOB, "lock job --lease 1h");
        let waiter = Running::start(shell.command("sh").args(["-c", &wait]));
        crate::support::until("Bob", || {
            shell.has("locks.db-shm") && run_as(&shell, ANN, "check job").out.contains("waited")
        });
        run_as(&shell, ANN, &format!("unlock job --token {token}")).with(0);
        assert!(waiter.end().token() > token);
    }
}

#[test]
#[ignore = "needs root, to be other users"]
fn a_log_that_another_user_has_yet_to_share_is_waited_for() {
    let shell = Shell::on_sqlite();
    shell.sh(&format!("chgrp {TEAM} . && chmod 770 .")).with(0);
    run_as(&shell, ANN, "lock job --lease 1h").with(0);
    shell.sh(&format!("install -o {ANN} -g {ANN} -m 660 /dev/null locks.db-wal")).with(0);
    let script = script_as(BOB, "lock other --lease 1h");
    let bob = Running::start(shell.command("sh").args(["-c", &script]));
    std::thread::sleep(Duration::from_millis(300));
    shell.sh(&format!("chgrp {TEAM} locks.db-wal")).with(0);
    bob.end().with(0);
}

#[test]
#[ignore = "needs root, to be other users"]
fn a_user_who_may_not_write_to_the_file_is_told_so_and_leaves_nothing() {
    let shell = Shell::on_sqlite();
    // As in /tmp, where a file is not for everyone.
    shell.sh("chmod 1777 .").with(0);
    run_as(&shell, ANN, "lock job --lease 1h").with(0);
    let listed = run_as(&shell, BOB, "list");
    assert_eq!(shell.sh("ls").out, "locks.db\n");
    listed.with(2).saying("chmod");
    run_as(&shell, ANN, "lock other --lease 1h").with(0);
}
